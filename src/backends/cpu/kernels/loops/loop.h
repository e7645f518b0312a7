// One pass over memory that does any mix of elementwise ops, rearrangements and reductions.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/loops/instructions.h"
#include "base/shape.h"

namespace demitasse::kernels {

/// The element at each index of a loop.
struct LoopOperand {
  /// The element is its own offset, and no memory is read.
  static constexpr int kPositions = -1;

  /// Which of the kernel's inputs or outputs, or `kPositions`.
  int slot = kPositions;
  DType dtype = DType::kFloat32;
  Strides strides;
  int64_t offset = 0;
  /// What each unit before a slab adds to the offset of a load that is handed the whole buffer.
  int64_t unit_offset = 0;
  /// The bits, as a float32, of a load that always reads the same float.
  std::optional<uint32_t> known;

  bool operator==(const LoopOperand&) const = default;
};

/// One value at each index, computed from earlier terms.
struct Term {
  enum class Kind : uint8_t { kLoad, kConvert, kCall };

  Kind kind = Kind::kLoad;
  /// The instruction of a call.
  std::string_view name;
  /// The result is held in this type's lanes.
  DType dtype = DType::kFloat32;
  /// Earlier terms, then -1. For a load, the first is a position in the list of loads.
  std::array<int, 3> operands = {-1, -1, -1};

  bool operator==(const Term&) const = default;
};

struct LoopSink {
  /// A fold's target is dense, with a stride of zero along the reduced axes.
  LoopOperand target;
  int term = -1;
  /// Nothing for a plain store.
  std::optional<Fold> fold;
  /// The other factor of a dot product.
  int second = -1;
  /// Whether `Arguments::accumulate` applies.
  bool summed_over_slabs = false;
};

struct LoopSpec {
  Shape shape;
  std::vector<LoopOperand> loads;
  std::vector<Term> terms;
  std::vector<LoopSink> sinks;

  /// Calls `visit` with the strides of every load and sink.
  template <typename Visit>
  void for_each_strides(Visit visit) {
    for (LoopOperand& load : loads) visit(load.strides);
    for (LoopSink& sink : sinks) visit(sink.target.strides);
  }
};

/// Orders the axes as they lie in memory, drops those of extent one, and merges those that every
/// operand steps through evenly.
void simplify_axes(LoopSpec& spec);

/// A store may overwrite a load with the same layout, unless another sink just copies that load.
KernelPointer make_loop(LoopSpec spec, const Target& target);

enum class LoopCompilation : uint8_t { kWhereFaster, kNever, kWherePossible };
/// For tests. Affects loops made from now on.
void set_loop_compilation(LoopCompilation choice);

}  // namespace demitasse::kernels

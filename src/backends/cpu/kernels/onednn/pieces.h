// Kernels that hand each piece of one axis to a oneDNN primitive.
#pragma once

#include <functional>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/onednn/library.h"
#include "demitasse/dtype.h"

namespace demitasse::kernels::onednn {

/// Where an operand starts, and how far it moves with each item of the axis, in bytes.
struct Advance {
  int64_t offset = 0;
  int64_t step = 0;
};

struct Pieces {
  int64_t items = 0;
  /// In one call of a primitive. The last piece may have fewer.
  int64_t piece = 0;
  Advance first;
  Advance second;
  std::function<PrimitivePointer(int64_t items)> create;
};

/// Each piece writes its own part of the result, `result_step` bytes for an item.
KernelPointer make_split(const Target& target, const Pieces& pieces, int64_t result_step);

/// The result is the sum of the pieces' float32 results. If `plain` is set, those are weight
/// gradients in the primitive's own layout, to be reordered to that.
KernelPointer make_summed(const Target& target, const Pieces& pieces, DType result, int64_t count,
                          const Layout& plain);

KernelPointer make_reorder(const Layout& from, int64_t offset, const Layout& to);

}  // namespace demitasse::kernels::onednn

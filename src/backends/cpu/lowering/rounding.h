// One value has one set of bits: all its readers see it rounded, or all see it unrounded.
//
// Loops compute in float32, so not rounding a 16-bit value is both faster and more exact. But if
// max(y) saw y rounded and y - max(y) did not, the difference could be positive, and large.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace demitasse::cpu {

/// The bits that every reader of a value sees.
enum class Bits : uint8_t {
  /// It is not computed by a formula: a parameter, or the result of a kernel or a reduction.
  kGiven,
  /// Those of its type.
  kRounded,
  /// Those of float32, though its type has 16 bits. If it has to be stored, it is as float32.
  kWide,
  /// A product that is never rounded, since its only reader is a fused multiply-add.
  kContracted,
};

/// Whether the node casts float16 or bfloat16 to float32, which changes no bit of a lane.
bool only_widens(const ir::Graph& graph, const ir::Node& node);
/// What `value` is a view of, or with `through_widening` also a float32 copy of.
ir::ValueId base_of(const ir::Graph& graph, ir::ValueId value, bool through_widening);

/// What the readers of each value allow. Reading a view or a widened copy is reading the value.
class Readers {
 public:
  Readers(const ir::Graph& graph, const std::vector<bool>& live);

  /// Whether a 16-bit value has to be rounded, even if it is never stored.
  bool need_rounding(ir::ValueId value) const;
  /// Whether one operand of one node is all that reads the value.
  bool are_one(ir::ValueId value) const { return of(value).count == 1; }

 private:
  struct Demands {
    int count = 0;
    /// Some reader takes it from memory, or jumps as a comparison does.
    bool rounded = false;
    /// Some reader may cancel it against what another reader made of it.
    bool rounded_if_shared = false;
  };

  const Demands& of(ir::ValueId value) const { return demands_[base_of(graph_, value, true)]; }
  void note(const ir::Node& reader);

  const ir::Graph& graph_;
  std::vector<Demands> demands_;
};

}  // namespace demitasse::cpu

// How each element of a value is computed from buffers. A value with a formula need not be stored.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/kernels/loops/loop.h"
#include "backends/cpu/lowering/view.h"

namespace demitasse::cpu {

using kernels::LoopOperand;
using kernels::LoopSpec;
using kernels::Term;

/// Those of the op that a term calls.
ir::Traits traits_of(const Term& term);

// Until a loop becomes a step, the slots of its operands are buffers.

LoopOperand operand_of(const View& view);
/// Each gives the term's position in `loop`, where an equal term is reused.
int add_term(LoopSpec& loop, const Term& term);
int add_load(LoopSpec& loop, const LoopOperand& load);
/// Copies a term with all that it needs. `copies` maps the terms of `from` to `loop`, or to -1.
int copy_term(LoopSpec& loop, const LoopSpec& from, int term, std::vector<int>& copies);
/// The term rounded to `dtype`, if that is a 16-bit float.
int add_rounding(LoopSpec& loop, int term, DType dtype);
/// Roughly, how many additions the terms cost for each element.
int64_t cost_of(const LoopSpec& loop);
/// Whether the operand is in memory, and has a new element for each index.
bool is_full(const LoopOperand& operand, const Shape& shape);

struct Formula {
  /// Without sinks.
  LoopSpec loop;
  int result = 0;
  /// The value, if it is a product that has one reader, which may take it unrounded. Else -1.
  ir::ValueId lone_product = -1;

  static Formula of(const View& view);
  /// An elementwise node, from operands that have the result's shape. A 16-bit result is not yet
  /// rounded. A sum becomes a multiply-add with the operand `contracted`, if any.
  static Formula apply(const ir::Node& node, DType dtype, const std::vector<Formula>& operands,
                       std::optional<size_t> contracted);

  Formula rounded_to(DType dtype) const;

  /// Where the elements are, if none is computed.
  std::optional<View> as_view() const;
  /// Where the elements are, if they are at most rounded to 16 bits.
  std::optional<View> as_view_before_rounding() const;
  /// Whether computing it again reads no more than one tensor and does little arithmetic.
  bool is_cheap(DType dtype) const;
  /// A dense layout, with the axes in the order in which the formula reads memory.
  View natural_layout(DType dtype) const;

  Formula broadcast_to(const Shape& shape) const;
  /// Nothing if some load's strides cannot express the view op.
  std::optional<Formula> after(const ir::Node& node) const;

  LoopSpec stored_to(const View& target) const;
  /// `target` is the dense result of the reduction `node`. A sum of a lone product is a dot
  /// product.
  LoopSpec reduced_to(const ir::Node& node, const View& target) const;
};

}  // namespace demitasse::cpu

// The axes that an op's work runs over. Ranks and slabs both divide the work by these.
#pragma once

#include "demitasse/ops/indexing.h"
#include "ir/graph.h"

namespace demitasse::ir {

enum class AxisKind : uint8_t {
  /// Each position is computed by itself: a share of the operands gives that share of the results.
  kParallel,
  /// The result combines all positions: a share of the operands gives one term of it.
  /// An operand that lacks the axis is what a sum starts from.
  kReduced,
  /// A position depends on others, as in a window or a sort, so the axis cannot be divided.
  kWindowed,
};

inline constexpr int64_t kAbsent = -1;

struct WorkAxis {
  AxisKind kind;
  /// Which axis it is in each operand, and in the results; or `kAbsent`.
  Axes operands;
  int64_t result = kAbsent;
  /// How the terms of a reduced axis merge.
  Combine combine = Combine::kAdd;
};

/// Outermost first. An axis that is not listed cannot be divided.
WorkAxes work_axes(const Op& op, const Types& operands, const Shape& result,
                   const Attributes& attributes);
WorkAxes work_axes(const Graph& graph, const Node& node);

// Rules that several families share.

/// All are parallel, and an operand lacks those that it is broadcast along.
WorkAxes broadcasting(const Types& operands, const Shape& result, const Attributes& attributes);
/// The operands have the result's axes, unless they are scalars. All but `windowed` are parallel.
WorkAxes aligned_axes(const Types& operands, const Shape& result, const Axes& windowed);
/// The same, with the attribute "axis" or the last axis windowed.
WorkAxes along_axis(const Types& operands, const Shape& result, const Attributes& attributes);
WorkAxes along_last_axis(const Types& operands, const Shape& result, const Attributes& attributes);

}  // namespace demitasse::ir

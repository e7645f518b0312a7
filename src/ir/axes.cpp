#include "ir/axes.h"

#include <algorithm>

namespace demitasse::ir {

WorkAxes work_axes(const Op& op, const Types& operands, const Shape& result,
                   const Attributes& attributes) {
  const AxisRule rule = op.kind == OpKind::kElementwise ? broadcasting : op.axes;
  return rule != nullptr ? rule(operands, result, attributes) : WorkAxes();
}

WorkAxes work_axes(const Graph& graph, const Node& node) {
  return work_axes(*node.op, graph.types(node.operands), graph.type(node.result()).shape,
                   node.attributes);
}

WorkAxes broadcasting(const Types& operands, const Shape& result,
                      const Attributes& /*attributes*/) {
  WorkAxes axes;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    Axes in_operands;
    for (const TensorType& operand : operands) {
      const int64_t own = axis + std::ssize(operand.shape) - std::ssize(result);
      in_operands.push_back(own >= 0 && operand.shape[own] == result[axis] ? own : kAbsent);
    }
    axes.push_back({AxisKind::kParallel, std::move(in_operands), axis});
  }
  return axes;
}

WorkAxes aligned_axes(const Types& operands, const Shape& result, const Axes& windowed) {
  WorkAxes axes;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    Axes in_operands;
    for (const TensorType& operand : operands)
      in_operands.push_back(operand.shape.empty() ? kAbsent : axis);
    const bool is_windowed = std::ranges::count(windowed, axis) > 0;
    axes.push_back(
        {is_windowed ? AxisKind::kWindowed : AxisKind::kParallel, std::move(in_operands), axis});
  }
  return axes;
}

WorkAxes along_axis(const Types& operands, const Shape& result, const Attributes& attributes) {
  return aligned_axes(operands, result, {attributes.integer("axis")});
}

WorkAxes along_last_axis(const Types& operands, const Shape& result,
                         const Attributes& /*attributes*/) {
  return aligned_axes(operands, result, {std::ssize(result) - 1});
}

}  // namespace demitasse::ir

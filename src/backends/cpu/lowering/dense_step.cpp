#include "backends/cpu/lowering/dense_step.h"

#include <algorithm>

#include "base/message.h"

namespace demitasse::cpu {
namespace {

using ir::AxisKind;
using ir::kAbsent;
using ir::WorkAxis;

/// Whether a share of the axis is a share of the bytes of each tensor that has it.
bool is_outermost(const DenseWork& work, const WorkAxis& axis) {
  const auto leads = [](const TensorType& type, int64_t own) {
    return own == kAbsent || std::count(type.shape.begin(), type.shape.begin() + own, 1) == own;
  };
  return leads(work.results[0], axis.result) &&
         std::ranges::equal(work.operands, axis.operands, leads);
}

/// Whether the two can be taken for one axis.
bool continues(const WorkAxis& outer, const WorkAxis& inner) {
  const auto follows = [](int64_t a, int64_t b) { return b == (a == kAbsent ? kAbsent : a + 1); };
  return inner.kind == AxisKind::kParallel && follows(outer.result, inner.result) &&
         std::ranges::equal(outer.operands, inner.operands, follows);
}

/// The parallel axes that together lead every tensor that has them. There may be none.
ir::WorkAxes leading_axes(const DenseWork& work, const ir::WorkAxes& axes) {
  const auto first = std::ranges::find_if(axes, [&](const WorkAxis& axis) {
    return axis.kind == AxisKind::kParallel && work.results[0].shape[axis.result] > 1 &&
           is_outermost(work, axis);
  });
  if (first == axes.end()) return {};
  auto end = first + 1;
  while (end != axes.end() && continues(end[-1], *end)) ++end;
  return {first, end};
}

void set_extent(DenseWork& work, const WorkAxis& axis, int64_t extent) {
  for (size_t i = 0; i < work.operands.size(); ++i) {
    if (axis.operands[i] != kAbsent) work.operands[i].shape[axis.operands[i]] = extent;
  }
  for (TensorType& result : work.results) result.shape[axis.result] = extent;
}

}  // namespace

void divide_along(Step& step, const WorkAxis& axis, int64_t extent) {
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    step.inputs[i].role = axis.operands[i] == kAbsent ? Role::kShared : Role::kSplit;
  }
  for (Access& output : step.outputs) {
    output.role = axis.kind == AxisKind::kReduced ? Role::kSummed : Role::kSplit;
  }
  step.divisible_by = extent;
}

Step dense_step(Lowering& lowering, const ir::Node& node, DenseKernel make) {
  const ir::Op& op = *node.op;
  Step step = {.name = concat(op.name, " ", lowering.type(node.result())),
               .subnormals = op.selects || op.compares ? Subnormals::kSeen : Subnormals::kFlushed,
               .may_fail = op.may_fail};
  DenseWork whole{node};
  for (const ir::ValueId operand : node.operands) {
    step.inputs.push_back({lowering.dense(operand), Role::kSplit});
    whole.operands.push_back(lowering.type(operand));
  }
  for (const ir::ValueId result : node.results) {
    step.outputs.push_back({lowering.result(result), Role::kSplit});
    whole.results.push_back(lowering.type(result));
  }

  const ir::WorkAxes axes = lowering.axes(node);
  const ir::WorkAxes divided = leading_axes(whole, axes);
  int64_t extent = 1;
  for (const WorkAxis& axis : divided) extent *= whole.results[0].shape[axis.result];
  if (!axes.empty()) divide_along(step, divided.empty() ? axes[0] : divided[0], extent);
  step.build = [=](const kernels::Target& target, Share share) {
    if (share.is_whole()) return make(target, whole);
    DenseWork slab = whole;
    for (const WorkAxis& axis : divided) set_extent(slab, axis, 1);
    set_extent(slab, divided[0], share.of(extent));
    return make(target, slab);
  };
  return step;
}

}  // namespace demitasse::cpu

#include <algorithm>

#include "backends/cpu/kernels/attention/attention.h"
#include "backends/cpu/lowering/dense_step.h"
#include "base/message.h"

namespace demitasse::cpu {
namespace {

using kernels::Attention;

/// Only the last axis has to be contiguous, so heads are read where their projection left them.
View rows_view(Lowering& lowering, ir::ValueId operand) {
  View view = lowering.view(operand);
  if (view.shape.back() <= 1 || view.strides.back() == 1) return view;
  return View::dense(lowering.dense(operand), lowering.type(operand));
}

kernels::HeadLayout layout_of(const View& view) {
  kernels::HeadLayout layout = {view.shape.size() == 5, view.dtype, view.offset};
  for (size_t axis = 0; layout.exists && axis < 4; ++axis) {
    layout.strides[axis] = view.shape[axis] == 1 ? 0 : view.strides[axis];
  }
  return layout;
}

template <kernels::KernelPointer (*kMake)(const kernels::Target&, const Attention&), int kProducts>
void lower_attention(Lowering& lowering, const ir::Node& node) {
  const TensorType query = lowering.type(node.operands[kernels::kQueryInput]);
  const TensorType value = lowering.type(node.operands[kernels::kValueInput]);
  Attention attention = {.batch = query.shape[0],
                         .heads = query.shape[1],
                         .group = query.shape[2],
                         .queries = query.shape[3],
                         .keys = value.shape[3],
                         .depth = query.shape[4],
                         .value_depth = value.shape[4],
                         .zeroes_hidden = node.attributes.flag("zeroes_hidden"),
                         .keeps_non_finite = node.attributes.flag("keeps_non_finite"),
                         .has_bias_gradient = node.attributes.flag("of_bias")};
  // Hidden tiles count, because only a run can tell which they are.
  Step step = {.name = concat(node.op->name, " ", query, " ", value),
               .divisible_by = attention.batch,
               .flops = 2.0 * kProducts * static_cast<double>(element_count(query.shape)) *
                        static_cast<double>(attention.keys)};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const ir::ValueId operand = node.operands[i];
    const View view = i == kernels::kSettingsInput
                          ? View::dense(lowering.dense(operand), lowering.type(operand))
                          : rows_view(lowering, operand);
    attention.inputs[i] = layout_of(view);
    const bool splits = attention.inputs[i].strides[0] != 0;
    if (splits && !lowering.splits_on_first_axis(view)) step.divisible_by = 1;
    step.inputs.push_back({view.buffer, splits ? Role::kSplit : Role::kShared});
  }
  for (const ir::ValueId result : node.results) {
    step.outputs.push_back({lowering.result(result), Role::kSplit});
  }
  step.build = [attention](const kernels::Target& target, Share share) {
    Attention slab = attention;
    slab.batch = share.of(slab.batch);
    return kMake(target, slab);
  };
  lowering.add(std::move(step));
}

bool has_attention_kernel(const ir::Op& /*op*/, const ir::Types& operands,
                          const ir::Attributes& /*attributes*/) {
  return operands[0].dtype != DType::kFloat64 &&
         std::all_of(operands.begin(), operands.begin() + kernels::kRangesInput,
                     [](const TensorType& type) { return element_count(type.shape) > 0; });
}

const LoweringRule kAttentionRule("attention", lower_attention<kernels::make_attention, 2>,
                                  has_attention_kernel);
const LoweringRule kAttentionGradRule("attention_grad",
                                      lower_attention<kernels::make_attention_gradient, 5>,
                                      has_attention_kernel);

}  // namespace
}  // namespace demitasse::cpu

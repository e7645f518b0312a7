#include "backends/cpu/kernels/conv/convolution.h"
#include "backends/cpu/lowering/dense_step.h"
#include "backends/cpu/lowering/lower_products.h"

namespace demitasse::cpu {
namespace {

using kernels::ConvPass;

void lower_convolution(Lowering& lowering, const ir::Node& node, ConvPass pass,
                       std::string_view name) {
  if (lower_empty_product(lowering, node)) return;
  const TensorType first = lowering.type(node.operands[0]);
  const TensorType second = lowering.type(node.operands[1]);
  const TensorType result = lowering.type(node.result());
  const bool has_weights = pass != ConvPass::kKernelGrad;
  const Shape& x = pass == ConvPass::kInputGrad ? result.shape : first.shape;
  const Shape& y = pass == ConvPass::kForward ? result.shape
                   : has_weights              ? first.shape
                                              : second.shape;
  const Shape& weights = has_weights ? second.shape : result.shape;

  View right = has_weights ? lowering.view_before_rounding(node.operands[1]) : View{};
  if (!has_weights || !right.is_dense())
    right = View::dense(lowering.dense(node.operands[1]), second);
  const kernels::Convolution conv = {
      .pass = pass,
      .dtype = first.dtype,
      .result = result.dtype,
      .stored_weights = right.dtype,
      .images = x.front(),
      .channels = x.back(),
      .filters = y.back(),
      .groups = node.attributes.integer("groups"),
      .window = window_of(node, x, y, weights, node.attributes.integers("dilations")),
      .weights = has_weights ? weights_in(lowering, right.buffer) : kernels::Weights::kNone,
      .direct = node.attributes.flag("direct")};
  const kernels::ConvMethod method = choose_conv_method(lowering.target(), conv);
  if (method.pack) {
    right.buffer = add_packing(lowering, right.buffer, second, method.packed_bytes, method.pack);
  }

  Step step = {.name = product_name(name, lowering, node),
               .inputs = {{lowering.dense(node.operands[0])}, {right.buffer}},
               .outputs = {{lowering.result(node.result())}},
               .build = [build = method.build, images = conv.images](
                            const kernels::Target& target,
                            Share share) { return build(target, share.of(images)); },
               .flops = conv.flops()};
  if (has_weights || result.dtype == compute_type(result.dtype)) {
    divide_along(step, lowering.axes(node).front(), conv.images);
    step.max_slabs = method.max_slabs;
  }
  lowering.add(std::move(step));
}

const LoweringRule kConvRule("conv", [](Lowering& lowering, const ir::Node& node) {
  lower_convolution(lowering, node, ConvPass::kForward, "conv");
});
const LoweringRule kInputGradRule("conv_input_grad", [](Lowering& lowering, const ir::Node& node) {
  lower_convolution(lowering, node, ConvPass::kInputGrad, "conv_input_grad");
});
const LoweringRule kKernelGradRule("conv_kernel_grad", [](Lowering& lowering,
                                                          const ir::Node& node) {
  lower_convolution(lowering, node, ConvPass::kKernelGrad, "conv_kernel_grad");
});

}  // namespace
}  // namespace demitasse::cpu

#include "backends/cpu/kernels/conv/pooling.h"
#include "backends/cpu/lowering/dense_step.h"
#include "backends/cpu/lowering/lower_products.h"

namespace demitasse::cpu {
namespace {

using kernels::PoolPass;

constexpr bool is_gradient(PoolPass pass) {
  return pass == PoolPass::kMaxGrad || pass == PoolPass::kAverageGrad;
}

template <PoolPass kPass>
kernels::KernelPointer pooling_kernel(const kernels::Target& target, const DenseWork& work) {
  const Shape& x = (is_gradient(kPass) ? work.results : work.operands).back().shape;
  const Shape& y = (is_gradient(kPass) ? work.operands : work.results).back().shape;
  const Shape& sizes = work.node.attributes.integers("window");
  return kernels::make_pooling(
      target, {.pass = kPass,
               .dtype = work.results[0].dtype,
               .images = x.front(),
               .channels = x.back(),
               .window = window_of(work.node, x, y, sizes, Shape(sizes.size(), 1))});
}

template <PoolPass kPass>
void lower_pooling(Lowering& lowering, const ir::Node& node) {
  const ir::ValueId y = is_gradient(kPass) ? node.operands.back() : node.result();
  Step step = dense_step(lowering, node, pooling_kernel<kPass>);
  step.name = product_name(node.op->name, lowering, node);
  step.flops = static_cast<double>(element_count(lowering.type(y).shape)) *
               static_cast<double>(element_count(node.attributes.integers("window")));
  lowering.add(std::move(step));
}

const LoweringRule kMaxRule("max_pool", lower_pooling<PoolPass::kMax>);
const LoweringRule kMaxGradRule("max_pool_grad", lower_pooling<PoolPass::kMaxGrad>);
const LoweringRule kMaxSelectRule("max_pool_select", lower_pooling<PoolPass::kMaxSelect>);
const LoweringRule kAverageRule("average_pool", lower_pooling<PoolPass::kAverage>);
const LoweringRule kAverageGradRule("average_pool_grad", lower_pooling<PoolPass::kAverageGrad>);

}  // namespace
}  // namespace demitasse::cpu

// Lowering rules for the ops that move, index, order or transform dense data.

#include "backends/cpu/kernels/fft.h"
#include "backends/cpu/kernels/indexing.h"
#include "backends/cpu/kernels/lines.h"
#include "backends/cpu/kernels/movement.h"
#include "backends/cpu/lowering/dense_step.h"
#include "base/message.h"
#include "ops/primitives.h"

namespace demitasse::cpu {
namespace {

using kernels::AroundAxis;
using kernels::KernelPointer;
using kernels::Target;

AroundAxis around(const Shape& shape, int64_t axis) {
  return {element_count(Shape(shape.begin(), shape.begin() + axis)), shape[axis],
          element_count(Shape(shape.begin() + axis + 1, shape.end()))};
}

/// The first operand, around the attribute "axis".
AroundAxis lines_of(const DenseWork& work) {
  return around(work.operands[0].shape, work.node.attributes.integer("axis"));
}

Combine combine_of(const ir::Node& node) {
  return static_cast<Combine>(node.attributes.integer("combine"));
}

KernelPointer pad_kernel(const Target& target, const DenseWork& work) {
  const TensorType& x = work.operands[0];
  const ir::Attributes& attributes = work.node.attributes;
  return kernels::make_pad(target, {bytes_of(x.dtype), x.shape, attributes.integers("low"),
                                    attributes.integers("high"), attributes.integers("interior")});
}

KernelPointer concatenate_kernel(const Target& target, const DenseWork& work) {
  const AroundAxis lines = lines_of(work);
  std::vector<int64_t> row_bytes;
  row_bytes.reserve(work.operands.size());
  for (const TensorType& part : work.operands) {
    row_bytes.push_back(static_cast<int64_t>(byte_count(part)) / lines.outer);
  }
  return kernels::make_concatenate(target, lines.outer, row_bytes);
}

KernelPointer bitcast_kernel(const Target& target, const DenseWork& work) {
  return kernels::make_concatenate(target, 1, {static_cast<int64_t>(byte_count(work.results[0]))});
}

KernelPointer gather_kernel(const Target& target, const DenseWork& work) {
  const TensorType& x = work.operands[0];
  return kernels::make_gather(target, {x.shape[0], x.shape[1], x.shape[2] * bytes_of(x.dtype)},
                              work.operands[1].shape[0]);
}

KernelPointer scatter_kernel(const Target& target, const DenseWork& work) {
  const TensorType& x = work.operands[0];
  return kernels::make_scatter(target, x.dtype, around(x.shape, 1), work.operands[1].shape[0],
                               combine_of(work.node));
}

void lower_scatter(Lowering& lowering, const ir::Node& node) {
  Step step = dense_step(lowering, node, scatter_kernel);
  if (combine_of(node) == Combine::kAdd || combine_of(node) == Combine::kMultiply) {
    step.subnormals = Subnormals::kCopied;
  }
  const BufferId x = step.inputs[0].buffer;
  if (x != step.inputs[1].buffer && x != step.inputs[2].buffer) step.in_place = {{0, 0}};
  step.patches = !step.in_place.empty();
  lowering.add(std::move(step));
}

KernelPointer check_kernel(const Target& target, const DenseWork& work) {
  const TensorType& numbers = work.operands[0];
  return kernels::make_check_indices(
      target, numbers.dtype, element_count(numbers.shape), work.node.attributes.integer("extent"),
      static_cast<kernels::IndexKind>(work.node.attributes.integer("labels")));
}

void lower_check_indices(Lowering& lowering, const ir::Node& node) {
  Step step = dense_step(lowering, node, check_kernel);
  step.name = concat(node.attributes.text("caller"), " check ", lowering.type(node.result()).shape);
  lowering.add(std::move(step));
}

KernelPointer cumulative_kernel(const Target& target, const DenseWork& work) {
  return kernels::make_cumulative(target, work.operands[0].dtype, lines_of(work),
                                  work.node.is(ops::kCumprod),
                                  work.node.attributes.flag("reverse"));
}

KernelPointer arg_extreme_kernel(const Target& target, const DenseWork& work) {
  return kernels::make_arg_extreme(target, work.operands[0].dtype, lines_of(work),
                                   work.node.is(ops::kArgmax));
}

KernelPointer argsort_kernel(const Target& target, const DenseWork& work) {
  return kernels::make_argsort(target, work.operands[0].dtype, lines_of(work),
                               work.node.attributes.integer("count"),
                               work.node.attributes.flag("descending"));
}

KernelPointer search_kernel(const Target& target, const DenseWork& work) {
  const TensorType& sequence = work.operands[0];
  return kernels::make_search(target, sequence.dtype, sequence.shape[0],
                              element_count(work.results[0].shape),
                              work.node.attributes.flag("right"));
}

/// A few comparisons are faster in a fused loop.
bool is_worth_bisecting(const ir::Op& /*op*/, const ir::Types& operands,
                        const ir::Attributes& /*attributes*/) {
  return operands[0].shape[0] > 4;
}

KernelPointer fft_kernel(const Target& target, const DenseWork& work) {
  const TensorType& x = work.operands[0];
  const AroundAxis lines = around(x.shape, std::ssize(x.shape) - 1);
  return kernels::make_fft(target, x.dtype, lines.outer, lines.extent);
}

const LoweringRule kPad("pad", lower_dense<pad_kernel>);
const LoweringRule kConcatenate("concatenate", lower_dense<concatenate_kernel>);
const LoweringRule kBitcast("bitcast", lower_dense<bitcast_kernel>);
const LoweringRule kGather("gather", lower_dense<gather_kernel>);
const LoweringRule kScatter("scatter", lower_scatter);
const LoweringRule kCheckIndices("check_indices", lower_check_indices);
const LoweringRule kCumsum("cumsum", lower_dense<cumulative_kernel>);
const LoweringRule kCumprod("cumprod", lower_dense<cumulative_kernel>);
const LoweringRule kArgmax("argmax", lower_dense<arg_extreme_kernel>);
const LoweringRule kArgmin("argmin", lower_dense<arg_extreme_kernel>);
const LoweringRule kArgsort("argsort", lower_dense<argsort_kernel>);
const LoweringRule kSearch("searchsorted", lower_dense<search_kernel>, is_worth_bisecting);
const LoweringRule kFft("fft", lower_dense<fft_kernel>);

}  // namespace
}  // namespace demitasse::cpu

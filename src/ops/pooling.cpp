// Maximum and average pooling.
#include "ops/empty.h"
#include "ops/windows.h"

namespace demitasse::ops {
namespace {

Windows windows_of(const Attributes& attributes) {
  const Shape& size = attributes.integers("window");
  return {size, attributes.integers("strides"), Shape(size.size(), 1),
          attributes.integers("pad_low"), attributes.integers("pad_high")};
}

Attributes attributes_of(const Windows& windows) {
  return {{"window", windows.size},
          {"strides", windows.strides},
          {"pad_low", windows.low},
          {"pad_high", windows.high}};
}

TensorType pooled_type(const Op& op, const TensorType& x, const Attributes& attributes) {
  const Windows windows = windows_of(attributes);
  if (!is_float(x.dtype)) fail<TypeError>(op.name, "it is not defined for ", x);
  if (x.shape.size() != windows.size.size() + 2) {
    fail(op.name, "the window ", windows.size, " does not suit the input ", x);
  }
  return {x.dtype, windows.output_shape(op.name, x)};
}

void check_operand(const Op& op, const TensorType& operand, const TensorType& expected) {
  if (operand != expected) fail(op.name, "an operand is ", operand, " but must be ", expected);
}

Types infer_pool(const Op& op, const Types& operands, const Attributes& attributes) {
  return {pooled_type(op, operands[0], attributes)};
}

Types infer_max_pool_grad(const Op& op, const Types& operands, const Attributes& attributes) {
  check_operand(op, operands[1], pooled_type(op, operands[0], attributes));
  return {operands[0]};
}

Types infer_max_pool_select(const Op& op, const Types& operands, const Attributes& attributes) {
  check_operand(op, operands[1], operands[0]);
  return infer_pool(op, operands, attributes);
}

Types infer_average_pool_grad(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType x = {operands[0].dtype, attributes.integers("shape")};
  check_operand(op, operands[0], pooled_type(op, x, attributes));
  return {x};
}

Tensor route(const Op& op, const Backward& backward) {
  return ir::apply(op, {backward.inputs[0], backward.cotangent()}, backward.attributes);
}

Tensors max_pool_gradient(const Backward& backward) { return {route(kMaxPoolGrad, backward)}; }

Tensors max_pool_grad_gradient(const Backward& backward) {
  return {Tensor(), route(kMaxPoolSelect, backward)};
}

Tensors max_pool_select_gradient(const Backward& backward) {
  return {Tensor(), route(kMaxPoolGrad, backward)};
}

Tensors average_pool_gradient(const Backward& backward) {
  return {ir::apply(kAveragePoolGrad, {backward.cotangent()},
                    backward.attributes.with("shape", backward.inputs[0].shape()))};
}

Tensors average_pool_grad_gradient(const Backward& backward) {
  return {ir::apply(kAveragePool, {backward.cotangent()},
                    attributes_of(windows_of(backward.attributes)))};
}

Tensor pool(const Op& op, const Tensor& x, const Shape& window, const PoolOptions& options) {
  const size_t axes = spatial_rank(op.name, x);
  if (window.empty()) fail(op.name, "the window needs at least one entry");
  const Shape size = per_axis(op.name, "window", window, axes, 1, 1);
  Windows windows = Windows::from_options(
      op.name, size, options.strides.empty() ? size : options.strides, {}, options.padding);
  const Tensor input = to_channels_last(x, options.layout);
  if (options.padding.automatic) windows.pad_to_same(input.shape());
  for (size_t axis = 0; axis < axes; ++axis) {
    if (windows.low[axis] >= size[axis] || windows.high[axis] >= size[axis]) {
      fail(op.name, "padding by ", windows.low, " and ", windows.high, " would leave a window of ",
           size, " with no data");
    }
  }
  const Attributes attributes =
      attributes_of(windows).with("same", int64_t{options.padding.automatic});
  const Tensor y = x.size() == 0 ? make_dependent_zeros(
                                       {x}, windows.output_shape(op.name, input.type()), x.dtype())
                                 : ir::apply(op, {input}, attributes);
  return from_channels_last(y, options.layout);
}

WorkAxes pool_axes(const Types& operands, const Shape& result, const Attributes& /*attributes*/) {
  const Axes all = all_axes(std::ssize(result));
  return ir::aligned_axes(operands, result, {all.begin() + 1, all.end() - 1});
}

bool pools(const Types& operands, const Attributes& attributes) {
  const Shape& window = attributes.integers("window");
  if (!slides(operands, attributes) || !all_within(window, rank_of(operands[0]) - 2, 1))
    return false;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    if (std::max(attributes.integers("pad_low")[axis], attributes.integers("pad_high")[axis]) >=
        window[axis])
      return false;
  }
  return true;
}

constexpr Field kWindowField = {"window", Field::kIntegers};
const StoredForm kPoolForm = {1, window_fields({kWindowField}), pools};
const StoredForm kPairForm = {2, window_fields({kWindowField}), pools};
const StoredForm kSpreadForm = {1, window_fields({kWindowField, kShapeField}), pools};

}  // namespace

const Op kMaxPool("max_pool", OpKind::kOther, infer_pool, max_pool_gradient,
                  {.axes = pool_axes, .stored = &kPoolForm, .selects = true, .compares = true});
const Op kMaxPoolGrad("max_pool_grad", OpKind::kOther, infer_max_pool_grad, max_pool_grad_gradient,
                      {.axes = pool_axes, .stored = &kPairForm, .compares = true});
const Op kMaxPoolSelect(
    "max_pool_select", OpKind::kOther, infer_max_pool_select, max_pool_select_gradient,
    {.axes = pool_axes, .stored = &kPairForm, .selects = true, .compares = true});
const Op kAveragePool("average_pool", OpKind::kOther, infer_pool, average_pool_gradient,
                      {.axes = pool_axes, .stored = &kPoolForm});
const Op kAveragePoolGrad("average_pool_grad", OpKind::kOther, infer_average_pool_grad,
                          average_pool_grad_gradient, {.axes = pool_axes, .stored = &kSpreadForm});

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor max_pool(const Tensor& x, const Shape& window, const PoolOptions& options) {
  const DType exact = is_float(x.dtype()) ? x.dtype() : DType::kFloat64;
  return cast(pool(kMaxPool, cast(x, exact), window, options), x.dtype());
}

Tensor average_pool(const Tensor& x, const Shape& window, const PoolOptions& options) {
  return pool(kAveragePool, cast(x, float_type(x.dtype())), window, options);
}

}  // namespace demitasse

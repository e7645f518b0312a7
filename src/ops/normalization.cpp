// Statistics, and normalising by them.
//
// All that can be done on the small tensors of statistics is done there, so that the full-size
// tensor meets as few operations as possible, forwards and backwards.
#include <cmath>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_moments(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType& x = operands[0];
  if (!is_float(x.dtype)) fail<TypeError>(op.name, "it is not defined for ", x);
  const TensorType statistic = {compute_type(x.dtype),
                                reduced_shape(x.shape, attributes.integers("axes"))};
  return {statistic, statistic};
}

Tensors decompose_moments(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[0];
  const Axes& axes = attributes.integers("axes");
  const int64_t count = count_along(x.shape(), axes);
  const Tensor mean = reduce(kReduceSum, x, axes, DType::kFloat64) / count;
  if (x.dtype() == DType::kFloat64) {
    return {mean, reduce(kReduceSumOfSquares, x - mean, axes) / count};
  }
  // float64 has the bits to spare for this cancellation, which saves a pass over `x`.
  const Tensor mean_square = reduce(kReduceSumOfSquares, x, axes, DType::kFloat64) / count;
  return {cast(mean, DType::kFloat32),
          cast(maximum(mean_square - square(mean), 0), DType::kFloat32)};
}

Tensors moments_gradient(const Backward& backward) {
  const Tensor& x = backward.inputs[0];
  const auto count =
      static_cast<double>(count_along(x.shape(), backward.attributes.integers("axes")));
  const Tensor slope = backward.cotangents[1] * (2 / count);
  return {x * slope + (backward.cotangents[0] / count - backward.outputs[0] * slope)};
}

/// moments(x) -> mean, variance; "axes", which stay with extent one.
const Op kMoments("moments", OpKind::kOther, infer_moments, moments_gradient,
                  {.decompose = decompose_moments});

Types infer_batch_norm(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const TensorType& x = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    if (operands[i].dtype != compute_type(x.dtype) || !broadcasts_to(operands[i].shape, x.shape)) {
      fail(op.name, operands[i], " does not suit the input ", x);
    }
  }
  return {x};
}

Tensors decompose_batch_norm(const Tensors& operands, const Attributes& /*attributes*/) {
  const Tensor &x = operands[0], &mean = operands[1], &gain = operands[2];
  const Tensor y =
      operands.size() == 3 ? (x - mean) * gain : x * gain + (operands[3] - mean * gain);
  return {loose_cast(y, x.dtype())};
}

Tensors batch_norm_gradient(const Backward& backward) {
  const Tensors& inputs = backward.inputs;
  const Tensor &x = inputs[0], &mean = inputs[1], &gain = inputs[2], &dy = backward.cotangent();
  Shape small;
  for (size_t i = 1; i < inputs.size(); ++i) {
    small = broadcast_shapes("batch_norm", small, inputs[i].shape());
  }
  const bool needs_offset = inputs.size() == 4 && backward.needs[3];
  const Tensor total = backward.needs[1] || needs_offset ? sum_to(dy, small) : Tensor();
  Tensors gradients(inputs.size());
  if (backward.needs[0]) gradients[0] = dy * gain;
  if (backward.needs[1]) gradients[1] = -total * gain;
  if (backward.needs[2]) gradients[2] = sum_to(dy * (x - mean), small);
  if (needs_offset) gradients[3] = total;
  return gradients;
}

/// batch_norm(x, mean, gain[, offset]) = (x - mean) * gain + offset
const Op kBatchNorm("batch_norm", OpKind::kOther, infer_batch_norm, batch_norm_gradient,
                    {.decompose = decompose_batch_norm});

/// An optional parameter in the compute type of `x`.
Tensor parameter(std::string_view op, std::string_view role, const Tensor& value, const Tensor& x) {
  if (!value.defined()) return value;
  check_broadcasts(op, role, value, x.shape());
  return cast(value, compute_type(float_type(x.dtype())));
}

void check_epsilon(std::string_view op, double epsilon) {
  if (!(epsilon >= 0)) fail(op, "epsilon must be zero or more, not ", epsilon);
}

Tensor standardize(std::string_view op, const Tensor& x, const Moments& given, Tensor offset,
                   Tensor scale, double epsilon) {
  check_epsilon(op, epsilon);
  const Tensor mean = parameter(op, "mean", given.mean, x);
  const Tensor gain = rsqrt(parameter(op, "variance", given.variance, x) + epsilon);
  offset = parameter(op, "offset", offset, x);
  scale = parameter(op, "scale", scale, x);
  const Shape statistics = broadcast_shapes(op, mean.shape(), gain.shape());
  Shape merged = statistics;
  if (offset.defined()) merged = broadcast_shapes(op, merged, offset.shape());
  if (scale.defined()) merged = broadcast_shapes(op, merged, scale.shape());

  // In a layer norm, the statistics and the parameters together are as large as the input.
  // The statistics of an empty input are NaN, and merging would pass that to the scale's gradient.
  if (x.size() == 0 ||
      (element_count(merged) == x.size() && element_count(statistics) < x.size())) {
    Tensor y = ir::apply(kBatchNorm, {widen(x), mean, gain});
    if (scale.defined()) y = y * scale;
    return round_like(offset.defined() ? y + offset : y, x);
  }
  Tensors operands = {round_like(x, x), mean, scale.defined() ? gain * scale : gain};
  if (offset.defined()) operands.push_back(offset);
  return ir::apply(kBatchNorm, operands);
}

Tensor vector_norm(const Tensor& x, const Axes& axes, double order) {
  const Tensor magnitudes = abs(x);
  if (order == 1) return reduce(kReduceSum, magnitudes, axes);
  Tensor largest = reduce(kReduceMax, magnitudes, axes);
  if (std::isinf(order)) return largest;
  // Powers are taken of ratios, which cannot overflow, and a root is never taken of zero.
  const Tensor vanishes = counts_as_zero(largest);
  const Tensor unit = stop_gradient(where(vanishes, 1, largest));
  const Tensor total = reduce(kReduceSum, power(magnitudes / unit, order), axes);
  return where(vanishes, 0, power(where(vanishes, 1, total), 1 / order) * unit);
}

}  // namespace

Moments wide_moments(const Tensor& x, const Axes& axes) {
  const Tensors results = ir::apply_multiple(kMoments, {round_like(x, x)}, {{"axes", axes}});
  return {results[0], results[1]};
}

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Moments moments(const Tensor& x, const AxisSet& axes, bool keepdims) {
  const Axes along = resolve_axes("moments", axes, x.rank());
  Moments wide = wide_moments(x, along);
  if (x.dtype() == DType::kFloat16) {
    wide.variance = minimum(wide.variance, largest_value(DType::kFloat16));
  }
  return {round_like(drop_axes(wide.mean, along, keepdims), x),
          round_like(drop_axes(wide.variance, along, keepdims), x)};
}

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& offset,
                  const Tensor& scale, double epsilon) {
  return standardize("batch_norm", x, {mean, variance}, offset, scale, epsilon);
}

Tensor layer_norm(const Tensor& x, const AxisSet& axes, const Tensor& offset, const Tensor& scale,
                  double epsilon) {
  // Widened first, so that the two parts of the gradient, which nearly cancel, meet unrounded.
  const Tensor wide = widen(x);
  const Moments statistics = wide_moments(wide, resolve_axes("layer_norm", axes, x.rank()));
  return round_like(standardize("layer_norm", wide, statistics, offset, scale, epsilon), x);
}

Tensor rms_norm(const Tensor& x, const AxisSet& axes, const Tensor& scale, double epsilon) {
  check_epsilon("rms_norm", epsilon);
  const Axes along = resolve_axes("rms_norm", axes, x.rank());
  const Tensor wide = widen(x);
  const Tensor mean_square =
      reduce(kReduceSumOfSquares, wide, along) / count_along(x.shape(), along);
  const Tensor y = wide * rsqrt(mean_square + epsilon);
  return round_like(scale.defined() ? y * parameter("rms_norm", "scale", scale, x) : y, x);
}

Tensor normalize(const Tensor& x, const AxisSet& axes, double order, double epsilon) {
  if (!(order >= 1)) fail("normalize", "the order must be at least 1, not ", order);
  check_epsilon("normalize", epsilon);
  const Axes along = resolve_axes("normalize", axes, x.rank());
  const Tensor wide = widen(x);
  if (x.size() == 0) return round_like(x, x);
  if (order != 2) return round_like(wide / clip(vector_norm(wide, along, order), epsilon, {}), x);
  // Bounded before the root, whose slope at zero is infinite.
  const Tensor squares = reduce(kReduceSumOfSquares, wide, along, DType::kFloat64);
  return round_like(wide * cast(rsqrt(clip(squares, epsilon * epsilon, {})), wide.dtype()), x);
}

}  // namespace demitasse

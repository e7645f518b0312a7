// Activation functions of single elements.
#include <cmath>
#include <numbers>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;

extern const Op kSiluSlope, kGeluSlope, kEluSlope;

template <const Op& kOp>
Tensor applied(const Tensor& x) {
  return apply_float(kOp, {x});
}

/// Zero for positive `x`. Unlike `minimum`, it has the whole gradient at zero.
Tensor negative_part(const Tensor& x) { return where(x > 0, 0, x); }

Tensor normal_density(const Tensor& x) {
  return exp(square(x) * -0.5) * (std::numbers::inv_sqrtpi * kSqrtHalf);
}
Tensor normal_distribution(const Tensor& x) { return erfc(x * -kSqrtHalf) * 0.5; }

Tensor sigmoid_slope(const Tensor& x) {
  const Tensor y = sigmoid(x);
  return y * (1 - y);
}

Tensor silu_formula(const Tensor& x) { return x * sigmoid(x); }
Tensor silu_slope(const Tensor& x) { return sigmoid(x) + x * sigmoid_slope(x); }
Tensor silu_curvature(const Tensor& x) { return sigmoid_slope(x) * (2 + x * (1 - 2 * sigmoid(x))); }

Tensor gelu_formula(const Tensor& x) { return x * normal_distribution(x); }
Tensor gelu_slope(const Tensor& x) { return normal_distribution(x) + x * normal_density(x); }
Tensor gelu_curvature(const Tensor& x) { return normal_density(x) * (2 - square(x)); }

Tensor elu_formula(const Tensor& x) { return where(x > 0, x, expm1(negative_part(x))); }
Tensor elu_slope(const Tensor& x) { return exp(negative_part(x)); }
Tensor elu_curvature(const Tensor& x) { return where(x > 0, 0, elu_slope(x)); }

Tensor softplus_formula(const Tensor& x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

/// Reads the output, which the next layer keeps anyway, so that the input need not be stored.
Tensors relu_gradient(const Backward& backward) {
  return {where(backward.outputs[0] > 0, backward.cotangent(), 0)};
}

Tensors decompose_relu(const Tensors& operands, const Attributes& attributes) {
  return {loose_cast(maximum(operands[0], 0), attributes.dtype())};
}

const Op kRelu("relu", kElementwise, kOnNumbers, relu_gradient, {.decompose = decompose_relu});
const Op kSigmoid("sigmoid", kElementwise, kOnFloats, times_slope<sigmoid_slope>,
                  {.stored = &kUnary});
const Op kSoftplus("softplus", kElementwise, kOnFloats, times_slope<sigmoid>,
                   {.decompose = by_formula<softplus_formula>});
const Op kSilu("silu", kElementwise, kOnFloats, times_slope<applied<kSiluSlope>>,
               {.decompose = by_formula<silu_formula>, .stored = &kUnary});
const Op kGelu("gelu", kElementwise, kOnFloats, times_slope<applied<kGeluSlope>>,
               {.decompose = by_formula<gelu_formula>, .stored = &kUnary});
const Op kElu("elu", kElementwise, kOnFloats, times_slope<applied<kEluSlope>>,
              {.decompose = by_formula<elu_formula>, .stored = &kUnary});
const Op kSiluSlope("silu_slope", kElementwise, kOnFloats, times_slope<silu_curvature>,
                    {.decompose = by_formula<silu_slope>, .stored = &kUnary});
const Op kGeluSlope("gelu_slope", kElementwise, kOnFloats, times_slope<gelu_curvature>,
                    {.decompose = by_formula<gelu_slope>, .stored = &kUnary});
const Op kEluSlope("elu_slope", kElementwise, kOnFloats, times_slope<elu_curvature>,
                   {.decompose = by_formula<elu_slope>, .stored = &kUnary});

}  // namespace
}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor relu(const Tensor& x) {
  return x.dtype() == DType::kBool ? x : apply_as(kRelu, {x}, x.dtype());
}

Tensor relu6(const Tensor& x) { return is_float(x.dtype()) ? clip_flat(x, 0, 6) : clip(x, 0, 6); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  const Tensor wide = widen(x);
  return round_like(where(wide > 0, wide, wide * negative_slope), x);
}

Tensor threshold(const Tensor& x, double limit, double fill) { return where(x <= limit, fill, x); }

Tensor elu(const Tensor& x, double alpha) {
  if (alpha == 1) return applied<kElu>(x);
  const Tensor wide = widen(x);
  return round_like(where(wide > 0, wide, applied<kElu>(wide) * alpha), x);
}

Tensor celu(const Tensor& x, double alpha) {
  if (alpha == 0) fail("celu", "alpha cannot be zero");
  const Tensor wide = widen(x);
  return round_like(where(wide > 0, wide, expm1(negative_part(wide) / alpha) * alpha), x);
}

Tensor selu(const Tensor& x) {
  constexpr double kAlpha = 1.6732632423543772, kScale = 1.0507009873554805;
  const Tensor wide = widen(x);
  return round_like(elu(wide) * where(wide > 0, scalar(kScale, wide.dtype()), kScale * kAlpha), x);
}

Tensor gelu(const Tensor& x, bool approximate) {
  if (!approximate) return applied<kGelu>(x);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor wide = widen(x);
  return round_like(wide * sigmoid(wide * (square(wide) * (0.044715 * kLinear) + kLinear)), x);
}

Tensor silu(const Tensor& x) { return applied<kSilu>(x); }

Tensor hard_silu(const Tensor& x) {
  const Tensor wide = widen(x);
  return round_like(wide * hard_sigmoid(wide), x);
}

Tensor mish(const Tensor& x) {
  const Tensor wide = widen(x);
  return round_like(wide * tanh(softplus(wide)), x);
}

Tensor sigmoid(const Tensor& x) { return ir::with_logits(applied<kSigmoid>(x), {x, std::nullopt}); }
Tensor log_sigmoid(const Tensor& x) { return round_like(-softplus(-widen(x)), x); }

Tensor hard_sigmoid(const Tensor& x) {
  return round_like(clip_flat(widen(x) + 3, 0, 6) * (1.0 / 6), x);
}

Tensor sparse_sigmoid(const Tensor& x) { return round_like((hard_tanh(widen(x)) + 1) * 0.5, x); }
Tensor hard_tanh(const Tensor& x) { return clip_flat(x, -1, 1); }

Tensor softsign(const Tensor& x) {
  const Tensor wide = widen(x);
  return round_like(wide / (abs(wide) + 1), x);
}

Tensor softplus(const Tensor& x) { return applied<kSoftplus>(x); }

Tensor squareplus(const Tensor& x, double b) {
  if (b < 0) fail("squareplus", "b cannot be negative, but is ", b);
  const Tensor wide = widen(x);
  const Tensor root = hypot(wide, std::sqrt(b));
  // For negative x the sum would cancel, so the same value is written as a quotient.
  const Tensor below = wide < 0;
  return round_like(where(below, b / where(below, root - wide, 1), wide + root) * 0.5, x);
}

Tensor sparse_plus(const Tensor& x) {
  const Tensor wide = widen(x);
  return round_like(where(wide >= 1, wide, square(sparse_sigmoid(wide))), x);
}

Tensor hard_shrink(const Tensor& x, double limit) { return where(abs(x) <= limit, 0.0, x); }

Tensor soft_shrink(const Tensor& x, double limit) {
  const Tensor wide = widen(x);
  return round_like(wide - clip(wide, -limit, limit), x);
}

Tensor tanh_shrink(const Tensor& x) {
  const Tensor wide = widen(x);
  return round_like(wide - tanh(wide), x);
}

Tensor glu(const Tensor& x, int64_t axis) {
  axis = normalize_axis("glu", axis, x.rank());
  if (x.dim(axis) % 2 != 0) fail("glu", "axis ", axis, " of ", x.type(), " cannot be halved");
  const Tensors halves = split(x, 2, axis);
  return round_like(widen(halves[0]) * sigmoid(widen(halves[1])), x);
}

}  // namespace demitasse

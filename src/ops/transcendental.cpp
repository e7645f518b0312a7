// Roots, exponentials, logarithms, and the trigonometric, hyperbolic and error functions.
#include <numbers>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

constexpr double kErfSlopeAtZero = 2 * std::numbers::inv_sqrtpi;

Tensor one_minus_square(const Tensor& x) { return (1 - x) * (1 + x); }

Tensor sqrt_slope(const Tensor& x) { return 0.5 / sqrt(x); }
Tensor rsqrt_slope(const Tensor& x) { return -0.5 * rsqrt(x) * square(rsqrt(x)); }
Tensor cos_slope(const Tensor& x) { return -sin(x); }
Tensor tan_slope(const Tensor& x) { return square(tan(x)) + 1; }
Tensor asin_slope(const Tensor& x) { return rsqrt(one_minus_square(x)); }
Tensor acos_slope(const Tensor& x) { return -asin_slope(x); }
Tensor atan_slope(const Tensor& x) { return reciprocal(square(x) + 1); }
Tensor tanh_slope(const Tensor& x) { return 1 - square(tanh(x)); }
Tensor asinh_slope(const Tensor& x) { return reciprocal(hypot(x, 1)); }
Tensor acosh_slope(const Tensor& x) { return rsqrt(x - 1) * rsqrt(x + 1); }
Tensor atanh_slope(const Tensor& x) { return reciprocal(one_minus_square(x)); }
Tensor erf_slope(const Tensor& x) { return exp(-square(x)) * kErfSlopeAtZero; }
Tensor erfc_slope(const Tensor& x) { return exp(-square(x)) * -kErfSlopeAtZero; }
Tensor erfinv_slope(const Tensor& x) { return exp(square(erfinv(x))) * (1 / kErfSlopeAtZero); }

Tensors log_gradient(const Backward& backward) {
  return {backward.cotangent() / backward.inputs[0]};
}

Tensors log1p_gradient(const Backward& backward) {
  return {backward.cotangent() / (backward.inputs[0] + 1)};
}

/// The length of a vector, with one in place of zero so that the origin gets a zero gradient.
Tensor length_to_divide_by(const Tensors& components) {
  const Tensor length = hypot(components[0], components[1]);
  return where(length == 0, 1, length);
}

Tensors atan2_gradient(const Backward& backward) {
  const Tensor length = length_to_divide_by(backward.inputs);
  const Tensor scaled = backward.cotangent() / length;
  return {scaled * (backward.inputs[1] / length), -scaled * (backward.inputs[0] / length)};
}

Tensors hypot_gradient(const Backward& backward) {
  const Tensor length = length_to_divide_by(backward.inputs);
  const Tensor& dy = backward.cotangent();
  return {dy * (backward.inputs[0] / length), dy * (backward.inputs[1] / length)};
}

Tensors decompose_hypot(const Tensors& operands, const Attributes& attributes) {
  const Tensor a = abs(widen(operands[0])), b = abs(widen(operands[1]));
  const Tensor larger = maximum(a, b);
  const Tensor ratio = where((a == b) | counts_as_zero(larger), 1, minimum(a, b) / larger);
  const Tensor length = larger * sqrt(square(ratio) + 1);
  // An infinite side wins even over NaN.
  return {loose_cast(where(isinf(a), a, where(isinf(b), b, length)), attributes.dtype())};
}

/// a - b, but zero for equal infinities.
Tensor gap(const Tensor& a, const Tensor& b) { return where((a == b) & isinf(a), 0, a - b); }

Tensors logaddexp_gradient(const Backward& backward) {
  const Tensor lead = gap(backward.inputs[0], backward.inputs[1]);
  return {backward.cotangent() * sigmoid(lead), backward.cotangent() * sigmoid(-lead)};
}

Tensors decompose_logaddexp(const Tensors& operands, const Attributes& attributes) {
  const Tensor a = widen(operands[0]), b = widen(operands[1]);
  return {loose_cast(maximum(a, b) + log1p(exp(-abs(gap(a, b)))), attributes.dtype())};
}

const Op kSqrt("sqrt", kElementwise, kOnFloats, times_slope<sqrt_slope>, {.stored = &kUnary});
const Op kRsqrt("rsqrt", kElementwise, kOnFloats, times_slope<rsqrt_slope>, {.stored = &kUnary});
const Op kExp("exp", kElementwise, kOnFloats, times_slope<exp>, {.stored = &kUnary});
const Op kExpm1("expm1", kElementwise, kOnFloats, times_slope<exp>, {.stored = &kUnary});
const Op kLog("log", kElementwise, kOnFloats, log_gradient, {.stored = &kUnary});
const Op kLog1p("log1p", kElementwise, kOnFloats, log1p_gradient, {.stored = &kUnary});
const Op kSin("sin", kElementwise, kOnFloats, times_slope<cos>,
              {.stored = &kUnary, .cost = Cost::kHigh});
const Op kCos("cos", kElementwise, kOnFloats, times_slope<cos_slope>,
              {.stored = &kUnary, .cost = Cost::kHigh});
const Op kTan("tan", kElementwise, kOnFloats, times_slope<tan_slope>,
              {.stored = &kUnary, .cost = Cost::kHigh});
const Op kAsin("asin", kElementwise, kOnFloats, times_slope<asin_slope>, {.stored = &kUnary});
const Op kAcos("acos", kElementwise, kOnFloats, times_slope<acos_slope>, {.stored = &kUnary});
const Op kAtan("atan", kElementwise, kOnFloats, times_slope<atan_slope>, {.stored = &kUnary});
const Op kAtan2("atan2", kElementwise, kOnFloats, atan2_gradient,
                {.stored = &kBinary, .cost = Cost::kHigh});
const Op kSinh("sinh", kElementwise, kOnFloats, times_slope<cosh>, {.stored = &kUnary});
const Op kCosh("cosh", kElementwise, kOnFloats, times_slope<sinh>, {.stored = &kUnary});
const Op kTanh("tanh", kElementwise, kOnFloats, times_slope<tanh_slope>, {.stored = &kUnary});
const Op kAsinh("asinh", kElementwise, kOnFloats, times_slope<asinh_slope>, {.stored = &kUnary});
const Op kAcosh("acosh", kElementwise, kOnFloats, times_slope<acosh_slope>, {.stored = &kUnary});
const Op kAtanh("atanh", kElementwise, kOnFloats, times_slope<atanh_slope>, {.stored = &kUnary});
const Op kErf("erf", kElementwise, kOnFloats, times_slope<erf_slope>, {.stored = &kUnary});
const Op kErfc("erfc", kElementwise, kOnFloats, times_slope<erfc_slope>, {.stored = &kUnary});
const Op kErfinv("erfinv", kElementwise, kOnFloats, times_slope<erfinv_slope>,
                 {.stored = &kUnary, .cost = Cost::kHigh});
const Op kHypot("hypot", kElementwise, kOnFloats, hypot_gradient, {.decompose = decompose_hypot});
const Op kLogAddExp("logaddexp", kElementwise, kOnFloats, logaddexp_gradient,
                    {.decompose = decompose_logaddexp});

/// The logarithm to `base`. It is taken in float64 so that exact powers give whole numbers.
Tensor log_to_base(const Tensor& x, double log_of_base) {
  return round_like(log(cast(x, DType::kFloat64)) / log_of_base, x);
}

}  // namespace
}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor sqrt(const Tensor& x) { return apply_float(kSqrt, {x}); }
Tensor rsqrt(const Tensor& x) { return apply_float(kRsqrt, {x}); }
Tensor exp(const Tensor& x) { return apply_float(kExp, {x}); }
Tensor exp2(const Tensor& x) { return apply_float(kPower, {2, x}); }
Tensor expm1(const Tensor& x) { return apply_float(kExpm1, {x}); }
Tensor log(const Tensor& x) { return apply_float(kLog, {x}); }
Tensor log2(const Tensor& x) { return log_to_base(x, std::numbers::ln2); }
Tensor log10(const Tensor& x) { return log_to_base(x, std::numbers::ln10); }
Tensor log1p(const Tensor& x) { return apply_float(kLog1p, {x}); }
Tensor logaddexp(const Tensor& a, const Tensor& b) { return apply_float(kLogAddExp, {a, b}); }
Tensor hypot(const Tensor& a, const Tensor& b) { return apply_float(kHypot, {a, b}); }

Tensor sin(const Tensor& x) { return apply_float(kSin, {x}); }
Tensor cos(const Tensor& x) { return apply_float(kCos, {x}); }
Tensor tan(const Tensor& x) { return apply_float(kTan, {x}); }
Tensor arcsin(const Tensor& x) { return apply_float(kAsin, {x}); }
Tensor arccos(const Tensor& x) { return apply_float(kAcos, {x}); }
Tensor arctan(const Tensor& x) { return apply_float(kAtan, {x}); }
Tensor arctan2(const Tensor& y, const Tensor& x) { return apply_float(kAtan2, {y, x}); }
Tensor sinh(const Tensor& x) { return apply_float(kSinh, {x}); }
Tensor cosh(const Tensor& x) { return apply_float(kCosh, {x}); }
Tensor tanh(const Tensor& x) { return apply_float(kTanh, {x}); }
Tensor arcsinh(const Tensor& x) { return apply_float(kAsinh, {x}); }
Tensor arccosh(const Tensor& x) { return apply_float(kAcosh, {x}); }
Tensor arctanh(const Tensor& x) { return apply_float(kAtanh, {x}); }
Tensor erf(const Tensor& x) { return apply_float(kErf, {x}); }
Tensor erfc(const Tensor& x) { return apply_float(kErfc, {x}); }
Tensor erfinv(const Tensor& x) { return apply_float(kErfinv, {x}); }

Tensor i0(const Tensor& x) {
  // The power series and the asymptotic one both reach float64's precision here.
  constexpr double kChangeover = 20;
  const Tensor size = abs(widen(x));
  const bool precise = size.dtype() == DType::kFloat64;
  const Tensor quarter_square = square(minimum(size, kChangeover)) / 4;
  Tensor near = 1;
  for (int k = precise ? 38 : 27; k > 0; --k) near = 1 + near * quarter_square * (1.0 / (k * k));

  const Tensor large = clip(size, kChangeover, 1000);
  const Tensor inverse = reciprocal(large);
  Tensor far = 1;
  for (int k = precise ? 24 : 6; k > 0; --k)
    far = 1 + far * inverse * ((2 * k - 1) * (2 * k - 1) / (8.0 * k));
  // In two factors, since the exponential alone overflows before the result does.
  const Tensor root = exp(large / 2);
  far = root * (far * rsqrt(2 * std::numbers::pi * large)) * root;
  return round_like(where(size < kChangeover, near, far), x);
}

}  // namespace demitasse

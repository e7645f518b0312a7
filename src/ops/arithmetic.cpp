// Casts, arithmetic, bounds and rounding.
#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_cast(const Op& /*op*/, const Types& operands, const Attributes& attributes) {
  return {{attributes.dtype(), operands[0].shape}};
}

Tensors cast_gradient(const Backward& backward) { return {backward.cotangent()}; }
Tensors negative_gradient(const Backward& backward) { return {-backward.cotangent()}; }

Tensors add_gradient(const Backward& backward) {
  return {backward.cotangent(), backward.cotangent()};
}

Tensors subtract_gradient(const Backward& backward) {
  const Tensor& dy = backward.cotangent();
  return {dy, backward.needs[1] ? -dy : Tensor()};
}

Tensors multiply_gradient(const Backward& backward) {
  const Tensor& dy = backward.cotangent();
  return {backward.needs[0] ? dy * backward.inputs[1] : Tensor(),
          backward.needs[1] ? dy * backward.inputs[0] : Tensor()};
}

Tensors divide_gradient(const Backward& backward) {
  const Tensor &a = backward.inputs[0], &b = backward.inputs[1];
  const Tensor da = backward.cotangent() / b;
  // Dividing twice avoids b * b, which overflows long before the gradient does.
  return {da, backward.needs[1] ? -da * (a / b) : Tensor()};
}

Tensors remainder_gradient(const Backward& backward) {
  const Tensor& dy = backward.cotangent();
  if (!backward.needs[1]) return {dy};
  return {dy, -dy * floor_divide(backward.inputs[0], backward.inputs[1])};
}

Tensors power_gradient(const Backward& backward) {
  const Tensor &base = backward.inputs[0], &exponent = backward.inputs[1];
  const Tensor& dy = backward.cotangent();
  Tensors gradients(2);
  // The guards keep 0 * infinity out of the slopes at a zero exponent and at a zero base.
  if (backward.needs[0]) {
    gradients[0] = dy * exponent * power(base, where(exponent == 0, 1, exponent - 1));
  }
  if (backward.needs[1]) {
    // A negative base has no real logarithm, and its exponent gets zero, as in TensorFlow.
    const Tensor has_no_logarithm = counts_as_zero(base) | (base < 0);
    gradients[1] = dy * power(base, exponent) * log(where(has_no_logarithm, 1, base));
  }
  return gradients;
}

/// Equal operands share the gradient.
template <Tensor (*kWins)(const Tensor&, const Tensor&)>
Tensors bound_gradient(const Backward& backward) {
  const Tensor &a = backward.inputs[0], &b = backward.inputs[1];
  const Tensor& dy = backward.cotangent();
  const Tensor tied = where(a == b, dy * 0.5, 0);
  return {backward.needs[0] ? where(kWins(a, b), dy, tied) : Tensor(),
          backward.needs[1] ? where(kWins(b, a), dy, tied) : Tensor()};
}

Tensors clip_gradient(const Backward& backward) {
  const Tensor &x = backward.inputs[0], &low = backward.inputs[1], &high = backward.inputs[2];
  const Tensor& dy = backward.cotangent();
  const bool flat = backward.attributes.flag("flat");
  Tensors gradients(3);
  if (backward.needs[0]) {
    gradients[0] = where(flat ? x > low : x >= low, where(flat ? x < high : x <= high, dy, 0), 0);
  }
  if (backward.needs[1]) gradients[1] = where((x < low) & (low <= high), dy, 0);
  if (backward.needs[2]) gradients[2] = where(maximum(x, low) > high, dy, 0);
  return gradients;
}

Tensors decompose_clip(const Tensors& operands, const Attributes& attributes) {
  const DType dtype = attributes.dtype();
  const Tensor x = cast(operands[0], compute_type(dtype));
  return {loose_cast(minimum(maximum(x, operands[1]), operands[2]), dtype)};
}

const Op kAbs("abs", kElementwise, kOnNumbers, times_slope<sign>,
              {.stored = &kUnary, .cost = Cost::kLow, .selects = true});
const Op kSign("sign", kElementwise, kOnNumbers, ir::no_gradient,
               {.stored = &kUnary, .compares = true, .jumps = true});
const Op kFloorDivide("floor_divide", kElementwise, kOnNumbers, ir::no_gradient,
                      {.stored = &kBinary, .jumps = true});
const Op kRemainder("remainder", kElementwise, kOnNumbers, remainder_gradient,
                    {.stored = &kBinary, .jumps = true});
const Op kMaximum("maximum", kElementwise, kOnAllTypes, bound_gradient<greater>,
                  {.stored = &kBinary, .cost = Cost::kLow, .selects = true, .compares = true});
const Op kMinimum("minimum", kElementwise, kOnAllTypes, bound_gradient<less>,
                  {.stored = &kBinary, .cost = Cost::kLow, .selects = true, .compares = true});
/// clip(x, low, high); "flat" says that an element on a bound gets no gradient.
const Op kClip("clip", kElementwise, kOnAllTypes, clip_gradient, {.decompose = decompose_clip});
const Op kFloor("floor", kElementwise, kOnFloats, ir::no_gradient,
                {.stored = &kUnary, .jumps = true});
const Op kCeil("ceil", kElementwise, kOnFloats, ir::no_gradient,
               {.stored = &kUnary, .jumps = true});
const Op kRound("round", kElementwise, kOnFloats, ir::no_gradient,
                {.stored = &kUnary, .jumps = true});
const Op kTrunc("trunc", kElementwise, kOnFloats, ir::no_gradient,
                {.stored = &kUnary, .jumps = true});

Tensor apply_cast(const Tensor& x, DType dtype, bool rounds) {
  if (x.is_weak()) return ir::strengthen(x, dtype);
  if (x.dtype() == dtype) return x;
  const Attributes attributes = {{"dtype", dtype}};
  const Tensor result =
      ir::apply(kCast, {x}, rounds ? attributes.with("rounds", int64_t{1}) : attributes);
  const std::optional<ir::Logits>& logits = ir::TensorState::of(x).logits;
  return logits && is_float(dtype) ? ir::with_logits(result, *logits) : result;
}

Tensor apply_counting_bools(const Op& op, const Tensors& operands) {
  const DType dtype = result_type(operands);
  return apply_as(op, operands, dtype == DType::kBool ? DType::kInt32 : dtype);
}

Tensor apply_bound(const Op& op, const Tensor& a, const Tensor& b) {
  const DType dtype = result_type({a, b});
  return apply_as(op, {saturate(a, dtype), saturate(b, dtype)}, dtype);
}

Tensor apply_clip(const Tensor& x, const Tensor& low, const Tensor& high, bool flat) {
  const DType dtype = result_type({x, low, high});
  return ir::apply(kClip,
                   {operand_for(x, dtype), operand_for(saturate(low, dtype), dtype),
                    operand_for(saturate(high, dtype), dtype)},
                   {{"dtype", dtype}, {"flat", int64_t{flat}}});
}

Tensor apply_rounding(const Op& op, const Tensor& x) {
  return is_float(x.dtype()) ? apply_float(op, {x}) : x;
}

const StoredForm kCastForm = {1, {kTypeField, {"rounds", Field::kFlag}}};

}  // namespace

const Op kCast("cast", kElementwise, infer_cast, cast_gradient,
               {.stored = &kCastForm, .selects = true});
const Op kNegative("negative", kElementwise, kOnNumbers, negative_gradient,
                   {.stored = &kUnary, .cost = Cost::kLow, .selects = true});
const Op kAdd("add", kElementwise, kOnNumbers, add_gradient,
              {.stored = &kBinary, .cost = Cost::kLow});
const Op kSubtract("subtract", kElementwise, kOnNumbers, subtract_gradient,
                   {.stored = &kBinary, .cost = Cost::kLow});
const Op kMultiply("multiply", kElementwise, kOnNumbers, multiply_gradient,
                   {.stored = &kBinary, .cost = Cost::kLow});
const Op kDivide("divide", kElementwise, kOnFloats, divide_gradient, {.stored = &kBinary});
const Op kPower("power", kElementwise, kOnNumbers, power_gradient,
                {.stored = &kBinary, .cost = Cost::kHigh});

Tensor loose_cast(const Tensor& x, DType dtype) { return apply_cast(x, dtype, false); }

Tensor clip_flat(const Tensor& x, double low, double high) {
  return apply_clip(x, low, high, true);
}

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor cast(const Tensor& x, DType dtype) {
  const bool narrows = is_half(dtype) ? x.dtype() != DType::kBool
                                      : dtype == DType::kFloat32 && x.dtype() == DType::kFloat64;
  return apply_cast(x, dtype, narrows);
}

DType result_type(const Tensors& operands) {
  if (operands.empty()) fail("result_type", "it needs at least one operand");
  DType strong = DType::kBool;
  DType weak = DType::kBool;
  for (const Tensor& operand : operands) {
    DType& joined = operand.is_weak() ? weak : strong;
    joined = promote(joined, operand.dtype());
  }
  if (is_float(weak)) return float_type(strong);
  return strong == DType::kBool ? weak : strong;
}

Tensor negative(const Tensor& x) { return apply_as(kNegative, {x}, x.dtype()); }

Tensor abs(const Tensor& x) {
  const DType dtype = x.dtype();
  return dtype == DType::kBool || is_unsigned(dtype) ? x : apply_as(kAbs, {x}, dtype);
}

Tensor sign(const Tensor& x) {
  return x.dtype() == DType::kBool ? x : apply_as(kSign, {x}, x.dtype());
}

Tensor square(const Tensor& x) { return apply_counting_bools(kMultiply, {x, x}); }
Tensor reciprocal(const Tensor& x) { return divide(1, x); }

Tensor add(const Tensor& a, const Tensor& b) {
  const DType dtype = result_type({a, b});
  return dtype == DType::kBool ? bitwise_or(a, b) : apply_as(kAdd, {a, b}, dtype);
}

Tensor subtract(const Tensor& a, const Tensor& b) {
  return apply_as(kSubtract, {a, b}, result_type({a, b}));
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  const DType dtype = result_type({a, b});
  return dtype == DType::kBool ? bitwise_and(a, b) : apply_as(kMultiply, {a, b}, dtype);
}

Tensor divide(const Tensor& a, const Tensor& b) { return apply_float(kDivide, {a, b}); }

Tensor floor_divide(const Tensor& a, const Tensor& b) {
  return apply_counting_bools(kFloorDivide, {a, b});
}

Tensor remainder(const Tensor& a, const Tensor& b) {
  return apply_counting_bools(kRemainder, {a, b});
}

Tensor power(const Tensor& base, const Tensor& exponent) {
  const DType dtype = result_type({base, exponent});
  const std::optional<double> known =
      exponent.rank() == 0 ? ir::constant_value(exponent) : std::nullopt;
  if (known && *known < 0 && !is_float(dtype)) {
    fail("power", "integers, here ", base.type(), ", cannot be raised to the power ", *known);
  }
  if (known == 2.0) return apply_as(kMultiply, {base, base}, dtype);
  if (known == 3.0) {
    return apply_as(kMultiply, {square(cast(base, compute_type(dtype))), base}, dtype);
  }
  return apply_counting_bools(kPower, {base, exponent});
}

Tensor maximum(const Tensor& a, const Tensor& b) { return apply_bound(kMaximum, a, b); }
Tensor minimum(const Tensor& a, const Tensor& b) { return apply_bound(kMinimum, a, b); }

Tensor clip(const Tensor& x, const Tensor& low, const Tensor& high) {
  if (!low.defined() && !high.defined()) return x;
  const DType dtype = result_type({x, low.defined() ? low : x, high.defined() ? high : x});
  return apply_clip(x, low.defined() ? low : lowest_of(dtype),
                    high.defined() ? high : highest_of(dtype), false);
}

Tensor floor(const Tensor& x) { return apply_rounding(kFloor, x); }
Tensor ceil(const Tensor& x) { return apply_rounding(kCeil, x); }
Tensor round(const Tensor& x) { return apply_rounding(kRound, x); }
Tensor trunc(const Tensor& x) { return apply_rounding(kTrunc, x); }

Tensor operator-(const Tensor& x) { return negative(x); }
Tensor operator+(const Tensor& a, const Tensor& b) { return add(a, b); }
Tensor operator-(const Tensor& a, const Tensor& b) { return subtract(a, b); }
Tensor operator*(const Tensor& a, const Tensor& b) { return multiply(a, b); }
Tensor operator/(const Tensor& a, const Tensor& b) { return divide(a, b); }
Tensor operator%(const Tensor& a, const Tensor& b) { return remainder(a, b); }

}  // namespace demitasse

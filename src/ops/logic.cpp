// Comparisons, selection and operations on bits.
#include <cmath>

#include "base/element.h"
#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_select(const Op& op, const Types& operands, const Attributes& attributes) {
  if (operands[0].dtype != DType::kBool) {
    fail<TypeError>(op.name, "the condition must be bool, not ", operands[0]);
  }
  Types types = infer_elementwise(op, {operands[1], operands[2]}, attributes, Domain::kAll);
  types[0].shape = broadcast_shapes(op.name, operands[0].shape, types[0].shape);
  check_shape(op.name, types[0].shape);
  return types;
}

Tensors select_gradient(const Backward& backward) {
  const Tensor &condition = backward.inputs[0], &dy = backward.cotangent();
  return {Tensor(), backward.needs[1] ? where(condition, dy, 0) : Tensor(),
          backward.needs[2] ? where(condition, 0, dy) : Tensor()};
}

bool gives_bool(const Types& /*operands*/, const Attributes& attributes) {
  return attributes.dtype() == DType::kBool;
}

const StoredForm kTestForm = {1, {kTypeField}, gives_bool};
const StoredForm kComparisonForm = {2, {kTypeField}, gives_bool};
const StoredForm kSelectForm = {3, {kTypeField}, keeps_type};

constexpr ir::Traits kComparison = {
    .stored = &kComparisonForm, .cost = Cost::kLow, .compares = true, .jumps = true};
constexpr ir::ShapeRule kOnBits = elementwise_on<Domain::kBits>;
constexpr ir::ShapeRule kOnIntegers = elementwise_on<Domain::kIntegers>;

const Op kEqual("equal", kElementwise, kOnAllTypes, ir::no_gradient, kComparison);
const Op kNotEqual("not_equal", kElementwise, kOnAllTypes, ir::no_gradient, kComparison);
const Op kLess("less", kElementwise, kOnAllTypes, ir::no_gradient, kComparison);
const Op kLessEqual("less_equal", kElementwise, kOnAllTypes, ir::no_gradient, kComparison);
const Op kIsFinite("is_finite", kElementwise, kOnFloats, ir::no_gradient,
                   {.stored = &kTestForm, .jumps = true});
const Op kBitwiseAnd("bitwise_and", kElementwise, kOnBits, ir::no_gradient,
                     {.stored = &kBinary, .cost = Cost::kLow});
const Op kBitwiseOr("bitwise_or", kElementwise, kOnBits, ir::no_gradient,
                    {.stored = &kBinary, .cost = Cost::kLow});
const Op kBitwiseXor("bitwise_xor", kElementwise, kOnBits, ir::no_gradient,
                     {.stored = &kBinary, .cost = Cost::kLow});
const Op kShiftLeft("shift_left", kElementwise, kOnIntegers, ir::no_gradient, {.stored = &kBinary});
const Op kShiftRight("shift_right", kElementwise, kOnIntegers, ir::no_gradient,
                     {.stored = &kBinary, .cost = Cost::kLow});

bool overflows(const Tensor& x, DType dtype) {
  return x.is_weak() && !saturate(x, dtype).is_weak();
}

Tensor compare(const Op& op, const Tensor& a, const Tensor& b) {
  DType dtype = result_type({a, b});
  // Wrapped to uint8, the -1 in `labels == -1` would match 255.
  if (is_integer(dtype) && (overflows(a, dtype) || overflows(b, dtype))) {
    dtype = promote(dtype, DType::kInt64);
  }
  return ir::apply(op, {operand_for(a, dtype), operand_for(b, dtype)}, {{"dtype", DType::kBool}});
}

/// What a weak scalar becomes when it is stored like `x`, if that is another number.
///
/// A marker such as -999.9 must still be found in 16-bit data. Both forms are looked for, because
/// a fused loop may not have rounded the data.
std::optional<double> stored_form(const Tensor& marker, const Tensor& x) {
  const std::optional<double> number = weak_number(marker);
  if (!number || !is_half(x.dtype())) return std::nullopt;
  const double stored = x.dtype() == DType::kFloat16 ? convert<double>(convert<Float16>(*number))
                                                     : convert<double>(convert<BFloat16>(*number));
  // A tiny number is no marker for zero.
  if (stored == *number || stored == 0) return std::nullopt;
  return stored;
}

Tensor truth(const Tensor& x) { return cast(x, DType::kBool); }

Tensor apply_shift(const Op& op, const Tensor& x, const Tensor& count) {
  const DType dtype = result_type({x, count});
  return apply_as(op, {x, count}, dtype == DType::kBool ? DType::kInt32 : dtype);
}

}  // namespace

const Op kSelect("select", kElementwise, infer_select, select_gradient,
                 {.stored = &kSelectForm, .cost = Cost::kLow, .selects = true});

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor equal(const Tensor& a, const Tensor& b) {
  if (a.is_weak() && !b.is_weak()) return equal(b, a);
  const Tensor exact = compare(kEqual, a, b);
  const std::optional<double> stored = stored_form(b, a);
  return stored ? exact | compare(kEqual, a, *stored) : exact;
}

Tensor not_equal(const Tensor& a, const Tensor& b) {
  if (a.is_weak() && !b.is_weak()) return not_equal(b, a);
  const Tensor exact = compare(kNotEqual, a, b);
  const std::optional<double> stored = stored_form(b, a);
  return stored ? exact & compare(kNotEqual, a, *stored) : exact;
}

Tensor less(const Tensor& a, const Tensor& b) { return compare(kLess, a, b); }
Tensor less_equal(const Tensor& a, const Tensor& b) { return compare(kLessEqual, a, b); }
Tensor greater(const Tensor& a, const Tensor& b) { return less(b, a); }
Tensor greater_equal(const Tensor& a, const Tensor& b) { return less_equal(b, a); }

Tensor isfinite(const Tensor& x) {
  if (!is_float(x.dtype())) return ones(x.shape(), DType::kBool);
  return ir::apply(kIsFinite, {x}, {{"dtype", DType::kBool}});
}

Tensor isinf(const Tensor& x) {
  return is_float(x.dtype()) ? ~(isfinite(x) | isnan(x)) : zeros(x.shape(), DType::kBool);
}

Tensor isnan(const Tensor& x) {
  return is_float(x.dtype()) ? compare(kNotEqual, x, x) : zeros(x.shape(), DType::kBool);
}

Tensor logical_not(const Tensor& x) { return ~truth(x); }
Tensor logical_and(const Tensor& a, const Tensor& b) { return truth(a) & truth(b); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return truth(a) | truth(b); }
Tensor logical_xor(const Tensor& a, const Tensor& b) { return truth(a) ^ truth(b); }

Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  const DType dtype = result_type({if_true, if_false});
  // The -1e9 of a mask means "as low as it goes", so it saturates as a bound does.
  const auto choice = [dtype](const Tensor& x) {
    return operand_for(is_half(dtype) ? saturate(x, dtype) : x, dtype);
  };
  return ir::apply(kSelect, {truth(condition), choice(if_true), choice(if_false)},
                   {{"dtype", dtype}});
}

Tensor bitwise_not(const Tensor& x) {
  if (is_float(x.dtype())) fail<TypeError>("bitwise_not", "it is not defined for ", x.type());
  return x ^ cast(-1, x.dtype());
}

Tensor bitwise_and(const Tensor& a, const Tensor& b) {
  return apply_as(kBitwiseAnd, {a, b}, result_type({a, b}));
}

Tensor bitwise_or(const Tensor& a, const Tensor& b) {
  return apply_as(kBitwiseOr, {a, b}, result_type({a, b}));
}

Tensor bitwise_xor(const Tensor& a, const Tensor& b) {
  return apply_as(kBitwiseXor, {a, b}, result_type({a, b}));
}

Tensor left_shift(const Tensor& x, const Tensor& count) {
  return apply_shift(kShiftLeft, x, count);
}

Tensor right_shift(const Tensor& x, const Tensor& count) {
  return apply_shift(kShiftRight, x, count);
}

Tensor operator~(const Tensor& x) { return bitwise_not(x); }
Tensor operator&(const Tensor& a, const Tensor& b) { return bitwise_and(a, b); }
Tensor operator|(const Tensor& a, const Tensor& b) { return bitwise_or(a, b); }
Tensor operator^(const Tensor& a, const Tensor& b) { return bitwise_xor(a, b); }
Tensor operator==(const Tensor& a, const Tensor& b) { return equal(a, b); }
Tensor operator!=(const Tensor& a, const Tensor& b) { return not_equal(a, b); }
Tensor operator<(const Tensor& a, const Tensor& b) { return less(a, b); }
Tensor operator<=(const Tensor& a, const Tensor& b) { return less_equal(a, b); }
Tensor operator>(const Tensor& a, const Tensor& b) { return greater(a, b); }
Tensor operator>=(const Tensor& a, const Tensor& b) { return greater_equal(a, b); }

}  // namespace demitasse

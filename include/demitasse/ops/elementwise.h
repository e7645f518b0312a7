// Functions of single elements. Operands broadcast, and a plain number may stand for any of them.
//
// A function that is defined on floats gives float32 for integers, or float64 for 64-bit ones.
#pragma once

#include "demitasse/tensor.h"

namespace demitasse {

/// Floats round to nearest even and overflow to infinity. A float becomes an integer by
/// truncation, saturating at the ends of the range, with NaN as zero. Integers wrap.
Tensor cast(const Tensor& x, DType dtype);
/// The type of `add` over all of `operands`, in which a weak scalar yields to a tensor.
DType result_type(const Tensors& operands);

// Arithmetic. On bools, `add` is "or" and `multiply` is "and".

Tensor negative(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor square(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor add(const Tensor& a, const Tensor& b);
Tensor subtract(const Tensor& a, const Tensor& b);
Tensor multiply(const Tensor& a, const Tensor& b);
/// Always gives floats.
Tensor divide(const Tensor& a, const Tensor& b);
/// Rounds down, as in Python. An integer divided by zero gives zero.
Tensor floor_divide(const Tensor& a, const Tensor& b);
/// Has the sign of `b`, as in Python.
Tensor remainder(const Tensor& a, const Tensor& b);
Tensor power(const Tensor& base, const Tensor& exponent);

// Bounds. They propagate NaN. A finite number beyond a 16-bit float's range saturates.

Tensor maximum(const Tensor& a, const Tensor& b);
Tensor minimum(const Tensor& a, const Tensor& b);
/// Either bound may be an undefined tensor, for none.
Tensor clip(const Tensor& x, const Tensor& low, const Tensor& high);

// Rounding. Integers pass through.

Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Ties go to the even neighbour.
Tensor round(const Tensor& x);
Tensor trunc(const Tensor& x);

// Powers and logarithms.

Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor exp2(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor log1p(const Tensor& x);
/// log(exp(a) + exp(b)), without overflow.
Tensor logaddexp(const Tensor& a, const Tensor& b);
/// sqrt(a * a + b * b), without overflow.
Tensor hypot(const Tensor& a, const Tensor& b);

// Trigonometric, hyperbolic and special functions.

Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor arcsin(const Tensor& x);
Tensor arccos(const Tensor& x);
Tensor arctan(const Tensor& x);
Tensor arctan2(const Tensor& y, const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor arcsinh(const Tensor& x);
Tensor arccosh(const Tensor& x);
Tensor arctanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor erfc(const Tensor& x);
Tensor erfinv(const Tensor& x);
/// The modified Bessel function of the first kind, of order zero.
Tensor i0(const Tensor& x);
/// The logarithm of the gamma function's magnitude.
Tensor lgamma(const Tensor& x);
/// The regularised lower incomplete gamma function, P(a, x).
Tensor gammainc(const Tensor& a, const Tensor& x);

// Tests, which give bools.

Tensor equal(const Tensor& a, const Tensor& b);
Tensor not_equal(const Tensor& a, const Tensor& b);
Tensor less(const Tensor& a, const Tensor& b);
Tensor less_equal(const Tensor& a, const Tensor& b);
Tensor greater(const Tensor& a, const Tensor& b);
Tensor greater_equal(const Tensor& a, const Tensor& b);
Tensor isfinite(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isnan(const Tensor& x);

// Logic, in which any element other than zero is true.

Tensor logical_not(const Tensor& x);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_xor(const Tensor& a, const Tensor& b);
Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);

// The bits of integers and bools.

Tensor bitwise_not(const Tensor& x);
Tensor bitwise_and(const Tensor& a, const Tensor& b);
Tensor bitwise_or(const Tensor& a, const Tensor& b);
Tensor bitwise_xor(const Tensor& a, const Tensor& b);
Tensor left_shift(const Tensor& x, const Tensor& count);
/// Keeps the sign of a signed integer.
Tensor right_shift(const Tensor& x, const Tensor& count);

// The bits of floats.

/// The float next to `from`, in the direction of `to`. It has no gradient.
Tensor nextafter(const Tensor& from, const Tensor& to);
/// The same bytes as another type, but not bool. If the sizes differ, the last axis changes.
Tensor bitcast(const Tensor& x, DType dtype);

// Operators, with the meanings that they have in NumPy.

Tensor operator-(const Tensor& x);
Tensor operator~(const Tensor& x);
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator%(const Tensor& a, const Tensor& b);
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator^(const Tensor& a, const Tensor& b);
Tensor operator==(const Tensor& a, const Tensor& b);
Tensor operator!=(const Tensor& a, const Tensor& b);
Tensor operator<(const Tensor& a, const Tensor& b);
Tensor operator<=(const Tensor& a, const Tensor& b);
Tensor operator>(const Tensor& a, const Tensor& b);
Tensor operator>=(const Tensor& a, const Tensor& b);

}  // namespace demitasse

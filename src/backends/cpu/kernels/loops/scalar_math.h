// Functions of single numbers that the standard library lacks, or leaves undefined at the edges.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

namespace demitasse::kernels::scalar {

/// `x` in a type whose arithmetic wraps instead of overflowing.
template <typename T>
auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

template <typename T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) {
    return x < 0;
  } else {
    return false;
  }
}

template <typename T>
bool is_nan(T x) {
  return std::is_floating_point_v<T> && std::isnan(x);
}

template <typename T>
T maximum(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}

template <typename T>
T minimum(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

template <typename T>
T negative(T x) {
  return static_cast<T>(-wrapping(x));
}

template <typename T>
T remainder(T a, T b) {
  T rest = 0;
  if constexpr (std::is_floating_point_v<T>) {
    rest = std::fmod(a, b);
  } else if (b != 0 && !(is_negative(b) && b == static_cast<T>(-1))) {
    rest = a % b;
  }
  return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
}

template <typename T>
T floor_divide(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    // Rounding a / b first could reach the next whole number.
    const bool regular = b != 0 && std::isfinite(a) && std::isfinite(b);
    return regular ? std::round((a - remainder(a, b)) / b) : std::floor(a / b);
  } else {
    if (b == 0) return 0;
    if (is_negative(b) && b == static_cast<T>(-1)) return negative(a);
    return a / b - static_cast<T>(a % b != 0 && is_negative(a) != is_negative(b));
  }
}

template <typename T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != 1 && base != static_cast<T>(-1)) return 0;
    auto result = wrapping(T{1});
    auto square = wrapping(base);
    for (auto bits = wrapping(exponent); bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) result *= square;
    }
    return static_cast<T>(result);
  }
}

template <typename T>
T shift_left(T x, T count) {
  return wrapping(count) < 8 * sizeof(T) ? static_cast<T>(wrapping(x) << count) : 0;
}

template <typename T>
T shift_right(T x, T count) {
  if (wrapping(count) < 8 * sizeof(T)) return x >> count;
  return is_negative(x) ? static_cast<T>(-1) : 0;
}

inline double erfinv(double y) {
  const double magnitude = std::fabs(y);
  if (magnitude == 1) return y * std::numeric_limits<double>::infinity();
  if (!(magnitude < 1)) return std::numeric_limits<double>::quiet_NaN();
  // Winitzki's estimate has three digits, and each of Halley's steps triples them.
  constexpr double kShape = 0.147;
  const double logarithm = std::log1p(-magnitude * magnitude);
  const double middle = 2 / (std::numbers::pi * kShape) + logarithm / 2;
  double x = std::sqrt(std::fabs(std::sqrt(middle * middle - logarithm / kShape) - middle));
  for (int step = 0; step < 2; ++step) {
    const double error = magnitude < 0.5 ? std::erf(x) - magnitude : 1 - magnitude - std::erfc(x);
    x -= error / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x) + x * error);
  }
  return magnitude < 1e-9 ? y / (2 * std::numbers::inv_sqrtpi) : std::copysign(x, y);
}

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

inline double normal_density(double x) {
  return std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
}

}  // namespace demitasse::kernels::scalar

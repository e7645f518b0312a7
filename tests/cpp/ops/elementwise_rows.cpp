// Rows for functions of single elements, and for the structural ops.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/rows.h"

namespace demitasse::op_tests {
namespace {

/// Long enough for whole vectors and a tail on every instruction set.
const Shape kMatrixShape = {3, 19};

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Tensor&, const Tensor&);
using T = const Tensor&;

Row& unary(Rows& rows, const std::string& name, Unary function, double (*reference)(double),
           const Input& input = floats(kMatrixShape, -4, 4)) {
  return rows.add({name,
                   {input},
                   [function](const Tensors& x) { return Tensors{function(x[0])}; },
                   [reference](Arrays x) {
                     for (double& value : x[0].values) value = reference(value);
                     return x;
                   }});
}

/// The second operand is broadcast. Its grid is coarser, so that no quotient is a whole number.
Row& binary(Rows& rows, const std::string& name, Binary function,
            double (*reference)(double, double), const Input& a = floats(kMatrixShape),
            const Input& b = floats({19}, -2, 2, 1.0 / 32)) {
  return rows.add({name,
                   {a, b},
                   [function](const Tensors& x) { return Tensors{function(x[0], x[1])}; },
                   [reference](const Arrays& x) {
                     return Arrays{Array::generate(
                         x[0].shape, [&](const Index& i) { return reference(x[0][i], x[1][i]); })};
                   }});
}

void integer(Rows& rows, const std::string& name, Binary function,
             double (*reference)(double, double)) {
  binary(rows, name, function, reference, given({2, 5}, {0, 1, 2, 3, 4, 5, 4, 3, 2, 5}),
         given({5}, {1, 3, 2, 3, 1}))
      .integers = true;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double soft_plus(double x) { return std::log1p(std::exp(x)); }
double flag(bool value) { return value ? 1 : 0; }
int whole(double x) { return static_cast<int>(x); }

double gamma_series(double a, double x) {
  double total = 0;
  for (int k = 0; k < 40; ++k) total += std::pow(x, a + k) / std::tgamma(a + k + 1);
  return total * std::exp(-x);
}

double inverse_erf(double y) {
  double x = 0;
  for (int i = 0; i < 20; ++i) {
    x -= (std::erf(x) - y) / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x));
  }
  return x;
}

template <Unary kFunction>
Tensor slope_of(const Tensor& x) {
  return grad([](const Tensors& watched) { return Tensors{sum(kFunction(watched[0]))}; })({x})[0];
}

Tensor plain_gelu(const Tensor& x) { return gelu(x); }
Tensor plain_elu(const Tensor& x) { return elu(x); }

void add_arithmetic(Rows& rows) {
  unary(
      rows, "cast", [](T x) { return cast(cast(x, DType::kFloat64), x.dtype()); },
      [](double x) { return x; });
  unary(rows, "cast/to_integer", [](T x) { return cast(x, DType::kInt16); }, std::trunc);
  rows.add(
          "bitcast", {floats({3, 5})},
          [](const Tensors& x) { return bitcast(bitcast(x[0], DType::kUInt8), x[0].dtype()); },
          [](const Arrays& x) { return x[0]; })
      .order = 0;
  unary(
      rows, "custom_gradient",
      [](T x) {
        // The value hides its slope, so the gradient can come only from the rule.
        const auto rule = [&](const Tensors& dy) { return Tensors{2 * x * dy[0]}; };
        return with_custom_gradient({stop_gradient(square(x))}, {x}, rule)[0];
      },
      [](double x) { return x * x; })
      .slack = 1;
  unary(rows, "i0", i0, [](double x) { return std::cyl_bessel_i(0, std::abs(x)); });
  unary(rows, "lgamma", lgamma, std::lgamma, floats(kMatrixShape, 0.25, 4));
  unary(rows, "lgamma/negative", lgamma, std::lgamma, floats(kMatrixShape, -1.875, -1.125));
  unary(rows, "negative", negative, [](double x) { return -x; });
  unary(rows, "abs", abs, std::fabs);
  unary(rows, "sign", sign, [](double x) { return std::copysign(1.0, x); });
  unary(rows, "square", square, [](double x) { return x * x; });
  unary(
      rows, "reciprocal", reciprocal, [](double x) { return 1 / x; },
      floats(kMatrixShape, 0.25, 4));
  unary(rows, "floor", floor, std::floor);
  unary(rows, "ceil", ceil, std::ceil);
  unary(rows, "round", round, std::nearbyint);
  unary(rows, "trunc", trunc, std::trunc);
  unary(rows, "power/cube", [](T x) { return power(x, 3); }, [](double x) { return x * x * x; });
  unary(
      rows, "clip/numbers", [](T x) { return clip(x, -1, 0.5); },
      [](double x) { return std::clamp(x, -1.0, 0.5); });

  const Input divisors = floats({19}, 0.25, 2, 1.0 / 32);
  binary(rows, "add", add, [](double a, double b) { return a + b; });
  binary(rows, "subtract", subtract, [](double a, double b) { return a - b; });
  binary(rows, "multiply", multiply, [](double a, double b) { return a * b; });
  binary(
      rows, "divide", divide, [](double a, double b) { return a / b; }, floats(kMatrixShape),
      divisors);
  binary(rows, "floor_divide", floor_divide, [](double a, double b) { return std::floor(a / b); });
  binary(rows, "remainder", remainder,
         [](double a, double b) { return a - b * std::floor(a / b); });
  binary(rows, "power", power, std::pow, floats(kMatrixShape, 0.25, 3));
  binary(rows, "gammainc", gammainc, gamma_series, floats(kMatrixShape, 0.25, 4), divisors);
  binary(rows, "maximum", maximum, std::fmax);
  binary(rows, "minimum", minimum, std::fmin);
  rows.add(
      "clip", {floats(kMatrixShape), floats({19}, -1, 1, 1.0 / 32), floats({3, 1}, 0, 1, 1.0 / 16)},
      [](const Tensors& x) { return clip(x[0], x[1], x[2]); },
      [](const Arrays& x) {
        return Array::generate(kMatrixShape, [&](const Index& i) {
          return std::min(std::max(x[0][i], x[1][i]), x[2][i]);
        });
      });

  integer(rows, "add/integers", add, [](double a, double b) { return a + b; });
  integer(rows, "multiply/integers", multiply, [](double a, double b) { return a * b; });
  integer(rows, "power/integers", power, std::pow);
  integer(rows, "maximum/integers", maximum, std::fmax);
  integer(rows, "remainder/integers", remainder, std::fmod);
  integer(rows, "floor_divide/integers", floor_divide,
          [](double a, double b) { return std::floor(a / b); });
}

void add_logic(Rows& rows) {
  const Input a = floats(kMatrixShape, -1, 1, 0.25), b = floats({19}, -1, 1, 0.25);
  binary(rows, "equal", equal, [](double x, double y) { return flag(x == y); }, a, b);
  binary(rows, "not_equal", not_equal, [](double x, double y) { return flag(x != y); }, a, b);
  binary(rows, "less", less, [](double x, double y) { return flag(x < y); }, a, b);
  binary(rows, "less_equal", less_equal, [](double x, double y) { return flag(x <= y); }, a, b);
  binary(rows, "greater", greater, [](double x, double y) { return flag(x > y); }, a, b);
  binary(
      rows, "greater_equal", greater_equal, [](double x, double y) { return flag(x >= y); }, a, b);
  binary(
      rows, "select", [](T x, T y) { return where(x > 0, x, y); },
      [](double x, double y) { return x > 0 ? x : y; });

  const Input special = given({6}, {0, -3, HUGE_VAL, -HUGE_VAL, std::nan(""), 60000});
  unary(rows, "is_finite", isfinite, [](double x) { return flag(std::isfinite(x)); }, special);
  unary(rows, "isinf", isinf, [](double x) { return flag(std::isinf(x)); }, special);
  unary(rows, "isnan", isnan, [](double x) { return flag(std::isnan(x)); }, special);
  unary(rows, "logical_not", logical_not, [](double x) { return flag(x == 0); }, special);

  integer(rows, "bitwise_and", bitwise_and,
          [](double x, double y) -> double { return whole(x) & whole(y); });
  integer(rows, "bitwise_or", bitwise_or,
          [](double x, double y) -> double { return whole(x) | whole(y); });
  integer(rows, "bitwise_xor", bitwise_xor,
          [](double x, double y) -> double { return whole(x) ^ whole(y); });
  integer(
      rows, "bitwise_not", [](T x, T y) { return ~x & y; },
      [](double x, double y) -> double { return ~whole(x) & whole(y); });
  integer(rows, "shift_left", left_shift,
          [](double x, double y) -> double { return whole(x) << whole(y); });
  integer(rows, "shift_right", right_shift,
          [](double x, double y) -> double { return whole(x) >> whole(y); });
}

void add_transcendental(Rows& rows) {
  const Input positive = floats(kMatrixShape, 0.125, 4), fraction = floats(kMatrixShape, -0.9, 0.9);
  unary(rows, "sqrt", sqrt, std::sqrt, positive);
  unary(rows, "rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, positive);
  unary(rows, "exp", exp, std::exp);
  unary(rows, "exp2", exp2, std::exp2);
  unary(rows, "expm1", expm1, std::expm1);
  unary(rows, "log", log, std::log, positive);
  unary(rows, "log2", log2, std::log2, positive);
  unary(rows, "log10", log10, std::log10, positive);
  unary(rows, "log1p", log1p, std::log1p, fraction);
  unary(rows, "sin", sin, std::sin);
  unary(rows, "cos", cos, std::cos);
  unary(rows, "tan", tan, std::tan, fraction);
  unary(rows, "asin", arcsin, std::asin, fraction);
  unary(rows, "acos", arccos, std::acos, fraction);
  unary(rows, "atan", arctan, std::atan);
  unary(rows, "sinh", sinh, std::sinh);
  unary(rows, "cosh", cosh, std::cosh);
  unary(rows, "tanh", tanh, std::tanh);
  unary(rows, "asinh", arcsinh, std::asinh);
  unary(rows, "acosh", arccosh, std::acosh, floats(kMatrixShape, 1.125, 4));
  unary(rows, "atanh", arctanh, std::atanh, fraction);
  unary(rows, "erf", erf, std::erf);
  unary(rows, "erfc", erfc, std::erfc);
  unary(rows, "erfinv", erfinv, inverse_erf, fraction);
  binary(rows, "atan2", arctan2, std::atan2);
  binary(rows, "hypot", hypot, std::hypot);
  binary(rows, "logaddexp", logaddexp,
         [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); });
}

void add_activations(Rows& rows) {
  const Input wide = floats(kMatrixShape, -8, 8, 1.0 / 32);
  unary(rows, "relu", relu, [](double x) { return std::max(x, 0.0); });
  unary(rows, "relu6", relu6, [](double x) { return std::clamp(x, 0.0, 6.0); }, wide);
  unary(
      rows, "leaky_relu", [](T x) { return leaky_relu(x, 0.3); },
      [](double x) { return x > 0 ? x : 0.3 * x; });
  unary(
      rows, "threshold", [](T x) { return threshold(x, 1, -7); },
      [](double x) { return x > 1 ? x : -7; });
  unary(rows, "elu", plain_elu, [](double x) { return x > 0 ? x : std::expm1(x); });
  unary(
      rows, "elu/alpha", [](T x) { return elu(x, 0.7); },
      [](double x) { return x > 0 ? x : 0.7 * std::expm1(x); });
  unary(
      rows, "celu", [](T x) { return celu(x, 0.7); },
      [](double x) { return x > 0 ? x : 0.7 * std::expm1(x / 0.7); });
  unary(rows, "selu", selu, [](double x) {
    return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * std::expm1(x));
  });
  unary(rows, "gelu", plain_gelu, [](double x) { return x * normal_cdf(x); });
  unary(
      rows, "gelu/tanh", [](T x) { return gelu(x, true); },
      [](double x) {
        return x / 2 *
               (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
      });
  unary(rows, "silu", silu, [](double x) { return x * logistic(x); }, wide);
  unary(rows, "elu_slope", slope_of<plain_elu>, [](double x) { return x > 0 ? 1 : std::exp(x); });
  unary(rows, "gelu_slope", slope_of<plain_gelu>, [](double x) {
    return normal_cdf(x) + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
  });
  unary(rows, "silu_slope", slope_of<silu>,
        [](double x) { return logistic(x) * (1 + x * logistic(-x)); });
  unary(rows, "hard_silu", hard_silu, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; });
  unary(rows, "mish", mish, [](double x) { return x * std::tanh(soft_plus(x)); });
  unary(rows, "sigmoid", sigmoid, logistic, wide);
  unary(rows, "log_sigmoid", log_sigmoid, [](double x) { return std::log(logistic(x)); }, wide);
  unary(rows, "hard_sigmoid", hard_sigmoid,
        [](double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; });
  unary(rows, "sparse_sigmoid", sparse_sigmoid,
        [](double x) { return std::clamp((x + 1) / 2, 0.0, 1.0); });
  unary(rows, "hard_tanh", hard_tanh, [](double x) { return std::clamp(x, -1.0, 1.0); });
  unary(rows, "softsign", softsign, [](double x) { return x / (1 + std::fabs(x)); });
  unary(rows, "softplus", softplus, soft_plus, wide);
  unary(
      rows, "squareplus", [](T x) { return squareplus(x, 3); },
      [](double x) { return (x + std::sqrt(x * x + 3)) / 2; });
  unary(rows, "sparse_plus", sparse_plus, [](double x) {
    return x <= -1 ? 0 : x >= 1 ? x : (x + 1) * (x + 1) / 4;
  });
  unary(
      rows, "hard_shrink", [](T x) { return hard_shrink(x, 1); },
      [](double x) { return std::fabs(x) > 1 ? x : 0; });
  unary(
      rows, "soft_shrink", [](T x) { return soft_shrink(x, 1); },
      [](double x) { return x > 1    ? x - 1
                            : x < -1 ? x + 1
                                     : 0; });
  unary(rows, "tanh_shrink", tanh_shrink, [](double x) { return x - std::tanh(x); });

  const Input targets = floats(kMatrixShape, 0, 1, 1.0 / 32);
  binary(
      rows, "sigmoid_crossentropy", [](T x, T t) { return binary_crossentropy(t, x, true); },
      [](double x, double t) { return soft_plus(x) - x * t; }, wide, targets);
  binary(
      rows, "binary_crossentropy", [](T p, T t) { return binary_crossentropy(t, p); },
      [](double p, double t) { return -t * std::log(p) - (1 - t) * std::log(1 - p); },
      floats(kMatrixShape, 0.1, 0.9), targets);
}

template <int kSign>
Tensor branch(const Tensor& x) {
  return cond(
      max(x) * kSign > 0, [&] { return Tensors{sin(x)}; }, [&] { return Tensors{exp(x)}; })[0];
}

Tensor double_thrice(const Tensor& x) {
  return while_loop([](const Tensors& state) { return state[0] < 3; },
                    [](const Tensors& state) { return Tensors{state[0] + 1, state[1] * 2}; },
                    {zeros({}, DType::kInt32), x})[1];
}

void add_structural(Rows& rows) {
  unary(rows, "parameter", [](T x) { return x; }, [](double x) { return x; });
  unary(rows, "constant", [](T x) { return x * 0.3; }, [](double x) { return x * 0.3; });
  unary(rows, "watch", slope_of<sin>, std::cos);
  unary(rows, "cond/taken", branch<1>, std::sin);
  unary(rows, "cond/not_taken", branch<-1>, std::exp);
  unary(rows, "while", double_thrice, [](double x) { return 8 * x; }).order = 0;
}

}  // namespace

void add_elementwise_rows(Rows& rows) {
  add_arithmetic(rows);
  add_logic(rows);
  add_transcendental(rows);
  add_activations(rows);
  add_structural(rows);
}

}  // namespace demitasse::op_tests

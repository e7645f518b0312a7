// Elementwise ops and reductions. All widen to the compute type, and round once.
#include <cmath>

#include "backends/pjrt/lowering.h"
#include "ops/support.h"

namespace demitasse::pjrt {
namespace {

/// Its operands have their compute type and the shape of the result.
using Formula = std::function<Value(Lowering& b, const Values& x)>;

void define(std::string_view op, const Formula& formula) {
  const LoweringRule rule(op, [formula](Lowering& b, const Site& site) {
    const TensorType& result = site.results[0];
    Values operands;
    for (const Value& x : site.operands) {
      operands.push_back(b.broadcast(b.convert(x, compute_type(x.dtype())), result.shape));
    }
    return Values{b.convert(formula(b, operands), result.dtype)};
  });
}

Value differ_in_sign(Lowering& b, const Value& x, const Value& y) {
  return b.map("xor", {b.compare(x, "LT", 0), b.compare(y, "LT", 0)});
}

Value zero_where(Lowering& b, const Value& condition, const Value& x) {
  return b.select(condition, b.full(0, x.type), x);
}

Value python_remainder(Lowering& b, const Values& x) {
  Value rest = b.map("remainder", x);
  if (!is_float(rest.dtype())) rest = zero_where(b, b.compare(x[1], "EQ", 0), rest);
  const Value wraps = b.map("and", {b.compare(rest, "NE", 0), differ_in_sign(b, rest, x[1])});
  return b.select(wraps, b.map("add", {rest, x[1]}), rest);
}

Value python_floor_divide(Lowering& b, const Values& x) {
  const Value quotient = b.map("divide", x);
  if (!is_float(quotient.dtype())) {
    const Value inexact = b.compare(b.map("remainder", x), "NE", 0);
    const Value lower =
        b.convert(b.map("and", {inexact, differ_in_sign(b, x[0], x[1])}), quotient.dtype());
    return zero_where(b, b.compare(x[1], "EQ", 0), b.map("subtract", {quotient, lower}));
  }
  // Rounding the quotient first could reach the next whole number.
  const Value exact = b.map("divide", {b.map("subtract", {x[0], python_remainder(b, x)}), x[1]});
  const TensorType flags = {DType::kBool, quotient.shape()};
  const Value regular =
      b.map("and", {b.apply("is_finite", {exact}, flags), b.apply("is_finite", {x[1]}, flags)});
  return b.select(regular, b.map("round_nearest_afz", {exact}), b.map("floor", {quotient}));
}

/// XLA's own looks only at the lowest bits of an integer exponent.
Value raised(Lowering& b, const Values& x) {
  if (is_float(x[0].dtype())) return b.map("power", x);
  const Value one = b.full(1, x[0].type);
  Value result = one, square = x[0], bits = x[1];
  for (size_t bit = 0; bit < 8 * size_of(one.dtype()); ++bit) {
    result = b.select(b.compare(b.map("and", {bits, one}), "NE", 0),
                      b.map("multiply", {result, square}), result);
    square = b.map("multiply", {square, square});
    bits = b.map("shift_right_logical", {bits, one});
  }
  if (is_unsigned(one.dtype())) return result;
  const Value shrinks =
      b.map("and", {b.compare(x[1], "LT", 0), b.compare(b.map("abs", {x[0]}), "NE", one)});
  return zero_where(b, shrinks, result);
}

/// The twin of `kernels::keyed_hash`, so that a seed gives the same draws on every device.
Value keyed_hash(Lowering& b, const Values& x) {
  const TensorType words = {DType::kUInt32, x[0].shape()};
  const auto word = [&](size_t operand) { return b.convert(x[operand], words.dtype); };
  const auto mix = [&](const Value& bits, int shift) {
    return b.map("xor", {bits, b.map("shift_right_logical", {bits, b.full(shift, words)})});
  };
  const auto times = [&](const Value& bits, uint32_t factor) {
    return b.map("multiply", {bits, b.full(factor, words)});
  };
  Value bits = times(mix(b.map("xor", {word(0), word(1)}), 16), 0x7feb352dU);
  bits = b.map("add", {mix(times(mix(bits, 15), 0x846ca68bU), 16), word(2)});
  return mix(times(mix(bits, 15), 0x2c1b3c6dU), 16);
}

bool define_elementwise() {
  using Names = std::initializer_list<std::pair<std::string_view, std::string_view>>;
  for (const auto& [ours, theirs] : Names{{"abs", "abs"},
                                          {"acos", "chlo.acos"},
                                          {"acosh", "chlo.acosh"},
                                          {"add", "add"},
                                          {"asin", "chlo.asin"},
                                          {"asinh", "chlo.asinh"},
                                          {"atan", "chlo.atan"},
                                          {"atan2", "atan2"},
                                          {"atanh", "chlo.atanh"},
                                          {"bitwise_and", "and"},
                                          {"bitwise_or", "or"},
                                          {"bitwise_xor", "xor"},
                                          {"ceil", "ceil"},
                                          {"cos", "cosine"},
                                          {"cosh", "chlo.cosh"},
                                          {"divide", "divide"},
                                          {"erf", "chlo.erf"},
                                          {"erfc", "chlo.erfc"},
                                          {"erfinv", "chlo.erf_inv"},
                                          {"exp", "exponential"},
                                          {"expm1", "exponential_minus_one"},
                                          {"floor", "floor"},
                                          {"log", "log"},
                                          {"log1p", "log_plus_one"},
                                          {"maximum", "maximum"},
                                          {"minimum", "minimum"},
                                          {"multiply", "multiply"},
                                          {"negative", "negate"},
                                          {"round", "round_nearest_even"},
                                          {"rsqrt", "rsqrt"},
                                          {"shift_left", "shift_left"},
                                          {"sigmoid", "logistic"},
                                          {"sin", "sine"},
                                          {"sinh", "chlo.sinh"},
                                          {"sqrt", "sqrt"},
                                          {"subtract", "subtract"},
                                          {"tan", "tan"},
                                          {"tanh", "tanh"}}) {
    define(ours, [op = theirs](Lowering& b, const Values& x) { return b.map(op, x); });
  }
  for (const auto& [ours, theirs] :
       Names{{"equal", "EQ"}, {"not_equal", "NE"}, {"less", "LT"}, {"less_equal", "LE"}}) {
    define(ours, [direction = theirs](Lowering& b, const Values& x) {
      return b.compare(x[0], direction, x[1]);
    });
  }
  define("select", [](Lowering& b, const Values& x) { return b.select(x[0], x[1], x[2]); });
  define("is_finite", [](Lowering& b, const Values& x) {
    return b.apply("is_finite", x, {DType::kBool, x[0].shape()});
  });
  define("sign", [](Lowering& b, const Values& x) {
    return is_unsigned(x[0].dtype()) ? b.compare(x[0], "NE", 0) : b.map("sign", x);
  });
  define("trunc", [](Lowering& b, const Values& x) {
    return b.select(b.compare(x[0], "LT", 0), b.map("ceil", x), b.map("floor", x));
  });
  define("shift_right", [](Lowering& b, const Values& x) {
    return b.map(is_unsigned(x[0].dtype()) ? "shift_right_logical" : "shift_right_arithmetic", x);
  });
  define("remainder", python_remainder);
  define("floor_divide", python_floor_divide);
  define("power", raised);
  define("random_bits", keyed_hash);
  return true;
}

[[maybe_unused]] const bool kDefined = define_elementwise();

/// The nearest `dtype`, held in a wider type. XLA drops a conversion that another undoes, but not
/// this.
Value rounded(Lowering& b, const Value& x, DType dtype) {
  const bool is_float16 = dtype == DType::kFloat16;
  const int mantissa = is_float16 ? 10 : dtype == DType::kBFloat16 ? 7 : 23;
  Value normal = b.apply("reduce_precision", {x}, x.type,
                         concat("exponent_bits = ", is_float16 ? 5 : 8,
                                " : i32, mantissa_bits = ", mantissa, " : i32"));
  if (!is_float16) return normal;
  // That op knows no subnormals, which are the multiples of 2^-24.
  const Value steps = b.map("round_nearest_even", {b.map("multiply", {x, b.full(0x1p24, x.type)})});
  return b.select(b.compare(b.map("abs", {x}), "LT", 0x1p-14),
                  b.map("multiply", {steps, b.full(0x1p-24, x.type)}), normal);
}

const LoweringRule kCast("cast", [](Lowering& b, const Site& site) {
  const DType dtype = site.results[0].dtype;
  Value x = b.convert(site.operands[0], compute_type(site.operands[0].dtype()));
  if (site.attributes.flag("rounds") && is_float(dtype) && size_of(dtype) < 8) {
    x = rounded(b, is_float(x.dtype()) ? x : b.convert(x, DType::kFloat32), dtype);
  }
  return Values{b.convert(x, dtype)};
});

LoweringRule::Function reduction(std::string_view op, double identity, bool squares = false) {
  return [=](Lowering& b, const Site& site) {
    Value x = b.convert(site.operands[0], site.results[0].dtype);
    if (squares) x = b.map("multiply", {x, x});
    const bool from_false = x.dtype() == DType::kBool && identity < 0;
    return Values{b.reduce(op, x, from_false ? 0 : identity, site.attributes.integers("axes"))};
  };
}

const LoweringRule kSum("reduce_sum", reduction("add", 0));
const LoweringRule kSumOfSquares("reduce_sum_of_squares", reduction("add", 0, true));
const LoweringRule kProduct("reduce_product", reduction("multiply", 1));
const LoweringRule kMax("reduce_max", reduction("maximum", -HUGE_VAL));
const LoweringRule kMin("reduce_min", reduction("minimum", HUGE_VAL));

/// In two passes: the decomposition's one pass needs float64, which most accelerators are slow at.
const LoweringRule kMoments("moments", [](Lowering& b, const Site& site) {
  const Axes& axes = site.attributes.integers("axes");
  const Value x = b.convert(site.operands[0], site.results[0].dtype);
  const Value count =
      b.full(static_cast<double>(ops::count_along(x.shape(), axes)), site.results[0]);
  const auto mean_of = [&](const Value& terms) {
    return b.map("divide", {b.reduce("add", terms, 0, axes), count});
  };
  const Value mean = mean_of(x);
  const Value deviation = b.map("subtract", {x, b.broadcast(mean, x.shape())});
  return Values{mean, mean_of(b.map("multiply", {deviation, deviation}))};
});

}  // namespace
}  // namespace demitasse::pjrt

// A scalar version of every instruction, and the choice between it and the vectorised one.
#include "backends/cpu/kernels/loops/instructions.h"

#include <cmath>

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/loops/scalar_math.h"
#include "base/element.h"

namespace demitasse::kernels {
namespace {

using scalar::wrapping;

template <typename T>
T lane_at(const Source& source, int64_t index) {
  return static_cast<const T*>(source.data)[source.uniform ? 0 : index];
}

template <typename Result, typename... Arguments, typename Function, size_t... Positions>
void map_lanes(const Operands& operands, Function function, std::index_sequence<Positions...>) {
  auto* result = static_cast<Result*>(operands.result);
  for (int64_t i = 0; i < operands.count; ++i) {
    result[i] =
        static_cast<Result>(function(lane_at<Arguments>(operands.sources[Positions], i)...));
  }
}

/// The instruction that applies a stateless lambda to each lane.
template <typename Result, typename... Arguments, typename Function>
Instruction lanewise(Function /*function*/) {
  return [](const Operands& operands) {
    map_lanes<Result, Arguments...>(operands, Function{}, std::index_sequence_for<Arguments...>{});
  };
}

template <typename Visitor>
auto visit_lane(Lane lane, Visitor visitor) {
  if (lane == Lane::kFloat) return visitor(float{});
  if (lane == Lane::kInt) return visitor(int32_t{});
  if (lane == Lane::kDouble) return visitor(double{});
  return lane == Lane::kLong ? visitor(int64_t{}) : visitor(uint64_t{});
}

/// The C++ twin of `lane_of`.
template <typename T>
using LaneType = std::conditional_t<
    kIsHalf<T>, float,
    std::conditional_t<(sizeof(T) < 4), int32_t,
                       std::conditional_t<std::is_same_v<T, uint32_t>, int64_t, T>>>;

template <typename T>
Instruction float_instruction(std::string_view name) {
  const auto unary = [](auto function) { return lanewise<T, T>(function); };
  if (name == "exp") return unary([](T x) { return std::exp(x); });
  if (name == "expm1") return unary([](T x) { return std::expm1(x); });
  if (name == "log") return unary([](T x) { return std::log(x); });
  if (name == "log1p") return unary([](T x) { return std::log1p(x); });
  if (name == "sqrt") return unary([](T x) { return std::sqrt(x); });
  if (name == "rsqrt") return unary([](T x) { return 1 / std::sqrt(x); });
  if (name == "sin") return unary([](T x) { return std::sin(x); });
  if (name == "cos") return unary([](T x) { return std::cos(x); });
  if (name == "tan") return unary([](T x) { return std::tan(x); });
  if (name == "asin") return unary([](T x) { return std::asin(x); });
  if (name == "acos") return unary([](T x) { return std::acos(x); });
  if (name == "atan") return unary([](T x) { return std::atan(x); });
  if (name == "sinh") return unary([](T x) { return std::sinh(x); });
  if (name == "cosh") return unary([](T x) { return std::cosh(x); });
  if (name == "tanh") return unary([](T x) { return std::tanh(x); });
  if (name == "asinh") return unary([](T x) { return std::asinh(x); });
  if (name == "acosh") return unary([](T x) { return std::acosh(x); });
  if (name == "atanh") return unary([](T x) { return std::atanh(x); });
  if (name == "erf") return unary([](T x) { return std::erf(x); });
  if (name == "erfc") return unary([](T x) { return std::erfc(x); });
  if (name == "erfinv") return unary([](T x) { return scalar::erfinv(x); });
  if (name == "floor") return unary([](T x) { return std::floor(x); });
  if (name == "ceil") return unary([](T x) { return std::ceil(x); });
  if (name == "round") return unary([](T x) { return std::nearbyint(x); });
  if (name == "trunc") return unary([](T x) { return std::trunc(x); });
  if (name == "abs") return unary([](T x) { return std::fabs(x); });
  if (name == "sigmoid") return unary([](T x) { return scalar::sigmoid(x); });
  if (name == "silu") return unary([](T x) { return x * scalar::sigmoid(x); });
  if (name == "gelu") return unary([](T x) { return x * scalar::normal_cdf(x); });
  if (name == "elu") return unary([](T x) { return x > 0 ? x : std::expm1(x); });
  if (name == "elu_slope") return unary([](T x) { return x > 0 ? 1 : std::exp(x); });
  if (name == "silu_slope") {
    return unary([](T x) { return scalar::sigmoid(x) * (1 + x * scalar::sigmoid(-x)); });
  }
  if (name == "gelu_slope") {
    return unary([](T x) { return scalar::normal_cdf(x) + x * scalar::normal_density(x); });
  }
  if (name == "is_finite") return lanewise<int32_t, T>([](T x) { return std::isfinite(x); });
  if (name == "divide") return lanewise<T, T, T>([](T a, T b) { return a / b; });
  if (name == "atan2") return lanewise<T, T, T>([](T a, T b) { return std::atan2(a, b); });
  return nullptr;
}

template <typename T>
Instruction integer_instruction(std::string_view name) {
  const auto binary = [](auto function) { return lanewise<T, T, T>(function); };
  if (name == "bitwise_and") return binary([](T a, T b) { return a & b; });
  if (name == "bitwise_or") return binary([](T a, T b) { return a | b; });
  if (name == "bitwise_xor") return binary([](T a, T b) { return a ^ b; });
  if (name == "shift_left") return binary([](T a, T b) { return scalar::shift_left(a, b); });
  if (name == "shift_right") return binary([](T a, T b) { return scalar::shift_right(a, b); });
  if (name != "abs") return nullptr;
  return lanewise<T, T>([](T x) { return scalar::is_negative(x) ? scalar::negative(x) : x; });
}

template <typename T>
Instruction scalar_instruction(std::string_view name) {
  const auto binary = [](auto function) { return lanewise<T, T, T>(function); };
  const auto test = [](auto function) { return lanewise<int32_t, T, T>(function); };
  if (name == "add") return binary([](T a, T b) { return wrapping(a) + wrapping(b); });
  if (name == "subtract") return binary([](T a, T b) { return wrapping(a) - wrapping(b); });
  if (name == "multiply") return binary([](T a, T b) { return wrapping(a) * wrapping(b); });
  if (name == "power") return binary([](T a, T b) { return scalar::power(a, b); });
  if (name == "floor_divide") return binary([](T a, T b) { return scalar::floor_divide(a, b); });
  if (name == "remainder") return binary([](T a, T b) { return scalar::remainder(a, b); });
  if (name == "maximum") return binary([](T a, T b) { return scalar::maximum(a, b); });
  if (name == "minimum") return binary([](T a, T b) { return scalar::minimum(a, b); });
  if (name == "equal") return test([](T a, T b) { return a == b; });
  if (name == "not_equal") return test([](T a, T b) { return a != b; });
  if (name == "less") return test([](T a, T b) { return a < b; });
  if (name == "less_equal") return test([](T a, T b) { return a <= b; });
  if (name == "negative") return lanewise<T, T>([](T x) { return scalar::negative(x); });
  if (name == "sign") {
    return lanewise<T, T>([](T x) { return x > 0 ? 1 : scalar::is_negative(x) ? T(-1) : x; });
  }
  if (name == "select") {
    return lanewise<T, int32_t, T, T>([](int32_t chosen, T a, T b) { return chosen ? a : b; });
  }
  if constexpr (std::is_floating_point_v<T>) {
    return float_instruction<T>(name);
  } else {
    return integer_instruction<T>(name);
  }
}

template <typename To, typename From>
void transfer(void* to, const void* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(to)[i] = convert<To>(static_cast<const From*>(from)[i]);
  }
}

template <typename T, typename Total, typename Combine>
ReduceFunction get_reduce_function(Combine /*combine*/) {
  return [](const FoldOperands& operands) {
    const auto* first = static_cast<const T*>(operands.first);
    const auto* second = static_cast<const T*>(operands.second);
    for (int64_t row = 0; row < operands.rows; ++row) {
      Total* total = static_cast<Total*>(operands.totals) + row * operands.row_stride;
      for (int64_t column = 0; column < operands.columns; ++column) {
        Total& target = total[column * operands.column_stride];
        target = static_cast<Total>(Combine{}(target, *first++, *second++));
      }
    }
  };
}

template <typename T>
ReduceFunction get_scalar_reduce_function(Fold fold) {
  using W = std::conditional_t<std::is_floating_point_v<T>, double,
                               std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;
  switch (fold) {
    case Fold::kSum:
    case Fold::kPreciseSum:
      return get_reduce_function<T, W>(
          [](W total, W a, W) { return wrapping(total) + wrapping(a); });
    case Fold::kDot:
    case Fold::kPreciseDot:
      return get_reduce_function<T, W>(
          [](W total, W a, W b) { return wrapping(total) + wrapping(a) * wrapping(b); });
    case Fold::kProduct:
      return get_reduce_function<T, W>(
          [](W total, W a, W) { return wrapping(total) * wrapping(a); });
    case Fold::kMax:
      return get_reduce_function<T, W>([](W total, W a, W) { return scalar::maximum(total, a); });
    default:
      return get_reduce_function<T, W>([](W total, W a, W) { return scalar::minimum(total, a); });
  }
}

}  // namespace

Lane lane_of(DType dtype) {
  if (dtype == DType::kFloat64) return Lane::kDouble;
  if (is_float(dtype)) return Lane::kFloat;
  if (dtype == DType::kUInt64) return Lane::kUnsignedLong;
  return dtype == DType::kInt64 || dtype == DType::kUInt32 ? Lane::kLong : Lane::kInt;
}

Instruction find_instruction(Isa isa, std::string_view name, Lane lane) {
  const auto& vectors = dispatch<VectorInstructions>(isa);
  if (const Instruction found = vectors.instruction(name.data(), name.size(), lane)) return found;
  return visit_lane(lane, [&]<typename T>(T) { return scalar_instruction<T>(name); });
}

Instruction find_conversion(Isa isa, Lane from, DType to) {
  if (const Instruction found = dispatch<VectorInstructions>(isa).conversion(from, to))
    return found;
  return visit_lane(from, [&]<typename From>(From) {
    return visit_dtype(to, []<typename To>(To) {
      return lanewise<LaneType<To>, From>(
          [](From x) { return convert<LaneType<To>>(convert<To>(x)); });
    });
  });
}

Transfer find_load(Isa isa, DType dtype) {
  if (const Transfer found = dispatch<VectorInstructions>(isa).load(dtype)) return found;
  return visit_dtype(dtype, []<typename T>(T) -> Transfer { return transfer<LaneType<T>, T>; });
}

Transfer find_store(Isa isa, DType dtype) {
  if (const Transfer found = dispatch<VectorInstructions>(isa).store(dtype)) return found;
  return visit_dtype(dtype, []<typename T>(T) -> Transfer { return transfer<T, LaneType<T>>; });
}

ReduceFunction find_reduce_function(Isa isa, Fold fold, Lane lane, int64_t column_stride) {
  if (const ReduceFunction found =
          dispatch<VectorInstructions>(isa).folder(fold, lane, column_stride)) {
    return found;
  }
  return visit_lane(lane, [&]<typename T>(T) { return get_scalar_reduce_function<T>(fold); });
}

}  // namespace demitasse::kernels

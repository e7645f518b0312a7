// What each instruction on 32-bit lanes computes, for the interpreter and the loop compiler alike.
#pragma once

#include <cstring>

#include "backends/cpu/kernels/loops/instructions.h"
#include "backends/cpu/kernels/loops/vector_math.h"

namespace demitasse::kernels {

/// `Vectors::entry` turns a stateless lambda into a function pointer. Null means that there is
/// none.
template <typename Vectors>
class VectorTable {
 public:
  using Entry = typename Vectors::Entry;

  static Entry instruction(const char* text, size_t length, Lane lane) {
    const Name name{text, length};
    if (size_of(lane) != 4) return nullptr;
    if (name == "select") {
      return entry<Ints, Floats, Floats>(
          [](Ints c, Floats a, Floats b) { return Math::choose(c != 0, a, b); });
    }
    return lane == Lane::kFloat ? float_instruction(name) : int_instruction(name);
  }

  static Entry conversion(Lane from, DType to) {
    if (from == Lane::kInt && to == DType::kFloat32) {
      return entry<Ints>([](Ints x) { return Math::to_floats(x); });
    }
    if (from == Lane::kInt && to == DType::kBool) {
      return entry<Ints>([](Ints x) { return Math::flag(x != 0); });
    }
    if (from != Lane::kFloat) return nullptr;
    if (to == DType::kBool) return entry<Floats>([](Floats x) { return Math::flag(x != 0); });
    if (to == DType::kInt8) return entry<Floats>([](Floats x) { return Math::to_int8(x); });
    if (to == DType::kFloat16) {
      return entry<Floats>([](Floats x) { return Math::nearest_float16(x); });
    }
    if (to != DType::kBFloat16) return nullptr;
    return entry<Floats>([](Floats x) { return Math::nearest_bfloat16(x); });
  }

 private:
  using Math = VectorMath<Vectors>;
  using Floats = typename Vectors::Floats;
  using Ints = typename Vectors::Ints;
  using UInts = typename Vectors::UInts;

  template <typename... Operands, typename Function>
  static Entry entry(Function function) {
    return Vectors::template entry<Operands...>(function);
  }

  struct Name {
    const char* text;
    size_t length;

    bool operator==(const char* other) const {
      return std::strlen(other) == length && std::memcmp(text, other, length) == 0;
    }
  };

  /// Those that differ between floats and signed integers only in the operands' type.
  template <typename V>
  static Entry ordering_instruction(Name name) {
    const auto binary = [](auto function) { return entry<V, V>(function); };
    if (name == "equal") return binary([](V a, V b) { return Math::flag(a == b); });
    if (name == "not_equal") return binary([](V a, V b) { return Math::flag(a != b); });
    if (name == "less") return binary([](V a, V b) { return Math::flag(a < b); });
    if (name == "less_equal") return binary([](V a, V b) { return Math::flag(a <= b); });
    if (name == "maximum") return binary([](V a, V b) { return Math::maximum(a, b); });
    if (name == "minimum") return binary([](V a, V b) { return Math::minimum(a, b); });
    return nullptr;
  }

  /// Those that differ between floats and unsigned integers only in the operands' type.
  template <typename V>
  static Entry ring_instruction(Name name) {
    if (name == "add") return entry<V, V>([](V a, V b) { return a + b; });
    if (name == "subtract") return entry<V, V>([](V a, V b) { return a - b; });
    if (name == "multiply") return entry<V, V>([](V a, V b) { return a * b; });
    if (name == "negative") return entry<V>([](V x) { return -x; });
    return nullptr;
  }

  static Entry float_instruction(Name name) {
    using F = Floats;
    const auto unary = [](auto function) { return entry<F>(function); };
    const auto ternary = [](auto function) { return entry<F, F, F>(function); };
    if (name == "multiply_add")
      return ternary([](F a, F b, F c) { return Math::multiply_add(a, b, c); });
    if (name == "divide") return entry<F, F>([](F a, F b) { return a / b; });
    if (name == "abs") return unary([](F x) { return Math::abs(x); });
    if (name == "round") return unary([](F x) { return Math::round(x); });
    if (name == "flush") return unary([](F x) { return Math::flush(x); });
    if (name == "is_finite")
      return unary([](F x) { return Math::flag(Math::abs(x) < Math::kInfinity); });
    if (name == "sqrt") return unary([](F x) { return Math::square_root(x); });
    if (name == "rsqrt") return unary([](F x) { return 1 / Math::square_root(x); });
    if (name == "exp") return unary([](F x) { return Math::exp(x); });
    if (name == "expm1") return unary([](F x) { return Math::expm1(x); });
    if (name == "log") return unary([](F x) { return Math::log(x); });
    if (name == "log1p") return unary([](F x) { return Math::log1p(x); });
    if (name == "tanh") return unary([](F x) { return Math::tanh(x); });
    if (name == "erf") return unary([](F x) { return Math::erf(x); });
    if (name == "erfinv") return unary([](F x) { return Math::erfinv(x); });
    if (name == "sigmoid") return unary([](F x) { return Math::sigmoid(x); });
    if (name == "silu") return unary([](F x) { return Math::silu(x); });
    if (name == "silu_slope") return unary([](F x) { return Math::silu_slope(x); });
    if (name == "gelu") return unary([](F x) { return Math::gelu(x); });
    if (name == "gelu_slope") return unary([](F x) { return Math::gelu_slope(x); });
    if (name == "elu") return unary([](F x) { return Math::elu(x); });
    if (name == "elu_slope") return unary([](F x) { return Math::elu_slope(x); });
    if (name == "sign") {
      return unary([](F x) {
        return Math::choose(x > 0, Math::splat(1), Math::choose(x < 0, Math::splat(-1), x));
      });
    }
    const Entry found = ring_instruction<F>(name);
    return found != nullptr ? found : ordering_instruction<F>(name);
  }

  static Entry int_instruction(Name name) {
    using U = UInts;
    const auto binary = [](auto function) { return entry<U, U>(function); };
    if (name == "bitwise_and") return binary([](U a, U b) { return a & b; });
    if (name == "bitwise_or") return binary([](U a, U b) { return a | b; });
    if (name == "bitwise_xor") return binary([](U a, U b) { return a ^ b; });
    if (name == "shift_left") return binary([](U a, U b) { return Math::shift_left(a, b); });
    if (name == "shift_right") {
      return binary([](U a, U b) { return Math::shift_right(Ints(a), b); });
    }
    if (name == "random_bits") {
      return entry<U, U, U>([](U at, U key0, U key1) { return keyed_hash(at, key0, key1); });
    }
    const Entry found = ring_instruction<U>(name);
    return found != nullptr ? found : ordering_instruction<Ints>(name);
  }
};

}  // namespace demitasse::kernels

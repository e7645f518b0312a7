// Stand-ins for vectors. Arithmetic on them adds operations to a block.
#pragma once

#include <bit>
#include <type_traits>
#include <utility>

#include "backends/cpu/codegen/block.h"
#include "platform/isa.h"

namespace demitasse::kernels::jit {

/// Two units with a latency of four cycles need this many independent chains.
inline constexpr int kMaxCopies = 8;

constexpr int lanes_of(Isa isa) { return isa.has(Isa::kAvx512) ? 16 : isa.has(Isa::kAvx2) ? 8 : 4; }

/// The block that symbols add to, for as long as this lives.
class Recording {
 public:
  Recording(Isa isa, int copies) : isa(isa), copies(copies) { current_ = this; }
  ~Recording() { current_ = nullptr; }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  static Recording& current() { return *current_; }

  const Isa isa;
  const int copies;
  Block block;

 private:
  static inline thread_local Recording* current_ = nullptr;
};

/// One value in each copy of an unrolled loop, so that the copies' operations are interleaved.
struct Symbol {
  Symbol() { copies.fill(-1); }

  std::array<int, kMaxCopies> copies;
};

Symbol record(Code code, std::initializer_list<Symbol> operands, uint32_t immediate = 0,
              int detail = 0);
/// Whether the lower half of each lane is sure to be zero.
bool fits_bfloat16(const Symbol& x);

struct Condition {
  Comparison comparison;
  Symbol a;
  Symbol b;
  bool negated = false;
};

/// Behaves as a vector of the compiler's does, and converts to the others by keeping its bits.
template <typename Element>
struct Symbols : Symbol {
  static constexpr bool kFloats = std::is_floating_point_v<Element>;

  explicit Symbols(const Symbol& bits) : Symbol(bits) {}
  Symbols(Element value) : Symbol(record(Code::kConstant, {}, std::bit_cast<uint32_t>(value))) {}

  friend Symbols operator+(Symbols a, Symbols b) {
    return of(kFloats ? Code::kAdd : Code::kAddInts, a, b);
  }
  friend Symbols operator-(Symbols a, Symbols b) {
    return of(kFloats ? Code::kSubtract : Code::kSubtractInts, a, b);
  }
  friend Symbols operator*(Symbols a, Symbols b) {
    return of(kFloats ? Code::kMultiply : Code::kMultiplyInts, a, b);
  }
  friend Symbols operator/(Symbols a, Symbols b)
    requires kFloats
  {
    return of(Code::kDivide, a, b);
  }
  friend Symbols operator&(Symbols a, Symbols b) { return of(Code::kAnd, a, b); }
  friend Symbols operator|(Symbols a, Symbols b) { return of(Code::kOr, a, b); }
  friend Symbols operator^(Symbols a, Symbols b) { return of(Code::kXor, a, b); }
  Symbols& operator^=(Symbols other) { return *this = *this ^ other; }
  Symbols operator-() const { return kFloats ? *this ^ -Element{} : Element{} - *this; }
  Symbols operator<<(int count) const { return Symbols(record(Code::kShiftLeft, {*this}, count)); }
  Symbols operator>>(int count) const {
    const Code code = std::is_signed_v<Element> ? Code::kShiftRightSigned : Code::kShiftRight;
    return Symbols(record(code, {*this}, count));
  }

  friend Condition operator==(Symbols a, Symbols b) {
    return {kFloats ? kEqual : kEqualInts, a, b};
  }
  friend Condition operator!=(Symbols a, Symbols b) {
    return {kFloats ? kUnequal : kEqualInts, a, b, !kFloats};
  }
  friend Condition operator<(Symbols a, Symbols b)
    requires std::is_signed_v<Element>
  {
    return kFloats ? Condition{kLess, a, b} : Condition{kGreaterInts, b, a};
  }
  friend Condition operator<=(Symbols a, Symbols b)
    requires std::is_signed_v<Element>
  {
    return {kFloats ? kLessOrEqual : kGreaterInts, a, b, !kFloats};
  }
  friend Condition operator>(Symbols a, Symbols b) { return b < a; }

  static Symbols of(Code code, Symbol a, Symbol b) { return Symbols(record(code, {a, b})); }
};

/// The vocabulary of `VectorMath` and `VectorTable`.
struct SymbolicVectors {
  using Floats = Symbols<float>;
  using Ints = Symbols<int32_t>;
  using UInts = Symbols<uint32_t>;
  using Entry = Symbol (*)(const std::array<Symbol, 3>& operands);

  static Floats splat(float value) { return value; }
  static Floats multiply_add(Floats a, Floats b, Floats c) {
    return Floats(record(Code::kMultiplyAdd, {a, b, c}));
  }
  static bool keeps_every_nan();
  static Floats larger(Floats a, Floats b);
  static Floats smaller(Floats a, Floats b);
  static Floats square_root(Floats x) { return Floats(record(Code::kSquareRoot, {x})); }
  static Floats to_floats(Ints x) { return Floats(record(Code::kToFloats, {x})); }
  static Floats nearest_float16(Floats x);
  static Floats nearest_bfloat16(Floats x);
  static UInts shift_left(UInts a, UInts b);
  static Ints shift_right(Ints a, UInts b);
  static Ints flag(const Condition& condition) { return choose(condition, Ints(1), Ints(0)); }

  template <typename V>
  static V choose(const Condition& condition, V a, V b) {
    if (condition.negated) std::swap(a, b);
    return V(record(Code::kChoose, {condition.a, condition.b, a, b}, 0, condition.comparison));
  }

  template <typename... Vectors, typename Function>
  static Entry entry(Function /*function*/) {
    return [](const std::array<Symbol, 3>& operands) {
      return [&]<size_t... kPosition>(std::index_sequence<kPosition...>) -> Symbol {
        return Function{}(Vectors(operands[kPosition])...);
      }(std::index_sequence_for<Vectors...>{});
    };
  }
};

}  // namespace demitasse::kernels::jit

// The formulas of vector_math.h, on this build's vectors.
#pragma once

#include "backends/cpu/kernels/isa/vector_primitives.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

/// The vocabulary of `VectorMath`.
struct RealVectors {
  using Floats = kernels::Floats;
  using Ints = kernels::Ints;
  using UInts = kernels::UInts;

  static Floats splat(float value) { return kernels::splat(value); }
  static Floats multiply_add(Floats a, Floats b, Floats c) {
    return kernels::multiply_add(a, b, c);
  }
  static constexpr bool keeps_every_nan() { return kKeepsEveryNan; }
  static Floats larger(Floats a, Floats b) { return kernels::larger(a, b); }
  static Floats smaller(Floats a, Floats b) { return kernels::smaller(a, b); }
  static Floats square_root(Floats x) { return kernels::square_root(x); }
  static Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
  static Floats nearest_float16(Floats x) { return widen_float16(narrow_float16(x)); }
  static Floats nearest_bfloat16(Floats x) { return widen_bfloat16(narrow_bfloat16(x)); }
  static UInts shift_left(UInts a, UInts b) { return b < 32 ? a << (b & 31) : UInts{}; }
  static Ints shift_right(Ints a, UInts b) { return a >> Ints(b < 32 ? b : UInts{} + 31); }
  static Ints flag(Ints condition) { return condition & 1; }

  template <typename V>
  static V choose(Ints condition, V a, V b) {
    return condition ? a : b;
  }
};

}  // namespace
}  // namespace demitasse::kernels

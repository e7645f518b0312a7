// Loops over registers, and choosing a template by float type.
#pragma once

#include "backends/cpu/kernels/isa/simd.h"

/// An array of vectors stays in registers only if every loop over it is unrolled.
#define DEMITASSE_UNROLL _Pragma("GCC unroll 32")

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

/// Calls `visitor(T{})` with the C++ type of a float `dtype`.
template <typename Visitor>
DEMITASSE_INLINE decltype(auto) visit_float_type(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kFloat16) return visitor(Float16{});
  if (dtype == DType::kBFloat16) return visitor(BFloat16{});
  if (dtype == DType::kFloat32) return visitor(float{});
  return visitor(double{});
}

template <typename T>
DEMITASSE_INLINE const T* elements(const std::byte* data) {
  return reinterpret_cast<const T*>(data);
}

template <typename T>
DEMITASSE_INLINE T* elements(std::byte* data) {
  return reinterpret_cast<T*>(data);
}

/// Stores one vector, or its first `count` lanes if that is fewer. `count` is positive.
template <typename T, typename Vector>
DEMITASSE_INLINE void store_up_to(T* to, Vector value, int64_t count) {
  if (count >= kLanesOf<T>) [[likely]] {
    store(to, value);
  } else {
    store_first(to, value, count);
  }
}

/// Hides where a pointer or index came from. Otherwise the compiler rewrites the addresses of an
/// inner loop in terms of one another, which saves registers but adds instructions.
template <typename T>
DEMITASSE_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

/// Keeps the compiler from loading a vector again for each instruction that uses it.
template <typename Vector>
DEMITASSE_INLINE Vector in_register(Vector value) {
#if defined(__AVX2__) && !defined(DEMITASSE_EMULATED_ISA)
  asm("" : "+v"(value));
#elif defined(DEMITASSE_NEON)
  asm("" : "+w"(value));
#endif
  return value;
}

/// The address may lie outside any array, so it is no pointer. Level 1 is the nearest cache.
template <int kLevel>
DEMITASSE_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(std::bit_cast<const void*>(address), 0, 4 - kLevel);
}

DEMITASSE_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
DEMITASSE_INLINE int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

}  // namespace
}  // namespace demitasse::kernels

// Single instructions that the vector extensions cannot spell.
#pragma once

#include "backends/cpu/kernels/isa/simd.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

// Templates, so that only the branch for this build's width is compiled.

template <typename V>
DEMITASSE_INLINE V larger_or_second(V a, V b) {
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return _mm256_max_ps(a, b);
#endif
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return _mm512_max_ps(a, b);
#endif
  return a > b ? a : b;
}

template <typename V>
DEMITASSE_INLINE V smaller_or_second(V a, V b) {
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return _mm256_min_ps(a, b);
#endif
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return _mm512_min_ps(a, b);
#endif
  return a < b ? a : b;
}

/// `larger` and `smaller` give a NaN if their second operand is one. This says whether they do so
/// for the first as well; then they also take -0 to be below 0.
inline constexpr bool kKeepsEveryNan = kIsa.has(Isa::kNeon);

DEMITASSE_INLINE Floats larger(Floats a, Floats b) {
#ifdef DEMITASSE_NEON
  return vmaxq_f32(a, b);
#else
  return larger_or_second(a, b);
#endif
}

DEMITASSE_INLINE Floats smaller(Floats a, Floats b) {
#ifdef DEMITASSE_NEON
  return vminq_f32(a, b);
#else
  return smaller_or_second(a, b);
#endif
}

template <typename V>
DEMITASSE_INLINE V square_root(V x) {
#ifdef DEMITASSE_NEON
  if constexpr (sizeof(V) == 16) return vsqrtq_f32(x);
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return _mm256_sqrt_ps(x);
#endif
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return _mm512_sqrt_ps(x);
#endif
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

template <typename V = Doubles>
DEMITASSE_INLINE V load_as_doubles(const float* from) {
#ifdef DEMITASSE_NEON
  if constexpr (sizeof(V) == 16) return vcvt_f64_f32(vld1_f32(from));
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return _mm256_cvtps_pd(_mm_loadu_ps(from));
#endif
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#endif
  V wide{};
  for (int lane = 0; lane < kLanes / 2; ++lane) wide[lane] = from[lane];
  return wide;
}

}  // namespace
}  // namespace demitasse::kernels

// Vectors of the instruction set that this file is being compiled for.
//
// Only sources in this folder may include it. They should not instantiate library templates that
// stay out of line (containers, strings): the linker could hand that build to baseline callers.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(DEMITASSE_NEON)
#include <arm_neon.h>
#endif

#include "base/element.h"
#include "platform/isa.h"

#define DEMITASSE_INLINE [[gnu::always_inline]] inline

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

#if defined(DEMITASSE_EMULATED_ISA)
inline constexpr Isa kIsa = Isa::DEMITASSE_EMULATED_ISA;
#elif defined(__AVX512BF16__)
inline constexpr Isa kIsa = Isa::kAvx512Bf16;
#elif defined(__AVX512VNNI__)
inline constexpr Isa kIsa = Isa::kAvx512Vnni;
#elif defined(__AVX512F__)
inline constexpr Isa kIsa = Isa::kAvx512;
#elif defined(__AVX2__)
inline constexpr Isa kIsa = Isa::kAvx2;
#elif defined(DEMITASSE_NEON)
inline constexpr Isa kIsa = Isa::DEMITASSE_NEON;
#else
inline constexpr Isa kIsa = Isa::kBaseline;
#endif

inline constexpr int kVectorBytes = kIsa.has(Isa::kAvx512) ? 64 : kIsa.has(Isa::kAvx2) ? 32 : 16;
inline constexpr int kLanes = kVectorBytes / 4;
#ifdef __aarch64__
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = kIsa.has(Isa::kAvx512) ? 32 : 16;
#endif

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Doubles = double __attribute__((vector_size(kVectorBytes)));
/// Also what comparing `Floats` gives: all ones or all zeros in each lane.
using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using UInts = uint32_t __attribute__((vector_size(kVectorBytes)));
/// `kLanes` 16-bit elements.
using Shorts = uint16_t __attribute__((vector_size(kVectorBytes / 2)));

/// The vector that elements of type `T` are computed in, and how many it holds.
template <typename T>
using VectorOf = std::conditional_t<std::is_same_v<T, double>, Doubles, Floats>;
template <typename T>
inline constexpr int kLanesOf = kVectorBytes / sizeof(ComputeType<T>);

template <typename Vector>
DEMITASSE_INLINE Vector load_as(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <typename Vector>
DEMITASSE_INLINE void store_as(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof(vector));
}

// Subtracting zero, unlike adding it, keeps the sign of -0.
DEMITASSE_INLINE Floats splat(float value) { return value - Floats{}; }
DEMITASSE_INLINE Doubles splat(double value) { return value - Doubles{}; }

DEMITASSE_INLINE Floats widen_bfloat16(Shorts bits) {
#if defined(__AVX512F__)
  return Floats(UInts(_mm512_cvtepu16_epi32(__m256i(bits))) << 16);
#elif defined(__AVX2__)
  return Floats(UInts(_mm256_cvtepu16_epi32(__m128i(bits))) << 16);
#elif defined(DEMITASSE_NEON)
  return Floats(vshll_n_u16(bits, 16));
#else
  return Floats(__builtin_convertvector(bits, UInts) << 16);
#endif
}

/// Drops the lower half of each float.
DEMITASSE_INLINE Shorts truncate_bfloat16(Floats value) {
  const UInts upper = UInts(value) >> 16;
#if defined(__AVX2__) && !defined(__AVX512F__)
  return Shorts(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(upper)),
                                 _mm256_extracti128_si256(__m256i(upper), 1)));
#else
  return __builtin_convertvector(upper, Shorts);
#endif
}

/// The nearest bfloat16 in the upper half of each lane, unless a NaN has bits in the lower half.
DEMITASSE_INLINE UInts rounded_upper_half(Floats value) {
  const auto bits = UInts(value);
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Adding half a place rounds, except that a tie above an even number must stay. Such a tie has
  // none of these bits.
  return bits + UInts(_mm256_sign_epi32(_mm256_set1_epi32(0x8000), __m256i(bits & 0x17fff)));
#else
  return bits + 0x7fff + ((bits >> 16) & 1);
#endif
}

/// Magnitudes under 2^-126 become zero with AVX512-BF16, and with Arm's BF16 in the flushing mode.
DEMITASSE_INLINE Shorts narrow_bfloat16(Floats value) {
#if defined(__AVX512BF16__)
  return Shorts(_mm512_cvtneps_pbh(value));
#elif defined(DEMITASSE_NEON_BF16)
  return Shorts(vcvt_bf16_f32(value));
#else
  return truncate_bfloat16(
      Floats(value == value ? rounded_upper_half(value) : UInts(value) | 0x400000));
#endif
}

DEMITASSE_INLINE Floats widen_float16(Shorts bits) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(__m256i(bits));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(__m128i(bits));
#elif defined(DEMITASSE_NEON)
  return vcvt_f32_f16(float16x4_t(bits));
#else
  const UInts wide = __builtin_convertvector(bits, UInts);
  const auto rest = Ints(wide & 0x7fff);
  const auto subnormal = Ints(__builtin_convertvector(rest, Floats) * 0x1p-24F);
  const Ints normal = rest >= 0x7c00 ? (rest << 13) | 0x7f800000 : (rest << 13) + (112 << 23);
  return Floats(UInts(rest < 0x400 ? subnormal : normal) | ((wide & 0x8000) << 16));
#endif
}

DEMITASSE_INLINE Shorts narrow_float16(Floats value) {
#if defined(__AVX512F__)
  return Shorts(_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(__AVX2__)
  return Shorts(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(DEMITASSE_NEON)
  return Shorts(vcvt_f16_f32(value));
#else
  const UInts wide = UInts(value) & 0x7fffffff;
  const auto magnitude = Floats(wide);
  UInts bits = (wide - (112U << 23) + 0xfff + ((wide >> 13) & 1)) >> 13;
  bits = magnitude < 0x1p-14F ? UInts(magnitude + 0.5F) - UInts(splat(0.5F)) : bits;
  bits = magnitude >= 65520.0F ? UInts{} + 0x7c00 : bits;
  bits = value == value ? bits : UInts{} + 0x7e00;
  return __builtin_convertvector(bits | ((UInts(value) >> 16) & 0x8000), Shorts);
#endif
}

/// One vector of elements, widened to their compute type.
DEMITASSE_INLINE Floats load(const float* from) { return load_as<Floats>(from); }
DEMITASSE_INLINE Doubles load(const double* from) { return load_as<Doubles>(from); }
DEMITASSE_INLINE Floats load(const BFloat16* from) { return widen_bfloat16(load_as<Shorts>(from)); }
DEMITASSE_INLINE Floats load(const Float16* from) { return widen_float16(load_as<Shorts>(from)); }

#ifdef DEMITASSE_NEON
template <typename Byte>
DEMITASSE_INLINE int16x8_t load_bytes_as_shorts(const Byte* from) {
  return std::is_signed_v<Byte> ? vmovl_s8(load_as<int8x8_t>(from))
                                : int16x8_t(vmovl_u8(load_as<uint8x8_t>(from)));
}
#endif

/// `kLanes` bytes, each widened to a lane.
template <typename Byte>
DEMITASSE_INLINE Ints load_bytes(const Byte* from) {
#if defined(__AVX512F__)
  const auto bytes = load_as<__m128i>(from);
  return Ints(std::is_signed_v<Byte> ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
#elif defined(__AVX2__)
  const __m128i bytes = _mm_loadu_si64(from);
  return Ints(std::is_signed_v<Byte> ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#elif defined(DEMITASSE_NEON)
  return vmovl_s16(vget_low_s16(load_bytes_as_shorts(from)));
#else
  Ints wide{};
  for (int lane = 0; lane < kLanes; ++lane) wide[lane] = int32_t{from[lane]};
  return wide;
#endif
}

/// A vector as it is stored in an array of `T`, rounded to nearest even.
template <typename T, typename Vector>
DEMITASSE_INLINE auto narrow(Vector value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return narrow_bfloat16(value);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return narrow_float16(value);
  } else {
    return value;
  }
}

template <typename T, typename Vector>
DEMITASSE_INLINE void store(T* to, Vector value) {
  store_as(to, narrow<T>(value));
}

/// Stores the first `count` lanes, where `count` is at most all of them.
template <typename T, typename Vector>
DEMITASSE_INLINE void store_first(T* to, Vector value, int64_t count) {
  const auto stored = narrow<T>(value);
#if defined(__AVX512F__)
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if constexpr (sizeof(T) == 2) {
    _mm256_mask_storeu_epi16(to, mask, __m256i(stored));
  } else if constexpr (sizeof(T) == 4) {
    _mm512_mask_storeu_epi32(to, mask, __m512i(stored));
  } else {
    _mm512_mask_storeu_epi64(to, static_cast<__mmask8>(mask), __m512i(stored));
  }
#else
  // Pieces of fixed size, because a call to memcpy would spill every vector register.
  const auto* from = reinterpret_cast<const char*>(&stored);
  auto* next = reinterpret_cast<char*>(to);
#pragma GCC unroll 8
  for (size_t piece = sizeof(stored); piece >= sizeof(T); piece /= 2) {
    if (((count * sizeof(T)) & piece) == 0) continue;
    std::memcpy(next, from, piece);
    from += piece;
    next += piece;
  }
#endif
}

/// a * b + c, with one rounding where the instruction set can.
DEMITASSE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(DEMITASSE_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

DEMITASSE_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return a * b + c; }

/// c plus, in each lane, the dot product of the two bfloat16 that the lane holds in a and in b.
DEMITASSE_INLINE Floats multiply_add_pairs(Floats a, Floats b, Floats c) {
#if defined(__AVX512BF16__)
  return _mm512_dpbf16_ps(c, __m512bh(a), __m512bh(b));
#else
  c += Floats(UInts(a) & 0xffff0000) * Floats(UInts(b) & 0xffff0000);
  return c + Floats(UInts(a) << 16) * Floats(UInts(b) << 16);
#endif
}

/// The same for two int16 in each lane of a and of b, and an int32 in c.
DEMITASSE_INLINE Ints multiply_add_pairs(Ints a, Ints b, Ints c) {
#if defined(__AVX512VNNI__)
  return Ints(_mm512_dpwssd_epi32(__m512i(c), __m512i(a), __m512i(b)));
#elif defined(__AVX512F__)
  const auto products = UInts(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  const auto products = UInts(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#else
  const auto lower = [](Ints x) { return Ints(UInts(x) << 16) >> 16; };
  const auto products = UInts((a >> 16) * (b >> 16) + lower(a) * lower(b));
#endif
#if !defined(__AVX512VNNI__)
  return Ints(UInts(c) + products);
#endif
}

/// Merges all lanes into one number.
template <int kDistance = kLanes / 2, typename Vector, typename Merge>
DEMITASSE_INLINE auto across_lanes(Vector x, Merge merge) {
  if constexpr (kDistance == 0) {
    return x[0];
  } else {
    const Vector swapped = [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(x, x, (kLane ^ kDistance)...);
    }(std::make_integer_sequence<int, kLanes>{});
    return across_lanes<kDistance / 2>(merge(x, swapped), merge);
  }
}

/// Zero in all but the first `count` lanes. `count` may be negative, or more than there are.
template <typename Vector>
DEMITASSE_INLINE Vector keep_first(Vector value, int64_t count) {
  constexpr int kWordsPerLane = sizeof(value[0]) / 4;
  constexpr auto kPositions = []<int... kWord>(std::integer_sequence<int, kWord...>) {
    return Ints{(kWord / kWordsPerLane)...};
  }(std::make_integer_sequence<int, kLanes>{});
  return Vector(Ints(value) & (kPositions < static_cast<int32_t>(count)));
}

/// The nearest values of type `T`, still widened.
template <typename T, typename Vector>
DEMITASSE_INLINE Vector round_to(Vector value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return Floats((value == value ? rounded_upper_half(value) : UInts(value) | 0x400000) &
                  0xffff0000);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return widen_float16(narrow_float16(value));
  } else {
    return value;
  }
}

/// Stores two vectors in a row that were computed from operands of type `T`. A NaN among them has
/// no payload below bfloat16's last place then, so rounding needs no test for it.
template <typename T, typename Vector>
DEMITASSE_INLINE void store_results(T* to, Vector first, Vector second) {
#if defined(__AVX512BF16__)
  if constexpr (std::is_same_v<T, BFloat16>) {
    return store_as(to, _mm512_cvtne2ps_pbh(second, first));
  }
#elif defined(DEMITASSE_NEON)
  if constexpr (std::is_same_v<T, Float16>) {
    return store_as(to, vcvt_high_f16_f32(vcvt_f16_f32(first), second));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
#ifdef DEMITASSE_NEON_BF16
    return store_as(to, vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first), second));
#else
    return store_as(to, vuzp2q_u16(uint16x8_t(rounded_upper_half(first)),
                                   uint16x8_t(rounded_upper_half(second))));
#endif
  }
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, BFloat16>) {
    const UInts low = rounded_upper_half(first) >> 16;
    const UInts high = rounded_upper_half(second) >> 16;
#if defined(__AVX512F__)
    const __m512i packed = _mm512_packus_epi32(__m512i(low), __m512i(high));
    return store_as(to, __builtin_shufflevector(packed, packed, 0, 2, 4, 6, 1, 3, 5, 7));
#else
    const __m256i packed = _mm256_packus_epi32(__m256i(low), __m256i(high));
    return store_as(to, __builtin_shufflevector(packed, packed, 0, 2, 1, 3));
#endif
  }
#endif
  store(to, first);
  store(to + kLanesOf<T>, second);
}

}  // namespace
}  // namespace demitasse::kernels

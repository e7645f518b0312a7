// Reading two vectors of weights at a time, from each form that they are stored in.
//
// A source gives them in the cheapest order and scale. `kInterleaved` says that the first vector
// has the even positions and the second the odd ones, and `kFactors` what each must be multiplied
// by.
#pragma once

#include "backends/cpu/kernels/isa/unroll.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

struct Pair {
  Floats first;
  Floats second;
};

DEMITASSE_INLINE Floats floats_of(Ints x) { return __builtin_convertvector(x, Floats); }

template <typename T>
struct Plain {
  static constexpr int kBytes = 2 * kLanes * sizeof(T);
  static constexpr bool kInterleaved = std::is_same_v<T, BFloat16>;
  static constexpr float kFactors[] = {1, 1};
  /// Whether what lies past the end of a line may be a NaN.
  static constexpr bool kIsFloat = sizeof(T) > 1;

  DEMITASSE_INLINE static Pair read(const std::byte* from) {
    const T* first = elements<T>(from);
    if constexpr (kInterleaved) {
      const auto both = load_as<UInts>(from);
      return {Floats(both << 16), Floats(both & 0xffff0000)};
    } else if constexpr (kIsFloat) {
      return {load(first), load(first + kLanes)};
    } else {
#ifdef DEMITASSE_NEON
      const int16x8_t both = load_bytes_as_shorts(first);
      return {floats_of(vmovl_s16(vget_low_s16(both))), floats_of(vmovl_high_s16(both))};
#else
      return {floats_of(load_bytes(first)), floats_of(load_bytes(first + kLanes))};
#endif
    }
  }
};

template <typename Byte>
struct Nibbles {
  using Stored = Byte;
  static constexpr int kBytes = kLanes;
  static constexpr bool kInterleaved = true;
  static constexpr float kFactors[] = {std::is_signed_v<Byte> ? 0x1p-28F : 1, 0x1p-4F};
  static constexpr bool kIsFloat = false;

  DEMITASSE_INLINE static Pair read(const std::byte* from) {
    const Ints bytes = load_bytes(elements<Byte>(from));
    return {floats_of(std::is_signed_v<Byte> ? Ints(UInts(bytes) << 28) : bytes & 15),
            floats_of(bytes & ~15)};
  }
};

template <typename Source>
DEMITASSE_INLINE Pair scaled(Pair pair) {
  if constexpr (Source::kFactors[0] != 1) pair.first *= Source::kFactors[0];
  if constexpr (Source::kFactors[1] != 1) pair.second *= Source::kFactors[1];
  return pair;
}

/// The lanes of the two vectors in turn.
DEMITASSE_INLINE Pair zipped(Pair pair) {
  return [a = pair.first,
          b = pair.second]<int... kLane>(std::integer_sequence<int, kLane...>) -> Pair {
    return {__builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kLanes)...),
            __builtin_shufflevector(a, b, ((kLanes + kLane) / 2 + kLane % 2 * kLanes)...)};
  }(std::make_integer_sequence<int, kLanes>{});
}

/// What was read, or a sum of multiples of it, as true values in their true order.
template <typename Source>
DEMITASSE_INLINE Pair in_order(Pair pair) {
  return Source::kInterleaved ? zipped(scaled<Source>(pair)) : pair;
}

/// Multipliers for two vectors of weights, made to suit what the source gives for them.
template <typename Source>
DEMITASSE_INLINE Pair as_read(Floats a, Floats b) {
  if constexpr (!Source::kInterleaved) return {a, b};
  return scaled<Source>([=]<int... kLane>(std::integer_sequence<int, kLane...>) -> Pair {
    return {__builtin_shufflevector(a, b, (2 * kLane)...),
            __builtin_shufflevector(a, b, (2 * kLane + 1)...)};
  }(std::make_integer_sequence<int, kLanes>{}));
}

}  // namespace
}  // namespace demitasse::kernels

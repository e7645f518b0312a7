// One row times 4-bit codes in integers, which takes half the instructions that floats do.
//
// The row becomes int16 multiples of 2^-15 of its largest element. A 16-bit policy would round each
// weight to 8 or 11 bits instead, which errs more.
#pragma once

#include "backends/cpu/kernels/gemm/streams.h"
#include "backends/cpu/kernels/isa/stored_pairs.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

/// A stretch of the row in fixed point. Word k of a pair of streams holds the k-th factor of both.
struct FixedRow {
  int32_t words[kMemoryStreams / 2][kMaxFixedDepth / kMemoryStreams + kLanes];
  /// What one counts for.
  float unit;
  int32_t total;
};

/// The largest magnitude, or zero if the row has no fixed-point form: it is tiny or not finite.
DEMITASSE_INLINE float largest_in_range(const float* a, int64_t depth) {
  // Compared as integers, a NaN is the largest of all.
  Ints largest = {};
  const auto larger = [](Ints x, Ints y) { return x > y ? x : y; };
  for (int64_t k = 0; k < depth; k += kLanes) {
    largest = larger(largest, Ints(keep_first(load(a + k), depth - k)) & 0x7fffffff);
  }
  const auto most = std::bit_cast<float>(across_lanes(largest, larger));
  return most > 0x1p-100F && most < 0x1p100F ? most : 0;
}

DEMITASSE_INLINE Ints nearest_integers(Floats x) {
  return Ints(x + 0x1.8p23F) - Ints(splat(0x1.8p23F));
}

DEMITASSE_INLINE bool to_fixed_point(const float* a, int64_t depth, FixedRow& row) {
  const float most = largest_in_range(a, depth);
  if (most == 0) return false;
  row.unit = most / 32767;
  const int64_t apart = depth / kMemoryStreams;
  const auto fixed = [&](int stream, int64_t k) {
    return nearest_integers(keep_first(load(a + stream * apart + k), apart - k) * (32767 / most));
  };
  Ints total = {};
  for (int pair = 0; pair < kMemoryStreams / 2; ++pair) {
    for (int64_t k = 0; k < apart; k += kLanes) {
      const Ints first = fixed(2 * pair, k), second = fixed(2 * pair + 1, k);
      store_as(row.words[pair] + k, (UInts(first) & 0xffff) | (UInts(second) << 16));
      total += first + second;
    }
  }
  row.total = across_lanes(total, [](Ints x, Ints y) { return x + y; });
  return true;
}

/// The 16-bit words of two lines in turn, from the lower or upper half of each 16 bytes.
template <int kUpper>
DEMITASSE_INLINE UInts side_by_side(UInts a, UInts b) {
  using Words = uint16_t __attribute__((vector_size(kVectorBytes)));
  return [=]<int... kWord>(std::integer_sequence<int, kWord...>) {
    return UInts(__builtin_shufflevector(
        Words(a), Words(b),
        (kWord / 8 * 8 + 4 * kUpper + kWord % 8 / 2 + kWord % 2 * 2 * kLanes)...));
  }(std::make_integer_sequence<int, 2 * kLanes>{});
}

/// A word has four columns. The sums of the second and the fourth are 16 times too large.
DEMITASSE_INLINE void add_nibbles(Ints factors, UInts words, Ints* sums) {
  DEMITASSE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const UInts codes = (words >> (i / 2 * 8)) & (i % 2 == 0 ? 0x000f000f : 0x00f000f0);
    sums[i] = in_register(multiply_add_pairs(factors, Ints(codes), sums[i]));
  }
}

/// `finish` gets a column, a vector of sums from there on, and the sum of the row.
template <typename Byte, typename Finish>
DEMITASSE_INLINE bool mix_in_fixed_point(const Mixing& mixing, float* scratch,
                                         const Finish& finish) {
  constexpr int kSpan = 8 * kLanes;
  // This adds 8 to each signed code.
  constexpr uint32_t kFlip = std::is_signed_v<Byte> ? 0x88888888 : 0;
  FixedRow row;  // NOLINT(*-member-init)
  if (!to_fixed_point(mixing.a, mixing.depth, row)) return false;
  const int64_t apart = mixing.depth / kMemoryStreams, jump = apart * mixing.b_line_bytes;
  std::memset(scratch, 0, 4 * (mixing.columns + kSpan - 1));
  for (int64_t k = 0; k < apart; ++k) {
    const std::byte* codes = mixing.b + k * mixing.b_line_bytes;
    for (int64_t column = 0; column < mixing.columns; column += kSpan, codes += kVectorBytes) {
      Ints sums[8];
      DEMITASSE_UNROLL
      for (int i = 0; i < 8; ++i) sums[i] = load_as<Ints>(scratch + column + i * kLanes);
      DEMITASSE_UNROLL
      for (int pair = 0; pair < kMemoryStreams / 2; ++pair) {
        const UInts first = load_as<UInts>(codes + 2 * pair * jump) ^ kFlip;
        const UInts second = load_as<UInts>(codes + (2 * pair + 1) * jump) ^ kFlip;
        add_nibbles(Ints{} + row.words[pair][k], side_by_side<0>(first, second), sums);
        add_nibbles(Ints{} + row.words[pair][k], side_by_side<1>(first, second), sums + 4);
      }
      DEMITASSE_UNROLL
      for (int i = 0; i < 8; ++i) store_as(scratch + column + i * kLanes, sums[i]);
    }
  }
  for (int64_t first = 0; first < mixing.columns; first += kSpan) {
    DEMITASSE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const auto sums_of = [&](int i) {
        const Ints raw = load_as<Ints>(scratch + first + (4 * half + i) * kLanes) >> (i % 2 * 4);
        return floats_of(raw - static_cast<int32_t>(kFlip & 8) * row.total) * row.unit;
      };
      const Pair even = zipped({sums_of(0), sums_of(2)}), odd = zipped({sums_of(1), sums_of(3)});
      const Pair early = zipped({even.first, odd.first}), late = zipped({even.second, odd.second});
      const Floats ordered[] = {early.first, early.second, late.first, late.second};
      DEMITASSE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int64_t column = first + i * kLanes / 16 * 32 + 16 * half + i * kLanes % 16;
        if (column < mixing.columns)
          finish(column, ordered[i], static_cast<float>(row.total) * row.unit);
      }
    }
  }
  return true;
}

}  // namespace
}  // namespace demitasse::kernels

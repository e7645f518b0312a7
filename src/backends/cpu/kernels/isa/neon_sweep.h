// A tile's walk along the depth on Arm. Copying a word to all lanes would take a turn of an
// arithmetic unit there, so each instruction names a lane. The cores issue few instructions beside
// their products, so one load brings a whole vector of the left operand.
//
// The products are assembly, since compilers would otherwise make those copies.
#pragma once

#include "backends/cpu/kernels/isa/words.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

/// Adds the product of one word of `a` and the words of `b`.
template <Word kWord, int kLane, typename Vector, typename Words>
DEMITASSE_INLINE void add_by_lane(Vector& sum, Words a, Vector b) {
  if constexpr (kWord == Word::kFloat32) {
    asm("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(kLane));
  } else if constexpr (kWord == Word::kFloat64) {
    asm("fmla %0.2d, %1.2d, %2.d[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(kLane));
  } else if constexpr (kWord == Word::kInt8Quad) {
    asm("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(kLane));
#ifdef __clang__
  } else if constexpr (sizeof(a) < kVectorBytes) {
    // Clang gives the lower registers, which a lane of int16 needs, only to whole vectors.
    add_by_lane<kWord, kLane>(sum, Floats{a}, b);
#endif
  } else {
    asm("smlal %0.4s, %1.4h, %2.h[%3]" : "+w"(sum) : "w"(b), "x"(a), "i"(2 * kLane));
    asm("smlal2 %0.4s, %1.8h, %2.h[%3]" : "+w"(sum) : "w"(b), "x"(a), "i"(2 * kLane + 1));
  }
}

/// Loads neighbouring vectors with one instruction, where there is one for so many.
template <typename Vector, int kCount>
DEMITASSE_INLINE void load_together(const std::byte* from, Vector (&to)[kCount]) {
  const auto* bytes = elements<uint8_t>(from);
  if constexpr (kCount == 4) {
    const uint8x16x4_t all = vld1q_u8_x4(bytes);
    DEMITASSE_UNROLL
    for (int v = 0; v < kCount; ++v) to[v] = Vector(all.val[v]);
  } else if constexpr (kCount == 2) {
    const uint8x16x2_t both = vld1q_u8_x2(bytes);
    to[0] = Vector(both.val[0]);
    to[1] = Vector(both.val[1]);
  } else {
    DEMITASSE_UNROLL
    for (int v = 0; v < kCount; ++v) to[v] = load_as<Vector>(from + v * kVectorBytes);
  }
}

/// One word of depth, for rows that lie anywhere.
template <Word kWord, int kRows, int kVectors, typename Vector>
DEMITASSE_INLINE void add_word(const std::byte* const (&a)[kRows], int64_t along,
                               const std::byte* b, Vector (&sums)[kRows][kVectors]) {
  Vector across[kVectors];
  DEMITASSE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    across[v] = load_as<Vector>(b + v * kVectorBytes);
    if constexpr (kWord == Word::kInt16Pair) {
      const auto pairs = int16x8_t(across[v]);
      across[v] = Vector(__builtin_shufflevector(pairs, pairs, 0, 2, 4, 6, 1, 3, 5, 7));
    }
  }
  DEMITASSE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const auto word = load_as<Scalar<kWord>>(a[row] + along);
    DEMITASSE_UNROLL
    for (int v = 0; v < kVectors; ++v) add_by_lane<kWord, 0>(sums[row][v], word, across[v]);
  }
}

// A lane must be a constant, so the next two loops are recursions. A lambda would keep the sums in
// memory.

/// One word of depth, for rows whose words are neighbours.
template <Word kWord, int kRow = 0, int kRows, int kVectors, typename Vector>
DEMITASSE_INLINE void add_column(const std::byte* a, Vector down, const Vector (&across)[kVectors],
                                 Vector (&sums)[kRows][kVectors]) {
  constexpr int kWidth = kLanesOf<Scalar<kWord>>;
  if constexpr (kRow % kWidth == 0) down = load_as<Vector>(a + kRow / kWidth * kVectorBytes);
  DEMITASSE_UNROLL
  for (int v = 0; v < kVectors; ++v)
    add_by_lane<kWord, kRow % kWidth>(sums[kRow][v], down, across[v]);
  if constexpr (kRow + 1 < kRows) add_column<kWord, kRow + 1>(a, down, across, sums);
}

/// A vector of each row's words. It returns where b goes on.
template <Word kWord, int kLane = 0, int kRows, int kVectors, typename Vector>
DEMITASSE_INLINE const std::byte* add_stretch(const Vector (&words)[kRows], const std::byte* b,
                                              int64_t b_step, Vector (&sums)[kRows][kVectors]) {
  // The main tile leaves two registers.
  constexpr int kAtOnce = kVectors % 2 == 0 ? 2 : 1;
  DEMITASSE_UNROLL
  for (int v = 0; v < kVectors; v += kAtOnce) {
    Vector across[kAtOnce];
    load_together(b, across);
    b = opaque(b + (v + kAtOnce < kVectors ? kAtOnce * kVectorBytes : b_step - v * kVectorBytes));
    DEMITASSE_UNROLL
    for (int i = 0; i < kAtOnce * kRows; ++i) {
      add_by_lane<kWord, kLane>(sums[i % kRows][v + i / kRows], words[i % kRows],
                                across[i / kRows]);
    }
  }
  if constexpr (kLane + 1 < kLanesOf<Scalar<kWord>>) {
    return add_stretch<kWord, kLane + 1>(words, b, b_step, sums);
  }
  return b;
}

/// Where there is nothing to prefetch, a line that is at hand costs less than a second loop.
DEMITASSE_INLINE Lookahead or_at_hand(Lookahead ahead, const std::byte* b) {
  return ahead.pace == 0 ? Lookahead{reinterpret_cast<uintptr_t>(b), 0, 0} : ahead;
}

/// Adds the products of the rows at `a` and the panel to `sums`.
template <Word kWord, int kRows, int kVectors, typename Vector>
  requires(rows_together(kWord) == 1)
DEMITASSE_INLINE void sweep(const std::byte* const (&a)[kRows], const PanelProduct& product,
                            Lookahead ahead, Vector (&sums)[kRows][kVectors]) {
  constexpr int kWidth = kLanesOf<Scalar<kWord>>;
  const int64_t a_step = product.a_step;
  const int64_t b_step = product.b_step;
  const std::byte* b = product.b;
  int64_t along = 0;
  int64_t left = product.depth;
  // Products of int16 take twice the instructions, which hide any loads.
  if constexpr (kWord != Word::kInt16Pair) {
    if (a_step == sizeof(Scalar<kWord>)) {
      ahead = or_at_hand(ahead, b);
      const int64_t end = left / kWidth * kVectorBytes;
      for (left %= kWidth; along != end; along = opaque(along + kVectorBytes)) {
        ahead.fetch(kWidth);
        Vector words[kRows];
        DEMITASSE_UNROLL
        for (int row = 0; row < kRows; ++row) words[row] = load_as<Vector>(a[row] + along);
        b = add_stretch<kWord>(words, b, b_step, sums);
      }
    } else if (product.a_row == sizeof(Scalar<kWord>)) {
      for (const std::byte* column = a[0]; left > 0; --left, column += a_step, b += b_step) {
        Vector across[kVectors];
        load_together(b, across);
        add_column<kWord>(column, Vector{}, across, sums);
      }
    }
  }
  for (; left > 0; --left, along = opaque(along + a_step), b += b_step) {
    add_word<kWord>(a, along, b, sums);
  }
}

/// Each sum is a square of two rows by two columns. A pair of rows has the first two columns of a
/// vector in the upper row's place, and the other two in the lower row's.
template <Word kWord, int kPairs, int kVectors>
DEMITASSE_INLINE void add_squares(const std::byte* const (&a)[kPairs], int64_t along,
                                  const std::byte* b, Floats (&sums)[2 * kPairs][kVectors]) {
  Floats down[kPairs];
  DEMITASSE_UNROLL
  for (int pair = 0; pair < kPairs; ++pair) down[pair] = load_as<Floats>(a[pair] + along);
  DEMITASSE_UNROLL
  for (int i = 0; i < 2 * kVectors; ++i) {
    const auto across = load_as<Floats>(b + i * kVectorBytes);
    DEMITASSE_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      Floats& sum = sums[2 * pair + i % 2][i / 2];
      if constexpr (kWord == Word::kBFloat16Quad) {
        asm("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(down[pair]), "w"(across));
      } else {
        asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(down[pair]), "w"(across));
      }
    }
  }
}

/// The same for pairs of rows, and sums that start at zero. Such a panel is always packed.
template <Word kWord, int kPairs, int kVectors>
  requires(rows_together(kWord) == 2)
DEMITASSE_INLINE void sweep(const std::byte* const (&a)[kPairs], const PanelProduct& product,
                            Lookahead ahead, Floats (&sums)[2 * kPairs][kVectors]) {
  constexpr int64_t kStep = 2 * kVectors * kVectorBytes;
  const int64_t a_step = product.a_step;
  const std::byte* b = product.b;
  int64_t along = 0;
  ahead = or_at_hand(ahead, b);
  for (const std::byte* end = b + (product.depth & -2) * kStep; b != end; b += 2 * kStep) {
    ahead.fetch(2);
    DEMITASSE_UNROLL
    for (int i = 0; i < 2; ++i, along = opaque(along + a_step)) {
      add_squares<kWord>(a, along, b + i * kStep, sums);
    }
  }
  if (product.depth % 2 == 1) add_squares<kWord>(a, along, b, sums);
  DEMITASSE_UNROLL
  for (int i = 0; i < kPairs * kVectors; ++i) {
    Floats& upper = sums[i / kVectors * 2][i % kVectors];
    Floats& lower = sums[i / kVectors * 2 + 1][i % kVectors];
    const Floats left = upper;
    upper = __builtin_shufflevector(left, lower, 0, 1, 4, 5);
    lower = __builtin_shufflevector(left, lower, 2, 3, 6, 7);
  }
}

}  // namespace
}  // namespace demitasse::kernels

// Transposing a square block of floats in registers.
#pragma once

#include "backends/cpu/kernels/isa/unroll.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

/// Within each group of four lanes, alternates `kSize` lanes of a and of b, from the group's lower
/// or upper half.
template <int kSize, int kUpper, int... kLane>
DEMITASSE_INLINE Floats zip_in_fours(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(
      a, b,
      (kLane / 4 * 4 + kUpper * 2 + (kSize == 1 ? kLane % 4 / 2 : kLane % 2) +
       kLane / kSize % 2 * kLanes)...);
}

/// Alternates the even, or the odd, groups of `kSize` lanes of a and of b.
template <int kSize, int kOdd, int... kLane>
DEMITASSE_INLINE Floats zip_groups(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(a, b,
                                 (kLane + kOdd * kSize + kLane / kSize % 2 * (kLanes - kSize))...);
}

template <int kSize>
DEMITASSE_INLINE void exchange_groups(Floats (&rows)[kLanes]) {
  if constexpr (kSize < kLanes) {
    constexpr auto kAll = std::make_integer_sequence<int, kLanes>{};
    DEMITASSE_UNROLL
    for (int pair = 0; pair < kLanes / 2; ++pair) {
      const int i = pair / kSize * 2 * kSize + pair % kSize;
      const Floats even = zip_groups<kSize, 0>(rows[i], rows[i + kSize], kAll);
      rows[i + kSize] = zip_groups<kSize, 1>(rows[i], rows[i + kSize], kAll);
      rows[i] = even;
    }
    exchange_groups<kSize * 2>(rows);
  }
}

DEMITASSE_INLINE void transpose(Floats (&rows)[kLanes]) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanes>{};
  DEMITASSE_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const Floats top_left = zip_in_fours<1, 0>(rows[i], rows[i + 1], kAll);
    const Floats top_right = zip_in_fours<1, 1>(rows[i], rows[i + 1], kAll);
    const Floats bottom_left = zip_in_fours<1, 0>(rows[i + 2], rows[i + 3], kAll);
    const Floats bottom_right = zip_in_fours<1, 1>(rows[i + 2], rows[i + 3], kAll);
    rows[i] = zip_in_fours<2, 0>(top_left, bottom_left, kAll);
    rows[i + 1] = zip_in_fours<2, 1>(top_left, bottom_left, kAll);
    rows[i + 2] = zip_in_fours<2, 0>(top_right, bottom_right, kAll);
    rows[i + 3] = zip_in_fours<2, 1>(top_right, bottom_right, kAll);
  }
  exchange_groups<4>(rows);
}

DEMITASSE_INLINE void transpose(Doubles (&rows)[kLanesOf<double>]) {
  for (int i = 0; i < kLanesOf<double>; ++i) {
    for (int j = 0; j < i; ++j) {
      const double above = rows[j][i];
      rows[j][i] = rows[i][j];
      rows[i][j] = above;
    }
  }
}

}  // namespace
}  // namespace demitasse::kernels

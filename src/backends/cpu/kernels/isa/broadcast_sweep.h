// A tile's walk along the depth, where a load can copy a word to all lanes for free.
#pragma once

#include "backends/cpu/kernels/isa/words.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

/// Adds the outer product of one word of each row of a and one row of b.
template <Word kWord, int kRows, int kVectors, typename Vector>
DEMITASSE_INLINE void add_outer_product(const std::byte* const (&a)[kRows], int64_t along,
                                        const std::byte* b, Vector (&sums)[kRows][kVectors]) {
  Vector across[kVectors];
  DEMITASSE_UNROLL
  for (int v = 0; v < kVectors; ++v) across[v] = load_as<Vector>(b + v * kVectorBytes);
  DEMITASSE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    DEMITASSE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kWord == Word::kBFloat16Pair) {
        const auto factor = Floats(UInts{} + load_as<uint32_t>(a[row] + along));
        sums[row][v] = multiply_add_pairs(factor, across[v], sums[row][v]);
      } else if constexpr (kWord == Word::kInt16Pair) {
        const Ints factor = Ints{} + load_as<int32_t>(a[row] + along);
        sums[row][v] =
            in_register(Floats(multiply_add_pairs(factor, Ints(across[v]), Ints(sums[row][v]))));
      } else {
        const Vector factor = splat(load_as<Scalar<kWord>>(a[row] + along));
        sums[row][v] = multiply_add(factor, across[v], sums[row][v]);
      }
    }
  }
}

/// Adds the products of the rows at `a` and the panel to `sums`.
template <Word kWord, int kRows, int kVectors, typename Vector>
DEMITASSE_INLINE void sweep(const std::byte* const (&a)[kRows], const PanelProduct& product,
                            Lookahead ahead, Vector (&sums)[kRows][kVectors]) {
  const int64_t a_step = product.a_step;
  const int64_t b_step = product.b_step;
  const std::byte* b = product.b;
  int64_t along = 0;
  int64_t left = product.depth;
  if (ahead.pace == 0) {
    do {
      add_outer_product<kWord>(a, along, b, sums);
      along = opaque(along + a_step);
      b += b_step;
    } while (--left != 0);
  } else {
    for (; left > 0; --left, b += b_step) {
      ahead.fetch(1);
      add_outer_product<kWord>(a, along, b, sums);
      along = opaque(along + a_step);
    }
  }
}

}  // namespace
}  // namespace demitasse::kernels

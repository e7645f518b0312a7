// The kinds of word that tiles multiply.
#pragma once

#include "backends/cpu/kernels/gemm/tiles.h"
#include "backends/cpu/kernels/isa/unroll.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

enum class Word : uint8_t {
  kFloat32,
  kFloat64,
  kBFloat16Pair,
  kInt16Pair,
  kInt8Quad,
  // One instruction multiplies two rows' words by two columns' words.
  kBFloat16Quad,
  kInt8Octet,
};

constexpr bool is_built(Word word) {
  switch (word) {
    case Word::kBFloat16Pair:
      return kIsa.has(Isa::kAvx512Bf16);
    case Word::kInt16Pair:
      return !kIsa.has(Isa::kNeonDot);
    case Word::kInt8Quad:
      return kIsa == Isa::kNeonDot;
    case Word::kBFloat16Quad:
    case Word::kInt8Octet:
      return kIsa.has(Isa::kNeonBf16);
    default:
      return true;
  }
}

/// The rows whose words lie side by side.
constexpr int rows_together(Word word) {
  return word == Word::kBFloat16Quad || word == Word::kInt8Octet ? 2 : 1;
}

constexpr bool is_exact(Word word) {
  return word == Word::kInt16Pair || word == Word::kInt8Quad || word == Word::kInt8Octet;
}

/// Integer sums pass for floats, except where they are added to.
template <Word kWord>
using Scalar = std::conditional_t<kWord == Word::kFloat64, double, float>;

/// The addresses that a tile prefetches: two streams, each of which moves on by `pace` bytes for a
/// word of depth.
struct Lookahead {
  DEMITASSE_INLINE void fetch(int64_t words) {
    prefetch<2>(address);
    prefetch<2>(address + apart);
    address += words * pace;
  }

  uintptr_t address;
  int64_t apart;
  int64_t pace;
};

}  // namespace
}  // namespace demitasse::kernels

// Making the words of Arm's dot products and matrix products, which hold four or eight elements.
#pragma once

#include "backends/cpu/kernels/gemm/tiles.h"
#include "backends/cpu/kernels/isa/unroll.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

using Bytes = int8_t __attribute__((vector_size(kVectorBytes)));

/// Zero in all but the first `count` bytes, which may be more than there are.
DEMITASSE_INLINE Bytes keep_first_bytes(Bytes value, int64_t count) {
  constexpr auto kPositions = []<int... kByte>(std::integer_sequence<int, kByte...>) {
    return Bytes{kByte...};
  }(std::make_integer_sequence<int, kVectorBytes>{});
  return value & (kPositions < static_cast<int8_t>(lesser(count, kVectorBytes)));
}

/// The elements of the lower or upper halves of a and b in turn.
template <int kElementBytes, int kUpper, int... kByte>
DEMITASSE_INLINE Bytes zip(Bytes a, Bytes b, std::integer_sequence<int, kByte...>) {
  return __builtin_shufflevector(
      a, b,
      (kUpper * kVectorBytes / 2 + kByte / kElementBytes / 2 * kElementBytes +
       kByte % kElementBytes + kByte / kElementBytes % 2 * kVectorBytes)...);
}

/// Afterwards the vectors hold the first elements of all the lines, then the second, and so on.
template <int kElementBytes, int kLines>
DEMITASSE_INLINE void interleave(Bytes (&lines)[kLines]) {
  constexpr auto kAll = std::make_integer_sequence<int, kVectorBytes>{};
  constexpr int kRounds = std::countr_zero(unsigned{kLines});
  DEMITASSE_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    Bytes next[kLines];
    DEMITASSE_UNROLL
    for (int i = 0; i < kLines / 2; ++i) {
      next[2 * i] = zip<kElementBytes, 0>(lines[i], lines[i + kLines / 2], kAll);
      next[2 * i + 1] = zip<kElementBytes, 1>(lines[i], lines[i + kLines / 2], kAll);
    }
    DEMITASSE_UNROLL
    for (int i = 0; i < kLines; ++i) lines[i] = next[i];
  }
}

/// Reads elements stored as `Stored`, and makes words of `kElements` of their values in `T`.
template <typename Stored, typename T, int kElements>
struct DeepReader {
  using Element = Stored;
  using Vector = std::conditional_t<kElements * sizeof(T) == 8, Doubles, Floats>;
  static constexpr int kWidth = kVectorBytes / kElements / sizeof(T);
  static constexpr int kDepth = kElements;

  template <bool kFull>
  DEMITASSE_INLINE static Vector along(const Stored* from, int64_t count) {
    Bytes bytes;
    if constexpr (std::is_same_v<Stored, T>) {
      bytes = load_as<Bytes>(from);
    } else {
      T narrowed[2 * kLanes];
      store(narrowed, load(from));
      store(narrowed + kLanes, load(from + kLanes));
      bytes = load_as<Bytes>(narrowed);
    }
    return Vector(kFull ? bytes : keep_first_bytes(bytes, count * int64_t{sizeof(T)}));
  }
};

/// Writes the words of `columns` columns and `rows` rows, or of all that a step takes if `kFull`.
template <typename R, bool kFull>
DEMITASSE_INLINE void interleave_rows(const typename R::Element* from, int64_t from_row,
                                      int64_t rows, int64_t columns, std::byte* to) {
  Bytes lines[R::kDepth];
  DEMITASSE_UNROLL
  for (int i = 0; i < R::kDepth; ++i) {
    lines[i] =
        kFull || i < rows ? Bytes(R::template along<kFull>(from + i * from_row, columns)) : Bytes{};
  }
  interleave<kVectorBytes / R::kWidth / R::kDepth>(lines);
  DEMITASSE_UNROLL
  for (int i = 0; i < R::kDepth; ++i) {
    if (kFull || i * R::kWidth < columns) store_as(to + i * kVectorBytes, lines[i]);
  }
}

template <typename R>
void repack_deep_down(const Repack& request) {
  const Repack block = request;
  constexpr int64_t kSpan = R::kWidth * R::kDepth;
  for (int64_t row = 0; row < block.rows; row += R::kDepth) {
    const auto* from = elements<typename R::Element>(block.from) + row * block.from_row;
    std::byte* to = block.to + row / R::kDepth * block.to_row * (kVectorBytes / R::kWidth);
    const int64_t rows = block.rows - row;
    for (int64_t left = block.columns; left > 0;
         left -= kSpan, from += kSpan, to += R::kDepth * kVectorBytes) {
      if (rows >= R::kDepth && left >= kSpan) [[likely]] {
        interleave_rows<R, true>(from, block.from_row, rows, left, to);
      } else {
        interleave_rows<R, false>(from, block.from_row, rows, left, to);
      }
    }
  }
}

}  // namespace
}  // namespace demitasse::kernels

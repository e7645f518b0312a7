// Few rows times bytes or 4-bit codes, with Arm's dot products. Turning each code into a float
// would take longer than reading it from memory.
#pragma once

#include "backends/cpu/kernels/isa/deep_words.h"
#include "backends/cpu/kernels/isa/nibble_streams.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.

/// The lines that one pass over the columns reads, while it prefetches the next as many.
inline constexpr int kLinesInPass = 32;

/// Adds to each lane the dot product of its four bytes in a and in b.
DEMITASSE_INLINE Ints add_quads(Ints sum, [[maybe_unused]] Bytes a, [[maybe_unused]] Bytes b) {
#ifdef DEMITASSE_NEON
  asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
#else
  __builtin_trap();  // Other builds parse its callers, but choose none of them.
#endif
  return sum;
}

DEMITASSE_INLINE Bytes quad_in_all_lanes(const int8_t* from) {
  return Bytes(Ints{} + load_as<int32_t>(from));
}

/// Writes the lowest byte of each lane.
DEMITASSE_INLINE void store_bytes(int8_t* to, Ints values) {
  using Narrow = int8_t __attribute__((vector_size(kLanes)));
  store_as(to, __builtin_convertvector(values, Narrow));
}

/// Turns floats that hold bytes into bytes, and fills up the last vector of those with zeros.
DEMITASSE_INLINE void to_bytes(const float* from, int64_t count, int8_t* to) {
  for (int64_t k = 0; k < count; k += kLanes) {
    store_bytes(to + k, __builtin_convertvector(load(from + k), Ints));
  }
  store_as(to + count, Bytes{});
}

/// Up to `kLinesInPass` lines, which are read a vector of each at a time.
class Pass {
 public:
  DEMITASSE_INLINE Pass(const Mixing& mixing, int64_t first)
      : count_(lesser(kLinesInPass, mixing.depth - first)),
        upcoming_(reinterpret_cast<uintptr_t>(mixing.b) + (first + count_) * mixing.b_line_bytes) {
    // The last line stands in for missing ones, whose factors must be zero.
    for (int i = 0; i < kLinesInPass; ++i) {
      lines_[i] = mixing.b + (first + lesser(i, count_ - 1)) * mixing.b_line_bytes;
    }
  }

  int64_t count() const { return count_; }

  /// The bytes of four lines from `k` on, with those of one position in each lane.
  DEMITASSE_INLINE void read(int64_t k, int64_t at, Bytes (&quads)[4]) const {
    prefetch<1>(upcoming_ + at * kLinesInPass + k * kVectorBytes);
    DEMITASSE_UNROLL
    for (int i = 0; i < 4; ++i) quads[i] = load_as<Bytes>(lines_[k + i] + at);
    interleave<1>(quads);
  }

 private:
  int64_t count_;
  uintptr_t upcoming_;
  const std::byte* lines_[kLinesInPass];
};

template <int kRows>
void mix_bytes(const Mixing& given) {
  const Mixing mixing = given;
  for (int64_t first = 0; first < mixing.depth; first += kLinesInPass) {
    const Pass pass(mixing, first);
    int8_t a[kRows][kLinesInPass + kVectorBytes];
    for (int row = 0; row < kRows; ++row) {
      to_bytes(mixing.a + row * mixing.a_row + first, pass.count(), a[row]);
    }
    for (int64_t column = 0; column < mixing.columns; column += kVectorBytes) {
      const auto place = [&](int i) {
        return mixing.sums + i / 4 * mixing.sums_row_bytes + 4 * column + i % 4 * kVectorBytes;
      };
      Ints sums[4 * kRows];
      DEMITASSE_UNROLL
      for (int i = 0; i < 4 * kRows; ++i) sums[i] = load_as<Ints>(place(i));
      for (int64_t k = 0; k < pass.count(); k += 4) {
        Bytes quads[4];
        pass.read(k, column, quads);
        DEMITASSE_UNROLL
        for (int i = 0; i < 4 * kRows; ++i) {
          sums[i] = add_quads(sums[i], quads[i % 4], quad_in_all_lanes(a[i / 4] + k));
        }
      }
      DEMITASSE_UNROLL
      for (int i = 0; i < 4 * kRows; ++i) store_as(place(i), sums[i]);
    }
  }
}

template <int kRows>
void dot_bytes(const Dotting& given) {
  constexpr int kColumns = 4;
  const Dotting dotting = given;
  const int64_t apart = (dotting.columns + kColumns - 1) / kColumns;
  // Without groups, the segments are all of the depth, in its order.
  for (int64_t start = 0; start < dotting.depth; start += kLongestExactSegment) {
    const int64_t length = lesser(kLongestExactSegment, dotting.depth - start);
    int8_t a[kRows][kLongestExactSegment + kVectorBytes];
    for (int row = 0; row < kRows; ++row) {
      to_bytes(dotting.a + row * dotting.a_row + start, length, a[row]);
    }
    for (int64_t first = 0; first < apart; ++first) {
      const std::byte* b[kColumns];
      DEMITASSE_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        b[i] = dotting.b + lesser(first + i * apart, dotting.columns - 1) * dotting.b_line_bytes;
      }
      Ints sums[kRows][kColumns] = {};
      for (int64_t k = 0; k < length; k += kVectorBytes) {
        DEMITASSE_UNROLL
        for (int i = 0; i < kRows * kColumns; ++i) {
          Ints& sum = sums[i / kColumns][i % kColumns];
          sum = add_quads(sum, load_as<Bytes>(a[i / kColumns] + k),
                          load_as<Bytes>(b[i % kColumns] + start + k));
        }
      }
      DEMITASSE_UNROLL
      for (int i = 0; i < kRows * kColumns; ++i) {
        const int64_t column = first + i % kColumns * apart;
        if (column >= dotting.columns) continue;
        std::byte* to = dotting.sums + i / kColumns * dotting.sums_row_bytes + 4 * column;
        const uint32_t sum = across_lanes(UInts(sums[i / kColumns][i % kColumns]),
                                          [](UInts x, UInts y) { return x + y; });
        store_as(to, start == 0 ? sum : sum + load_as<uint32_t>(to));
      }
    }
  }
}

/// As `mix_in_fixed_point`, with each factor split into two signed bytes.
template <typename Byte, typename Finish>
bool mix_nibbles_by_bytes(const Mixing& mixing, float* scratch, const Finish& finish) {
  constexpr float kLargest = 127 * 256 + 127;
  constexpr int kSpan = 2 * kVectorBytes;
  const float most = largest_in_range(mixing.a, mixing.depth);
  if (most == 0) return false;
  int8_t upper[kMaxFixedDepth], lower[kMaxFixedDepth];
  Ints totals = {};
  for (int64_t k = 0; k < mixing.depth; k += kLanes) {
    const Ints fixed = nearest_integers(load(mixing.a + k) * (kLargest / most));
    store_bytes(upper + k, (fixed + 128) >> 8);
    store_bytes(lower + k, fixed);
    totals += fixed;
  }
  std::memset(scratch, 0, 4 * (mixing.columns + kSpan - 1));
  for (int64_t first = 0; first < mixing.depth; first += kLinesInPass) {
    const Pass pass(mixing, first);
    for (int64_t column = 0; column < mixing.columns; column += kSpan) {
      // Even and odd columns in turn. The sums of a signed code are 16 times too large.
      Ints high[8] = {}, low[8];
      DEMITASSE_UNROLL
      for (int i = 0; i < 8; ++i) low[i] = load_as<Ints>(scratch + column + i * kLanes);
      for (int64_t k = 0; k < pass.count(); k += 4) {
        Bytes quads[4];
        pass.read(k, column / 2, quads);
        using Unsigned = uint8_t __attribute__((vector_size(kVectorBytes)));
        DEMITASSE_UNROLL
        for (int i = 0; i < 8; ++i) {
          const auto both = Unsigned(quads[i / 2]);
          const auto codes = Bytes(std::is_signed_v<Byte> ? (i % 2 == 0 ? both << 4 : both & 0xf0)
                                                          : (i % 2 == 0 ? both & 15 : both >> 4));
          high[i] = add_quads(high[i], codes, quad_in_all_lanes(upper + first + k));
          low[i] = add_quads(low[i], codes, quad_in_all_lanes(lower + first + k));
        }
      }
      DEMITASSE_UNROLL
      for (int i = 0; i < 8; ++i) store_as(scratch + column + i * kLanes, low[i] + high[i] * 256);
    }
  }
  const float unit = most / kLargest;
  const float total = across_lanes(totals, [](Ints x, Ints y) { return x + y; }) * unit;
  const auto sums_at = [&](int64_t at) {
    return floats_of(load_as<Ints>(scratch + at) >> (std::is_signed_v<Byte> ? 4 : 0)) * unit;
  };
  for (int64_t column = 0; column < mixing.columns; column += 2 * kLanes) {
    const Pair mixed = zipped({sums_at(column), sums_at(column + kLanes)});
    finish(column, mixed.first, total);
    finish(column + kLanes, mixed.second, total);
  }
  return true;
}

}  // namespace
}  // namespace demitasse::kernels

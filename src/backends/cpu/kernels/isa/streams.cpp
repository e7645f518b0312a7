#include "backends/cpu/kernels/gemm/streams.h"

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/isa/byte_streams.h"

namespace demitasse::kernels {
namespace {

constexpr int kPair = 2 * kLanes;

/// Whether an exact product with it has an instruction of its own.
template <typename Source>
constexpr bool kHasByteDot = kIsa.has(Isa::kNeonDot) && std::is_same_v<Source, Plain<int8_t>>;

template <typename Source>
DEMITASSE_INLINE void add_mixed(const Mixing& mixing, int row, int64_t column, Floats mixed,
                                float total) {
  std::byte* to = mixing.sums + row * mixing.sums_row_bytes + 4 * column;
  if (!Source::kIsFloat && mixing.is_exact) {
    return store_as(to, load_as<UInts>(to) + UInts(__builtin_convertvector(mixed, Ints)));
  }
  if constexpr (!Source::kIsFloat) {
    mixed = (mixed - load(mixing.zeros + column) * total) * load(mixing.scales + column);
  }
  store_as(to, load_as<Floats>(to) + mixed);
}

template <typename Source, int kRows, int kPairs>
DEMITASSE_INLINE void mix_strip(const Mixing& mixing, int64_t column, const float (&totals)[kRows],
                                uintptr_t& upcoming) {
  Pair sums[kRows][kPairs] = {};
  const std::byte* b = mixing.b + column / kPair * Source::kBytes;
  for (int64_t k = 0; k < mixing.depth; ++k, b += mixing.b_line_bytes) {
    DEMITASSE_UNROLL
    for (int at = 0; at < kPairs * Source::kBytes; at += 64) prefetch<1>(upcoming + at);
    upcoming += kPairs * Source::kBytes;
    DEMITASSE_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const Pair weights = Source::read(b + i * Source::kBytes);
      DEMITASSE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Floats factor = splat(mixing.a[row * mixing.a_row + k]);
        sums[row][i].first = multiply_add(factor, weights.first, sums[row][i].first);
        sums[row][i].second = multiply_add(factor, weights.second, sums[row][i].second);
      }
    }
  }
  DEMITASSE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    DEMITASSE_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const Pair mixed = in_order<Source>(sums[row][i]);
      add_mixed<Source>(mixing, row, column + i * kPair, mixed.first, totals[row]);
      add_mixed<Source>(mixing, row, column + i * kPair + kLanes, mixed.second, totals[row]);
    }
  }
}

template <typename Source, int kRows>
void mix(const Mixing& given) {
  if constexpr (kHasByteDot<Source>) {
    if (given.is_exact) return mix_bytes<kRows>(given);
  }
  constexpr int kPairs = kStreamRows / kRows;
  const Mixing mixing = given;
  float totals[kRows] = {};
  for (int64_t k = 0; mixing.scales != nullptr && k < mixing.depth; ++k) {
    for (int row = 0; row < kRows; ++row) totals[row] += mixing.a[row * mixing.a_row + k];
  }
  uintptr_t upcoming = reinterpret_cast<uintptr_t>(mixing.b) + mixing.depth * mixing.b_line_bytes;
  int64_t column = 0;
  if constexpr (kPairs > 1) {
    for (; column + kPairs * kPair <= mixing.columns; column += kPairs * kPair) {
      mix_strip<Source, kRows, kPairs>(mixing, column, totals, upcoming);
    }
  }
  for (; column < mixing.columns; column += kPair) {
    mix_strip<Source, kRows, 1>(mixing, column, totals, upcoming);
  }
}

template <typename Source>
void mix_streams(const Mixing& given, float* as_read) {
  const Mixing mixing = given;
  [[maybe_unused]] const auto finish = [&](int64_t column, Floats mixed, float total) {
    add_mixed<Source>(mixing, 0, column, mixed, total);
  };
  if constexpr (kHasByteDot<Source>) {
    if (mixing.is_exact) return mix_bytes<1>(mixing);
  } else if constexpr (Source::kBytes == kLanes && kIsa.has(Isa::kAvx2)) {
    if (mixing.may_round && mix_in_fixed_point<typename Source::Stored>(mixing, as_read, finish))
      return;
  } else if constexpr (Source::kBytes == kLanes && kIsa.has(Isa::kNeonDot)) {
    if (mixing.may_round && mix_nibbles_by_bytes<typename Source::Stored>(mixing, as_read, finish))
      return;
  }
  const int64_t apart = mixing.depth / kMemoryStreams;
  std::memset(as_read, 0, 4 * (mixing.columns + kPair - 1));
  float total = 0;
  for (int64_t k = 0; k < apart; ++k) {
    const std::byte* lines[kMemoryStreams];
    Floats factors[kMemoryStreams];
    DEMITASSE_UNROLL
    for (int i = 0; i < kMemoryStreams; ++i) {
      lines[i] = mixing.b + (k + i * apart) * mixing.b_line_bytes;
      factors[i] = splat(mixing.a[k + i * apart]);
      total += mixing.a[k + i * apart];
    }
    for (int64_t column = 0, at = 0; column < mixing.columns;
         column += kPair, at += Source::kBytes) {
      Pair sums = {load(as_read + column), load(as_read + column + kLanes)};
      DEMITASSE_UNROLL
      for (int i = 0; i < kMemoryStreams; ++i) {
        const Pair weights = Source::read(lines[i] + at);
        sums = {multiply_add(factors[i], weights.first, sums.first),
                multiply_add(factors[i], weights.second, sums.second)};
      }
      store(as_read + column, sums.first);
      store(as_read + column + kLanes, sums.second);
    }
  }
  for (int64_t column = 0; column < mixing.columns; column += kPair) {
    const Pair mixed = in_order<Source>({load(as_read + column), load(as_read + column + kLanes)});
    add_mixed<Source>(mixing, 0, column, mixed.first, total);
    add_mixed<Source>(mixing, 0, column + kLanes, mixed.second, total);
  }
}

template <typename Vector>
DEMITASSE_INLINE auto total_of(Vector x) {
  return across_lanes(x, [](Vector a, Vector b) { return a + b; });
}

/// The products of some rows and columns over one segment, lane by lane.
template <typename Source, int kRows, int kColumns>
struct SegmentSums {
  /// With one row there are too few sums to hide the latency, unless each has two halves.
  static constexpr int kHalves = kRows == 1 ? 2 : 1;
  Floats halves[kRows][kColumns][kHalves] = {};

  template <bool kRagged>
  DEMITASSE_INLINE void add(const float* a, int64_t a_row, const std::byte* const (&b)[kColumns],
                            int64_t offset, int64_t left) {
    DEMITASSE_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      Pair weights = Source::read(b[column] + offset);
      if constexpr (kRagged) {
        weights = {keep_first(weights.first, Source::kInterleaved ? (left + 1) / 2 : left),
                   keep_first(weights.second, Source::kInterleaved ? left / 2 : left - kLanes)};
      }
      DEMITASSE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Floats(&sums)[kHalves] = halves[row][column];
        sums[0] = multiply_add(load(a + row * a_row), weights.first, sums[0]);
        sums[kHalves - 1] =
            multiply_add(load(a + row * a_row + kLanes), weights.second, sums[kHalves - 1]);
      }
    }
  }

  DEMITASSE_INLINE Floats of(int row, int column) const {
    const Floats(&sums)[kHalves] = halves[row][column];
    return kHalves == 1 ? sums[0] : sums[0] + sums[kHalves - 1];
  }
};

template <typename Source, int kRows, int kColumns>
DEMITASSE_INLINE void dot_columns(const Dotting& dotting, int64_t first, int64_t apart) {
  // The last columns stand in for those that are missing.
  const auto column_at = [&](int i) { return lesser(first + i * apart, dotting.columns - 1); };
  const std::byte* b[kColumns];
  DEMITASSE_UNROLL
  for (int i = 0; i < kColumns; ++i) b[i] = dotting.b + column_at(i) * dotting.b_line_bytes;
  Floats totals[kRows][kColumns] = {};
  const float* a = dotting.a;
  for (int64_t index = 0; index < dotting.segment_count; ++index) {
    const Segment& segment = dotting.segments[index];
    const int64_t end = segment.start + segment.length;
    const int64_t whole_end = Source::kIsFloat ? lesser(end, dotting.depth - kPair + 1) : end;
    SegmentSums<Source, kRows, kColumns> sums;
    int64_t k = segment.start, offset = k / kPair * Source::kBytes;
    for (; k < whole_end; k += kPair, a += kPair, offset += Source::kBytes) {
      sums.template add<false>(a, dotting.a_row, b, offset, 0);
    }
    if constexpr (Source::kIsFloat) {
      if (k < end) sums.template add<true>(a, dotting.a_row, b, offset, dotting.depth - k);
    }
    DEMITASSE_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      const int64_t entry = column_at(i) * dotting.groups + segment.group;
      DEMITASSE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Floats& total = totals[row][i];
        if (!Source::kIsFloat && dotting.is_exact) {
          total = Floats(UInts(total) + UInts(__builtin_convertvector(sums.of(row, i), Ints)));
        } else if (!Source::kIsFloat) {
          const Floats share = splat(segment.totals[dotting.first_row + row] / kLanes);
          total += (sums.of(row, i) - share * dotting.zeros[entry]) * dotting.scales[entry];
        } else {
          total += sums.of(row, i);
        }
      }
    }
  }
  DEMITASSE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    std::byte* to = dotting.sums + row * dotting.sums_row_bytes;
    DEMITASSE_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      if (dotting.is_exact) {
        store_as(to + 4 * column_at(i), total_of(UInts(totals[row][i])));
      } else {
        store_as(to + 4 * column_at(i), total_of(totals[row][i]));
      }
    }
  }
}

template <typename Source, int kRows>
void dot(const Dotting& given) {
  if constexpr (kHasByteDot<Source>) {
    if (given.is_exact) return dot_bytes<kRows>(given);
  }
  constexpr int kColumns = kRows <= 2 || kRegisters > 16 ? 4 : 2;
  const Dotting dotting = given;
  const int64_t apart = (dotting.columns + kColumns - 1) / kColumns;
  for (int64_t first = 0; first < apart; ++first) {
    dot_columns<Source, kRows, kColumns>(dotting, first, apart);
  }
}

template <typename Source>
void arrange(float* a, int64_t count) {
  for (int64_t k = 0; k < count; k += kPair) {
    const Pair pair = as_read<Source>(load(a + k), load(a + k + kLanes));
    store(a + k, pair.first);
    store(a + k + kLanes, pair.second);
  }
}

/// Where the stretch of equal groups that begins at `begin` ends.
DEMITASSE_INLINE int64_t end_of_group(const int64_t* group_of, int64_t begin, int64_t last) {
  int64_t end = begin + 1;
  while (end < last && group_of[end] == group_of[begin]) ++end;
  return end;
}

template <typename Source>
DEMITASSE_INLINE void decode_by_lines(const Coding& coding, const CodeTables& tables,
                                      const Decoding& block) {
  const int64_t last = block.first_line + block.lines;
  for (int64_t begin = block.first_line, end = 0; begin < last; begin = end) {
    end = end_of_group(tables.group_of, begin, last);
    const int64_t group = tables.group_of[begin];
    const bool exists = group >= 0 && group < coding.groups;
    for (int64_t at = 0; at < block.positions; at += kPair) {
      const int64_t position = block.first_position + at,
                    entry = group * coding.positions + position;
      const auto pair_in = [&](const float* table) {
        return exists ? Pair{load(table + entry), load(table + entry + kLanes)} : Pair{};
      };
      const Pair zeros = pair_in(tables.zeros), scales = pair_in(tables.scales);
      const std::byte* from =
          block.codes + begin * block.line_bytes + position * Source::kBytes / kPair;
      float* to = block.to + (begin - block.first_line) * block.to_line + at;
      const bool has_second = at + kLanes < block.positions;
      for (int64_t line = begin; line < end;
           ++line, from += block.line_bytes, to += block.to_line) {
        const Pair codes = in_order<Source>(Source::read(from));
        store(to, (codes.first - zeros.first) * scales.first);
        if (has_second) store(to + kLanes, (codes.second - zeros.second) * scales.second);
      }
    }
  }
}

template <typename Source>
DEMITASSE_INLINE void decode_by_positions(const Coding& coding, const CodeTables& tables,
                                          const Decoding& block) {
  constexpr int kInByte = kPair / Source::kBytes;
  const int64_t last = block.first_position + block.positions;
  for (int64_t begin = block.first_position, end = 0; begin < last; begin = end) {
    end = end_of_group(tables.group_of, begin, last);
    const int64_t group = tables.group_of[begin];
    const bool exists = group >= 0 && group < coding.groups;
    for (int64_t i = 0; i < block.lines; ++i) {
      const int64_t line = block.first_line + i, entry = line * coding.groups + group;
      const float zero = exists ? tables.zeros[entry] : 0,
                  scale = exists ? tables.scales[entry] : 0;
      const std::byte* from = block.codes + line * block.line_bytes + begin / kInByte;
      float* to = block.to + i * block.to_line + (begin - block.first_position);
      int64_t left = end - begin;
      if (begin % kInByte != 0) {
        *to++ = (in_order<Source>(Source::read(from++)).first[1] - zero) * scale;
        --left;
      }
      for (; left > 0; left -= kPair, from += Source::kBytes, to += kPair) {
        const Pair codes = in_order<Source>(Source::read(from));
        store_up_to(to, (codes.first - zero) * scale, left);
        if (left > kLanes) store_up_to(to + kLanes, (codes.second - zero) * scale, left - kLanes);
      }
    }
  }
}

template <typename Source>
void decode(const Coding& coding, const CodeTables& tables, const Decoding& given) {
  // A copy, which the compiler knows that no store changes.
  const Decoding block = given;
  coding.groups_lines ? decode_by_lines<Source>(coding, tables, block)
                      : decode_by_positions<Source>(coding, tables, block);
}

template <typename Source>
const Streams& streams_of() {
  static constexpr Streams kStreams = {
      {mix<Source, 1>, mix<Source, 2>, mix<Source, 3>, mix<Source, 4>},
      {dot<Source, 1>, dot<Source, 2>, dot<Source, 3>, dot<Source, 4>},
      mix_streams<Source>,
      arrange<Source>,
      []() -> Decoder {
        if constexpr (!Source::kIsFloat) return decode<Source>;
        return nullptr;
      }(),
      kLanes};
  return kStreams;
}

template <typename Byte>
const Streams& streams_of_codes(bool has_nibbles) {
  return has_nibbles ? streams_of<Nibbles<Byte>>() : streams_of<Plain<Byte>>();
}

const Streams& streams_for(DType stored, bool has_nibbles) {
  if (stored == DType::kInt8) return streams_of_codes<int8_t>(has_nibbles);
  if (stored == DType::kUInt8) return streams_of_codes<uint8_t>(has_nibbles);
  if (stored == DType::kFloat16) return streams_of<Plain<Float16>>();
  return stored == DType::kBFloat16 ? streams_of<Plain<BFloat16>>() : streams_of<Plain<float>>();
}

}  // namespace

template <>
const StreamTable& table_for<StreamTable, kIsa.features>() {
  static constexpr StreamTable kTable = {streams_for};
  return kTable;
}

}  // namespace demitasse::kernels

// The inner loops of products with few rows. They read the right operand once, where it lies.
#pragma once

#include "backends/cpu/kernels/gemm/codes.h"

namespace demitasse::kernels {

/// The most rows that one call takes.
inline constexpr int kStreamRows = 4;

/// A core reads memory half again as fast as several distant streams, with no prefetch
/// instructions.
inline constexpr int kMemoryStreams = 4;

/// int32 holds sums of this many products of an int16 and a byte.
inline constexpr int kMaxFixedDepth = 256;

/// float32 sums this many products of bytes exactly.
inline constexpr int64_t kMaxExactTerms = 1024;
/// A vector has at least four lanes.
inline constexpr int64_t kLongestExactSegment = 4 * kMaxExactTerms;

struct StreamOperands {
  const float* a;
  int64_t a_row;
  const std::byte* b;
  int64_t b_line_bytes;
  /// float32, or int32 for an exact product of bytes. Each row has room for two more vectors.
  std::byte* sums;
  int64_t sums_row_bytes;
  bool is_exact;
};

/// sums += a b, where the lines of b are `depth` of its rows, which are all in one group.
struct Mixing : StreamOperands {
  int64_t depth;
  int64_t columns;
  /// By column; null for plain numbers.
  const float* scales;
  const float* zeros;
  /// Whether `a` may be held to 16 bits of its largest element. The depth must allow that.
  bool may_round;
};

/// Neighbouring positions that are all in one group.
struct Segment {
  /// Multiples of two vectors. Positions that are not its own have zeros in `a`.
  int64_t start;
  int64_t length;
  int64_t group;
  /// The sum of its part of each row of `a`.
  float totals[2 * kStreamRows];
};

/// sums = a b, where the lines of b are its columns. `a` holds the segments one after the other,
/// as `arrange` leaves them.
struct Dotting : StreamOperands {
  int64_t depth;
  int64_t columns;
  const Segment* segments;
  int64_t segment_count;
  /// Which of the segments' totals belongs to the first row.
  int64_t first_row;
  /// [columns, groups]; null for plain numbers.
  const float* scales;
  const float* zeros;
  int64_t groups;
};

struct Streams {
  /// By the number of rows, less one. `mix` is for a few lines, and prefetches the next ones.
  void (*mix[kStreamRows])(const Mixing& mixing);
  void (*dot[kStreamRows])(const Dotting& dotting);
  /// For one row, and a depth that is a multiple of `kMemoryStreams`. The scratch is a row of sums,
  /// with room for eight more vectors.
  void (*mix_streams)(const Mixing& mixing, float* scratch);
  /// Puts a multiple of two vectors of `a` in the order in which `dot` meets the elements of b.
  void (*arrange)(float* a, int64_t count);
  /// Null for floats.
  Decoder decode;
  int lanes;
};

struct StreamTable {
  static constexpr bool kMultipliesIntegers = true;

  /// For float16, bfloat16, float32, int8 and uint8.
  const Streams& (*streams_for)(DType stored, bool has_nibbles);
};

}  // namespace demitasse::kernels

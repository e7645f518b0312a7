// Quantized matrices: weight = (code - zero) * scale, with a zero and a scale for each group.
#pragma once

#include <cstddef>
#include <cstdint>

#include "demitasse/dtype.h"

namespace demitasse::kernels {

/// A *line* is what is contiguous in memory: a row, or a column if the matrix is transposed.
struct Coding {
  /// Whether a byte holds two neighbours in a line, the first in its lower half.
  bool has_nibbles = false;
  /// If set, a group is a set of lines, and the tables are [groups, positions]. Otherwise it is a
  /// set of positions, and they are [lines, groups].
  bool groups_lines = false;
  int64_t groups = 1;
  /// The length of a line.
  int64_t positions = 0;
};

struct CodeTables {
  const float* scales = nullptr;
  const float* zeros = nullptr;
  /// The group of each line or position. One that is out of range has weights of zero.
  const int64_t* group_of = nullptr;
};

/// A rectangle of weights, to be written as float32. It starts at an even position. The last vector
/// of each line of `to` may be filled up with anything.
struct Decoding {
  /// The whole matrix, whose lines are `line_bytes` apart.
  const std::byte* codes;
  int64_t line_bytes;
  int64_t first_line;
  int64_t lines;
  int64_t first_position;
  int64_t positions;
  float* to;
  int64_t to_line;
};

using Decoder = void (*)(const Coding& coding, const CodeTables& tables, const Decoding& block);

}  // namespace demitasse::kernels

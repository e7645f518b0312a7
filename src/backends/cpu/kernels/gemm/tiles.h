// The register-tile kernels under every dense product, and the routines that lay out their
// operands.
//
// Operands are arrays of words. A word is a float32, a float64, or a few narrower elements that are
// neighbours along the contracted axis, the depth.
#pragma once

#include <cstddef>
#include <cstdint>

#include "demitasse/dtype.h"

namespace demitasse::kernels {

/// c[rows, columns] = addend + a[rows, depth] b[depth, columns], for at most one panel of columns.
/// Strides are in bytes, and the depth is in words.
struct PanelProduct {
  /// Where a kernel takes several rows together, their words lie side by side, and `a_row` is its
  /// share of the distance from one such group to the next.
  const std::byte* a;
  int64_t a_row;
  int64_t a_step;
  const std::byte* b;
  int64_t b_step;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// Of the compute type, or null for zero. It may be `c`.
  const std::byte* addend;
  int64_t addend_row;
  std::byte* c;
  int64_t c_row;
  DType c_type;
  /// What the next product will need, to be brought into cache meanwhile.
  const std::byte* upcoming;
  int64_t upcoming_bytes;
};

struct TileKernel {
  void (*multiply)(const PanelProduct& product);
  int lanes;
  /// The rows and columns of the main tile.
  int rows;
  int columns;
  /// The widest tile, which the last panel may use.
  int max_columns;
  /// The room for a panel in the cache that the kernel reads from.
  int near_bytes = 24 << 10;

  /// The depth, in words, at which a panel stays in that cache while the rows pass.
  constexpr int64_t near_depth(int64_t word_bytes = 4) const {
    return near_bytes / word_bytes / columns;
  }
};

/// A kernel that an instruction set lacks, or has a better one for, has no function.
struct TileTable {
  static constexpr bool kMultipliesIntegers = true;

  TileKernel float32;
  TileKernel float64;
  TileKernel bfloat16_pairs;
  /// The sums of integers are int32.
  TileKernel int16_pairs;
  TileKernel byte_quads;
  /// These take two rows together.
  TileKernel bfloat16_quads;
  TileKernel byte_octets;
};

/// A matrix with contiguous rows to be turned into words. Rows are written as whole vectors, and
/// filled up with zeros.
struct Repack {
  const std::byte* from;
  /// In elements.
  int64_t from_row;
  std::byte* to;
  /// In words.
  int64_t to_row;
  int64_t rows;
  int64_t columns;
};

struct Repackers {
  using Function = void (*)(const Repack& block);
  /// The depth runs along each row, and stays there.
  Function depth_along;
  /// The depth runs down each column, and stays there.
  Function depth_down;
  /// The depth runs along each row, and is turned to run down each column.
  Function transpose;
};

/// For elements stored as `stored`, and rounded to `dtype` if that is narrower.
using RepackerChoice = Repackers (*)(DType stored, DType dtype);

/// For each of `count` windows sliding along an image row, a stretch of `length` elements that is a
/// part of one row of the unfolded matrix. All distances are in elements.
struct Stretches {
  /// Where the first stretch starts in the image row. What lies outside [0, limit) is padding.
  int64_t start;
  int64_t step;
  int64_t limit;
  int64_t length;
  int64_t count;
  int64_t matrix_row;
};

/// Up to a vector past each stretch of `to` may be rewritten.
using StretchFunction = void (*)(const Stretches& stretches, const std::byte* from, std::byte* to);

struct PackingTable {
  /// To words of the compute type, or from int8 to float32.
  RepackerChoice widened;
  /// To pairs of bfloat16. Only with AVX512-BF16.
  RepackerChoice paired;
  /// From int8 to pairs of int16.
  RepackerChoice byte_pairs;
  /// To words of four or eight elements. Only on Arm.
  RepackerChoice byte_quads;
  RepackerChoice bfloat16_quads;
  RepackerChoice byte_octets;
  /// Copies from an image row to the matrix, whose type is `dtype` or its compute type.
  StretchFunction (*unfold)(DType dtype, DType matrix);
  /// Adds from the matrix to an image row, both of the compute type `dtype`.
  StretchFunction (*fold)(DType dtype);
  /// to[i] = from[i] + from[stride + i] + ..., over `terms` arrays of the compute type of `dtype`.
  void (*sum)(const std::byte* from, int64_t stride, int64_t terms, std::byte* to, DType dtype,
              int64_t count, bool accumulate);
};

}  // namespace demitasse::kernels

// The inner loops of depthwise convolution.
//
// They work on a box of pixels that has been staged: widened, padded with zeros, and cut down to
// one block of channels, two vectors wide. Offsets and steps are in bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "demitasse/dtype.h"

namespace demitasse::kernels {

/// One plane of a box. Only the rectangle of `rows` by `columns` at `top` and `left` is data.
struct StagedPlane {
  const std::byte* from;
  int64_t from_row;
  int64_t from_pixel;
  std::byte* to;
  int64_t height;
  int64_t width;
  int64_t top;
  int64_t left;
  int64_t rows;
  int64_t columns;
  /// How many channels exist from the block's first on.
  int64_t channels;
  /// Whether the padding is still in place from the previous block.
  bool is_padded;
};

/// Counted in pixels of a block.
struct DepthwiseTap {
  uint32_t in_box;
  uint32_t in_weights;
};

/// Where the next sweep's pixels lie before they are staged, or where its results go. They are
/// fetched into the cache during this one, which would otherwise leave memory idle.
struct Upcoming {
  /// Of the last byte of the first pixel's block. It may lie outside any array.
  uintptr_t address;
  int64_t row;
  int64_t pixel;
};

/// A rectangle of windows over a staged box.
struct DepthwiseSweep {
  const std::byte* box;
  int64_t box_row;
  int64_t box_pixel;
  int64_t rows;
  int64_t columns;
  const DepthwiseTap* taps;
  int64_t tap_count;
  /// The taps come in groups of this many, whose pixels lie side by side in rising order.
  int64_t span;
  /// A pixel for each step of a window, and one for each window.
  Upcoming source;
  Upcoming destination;
};

struct DepthwiseOutput {
  std::byte* data;
  int64_t row;
  int64_t pixel;
  int64_t channels;
};

struct DepthwiseLoops {
  void (*stage)(const StagedPlane& plane);
  /// Each window's sum of pixels times weights.
  void (*convolve)(const DepthwiseSweep& sweep, const std::byte* weights,
                   const DepthwiseOutput& output);
  /// Adds to each tap's sum its pixels times the windows' own in `dy`, a box with rows of `dy_row`.
  void (*correlate)(const DepthwiseSweep& sweep, const std::byte* dy, int64_t dy_row,
                    std::byte* sums);
  /// Gathers `channels` sums from blocks that lie `stride` apart.
  void (*join_blocks)(const std::byte* from, int64_t stride, std::byte* to, int64_t channels,
                      bool accumulate);
  int64_t block_channels;
  int64_t block_bytes;
};

struct DepthwiseTable {
  /// `stage` reads, and `convolve` writes, this type.
  DepthwiseLoops (*loops)(DType dtype);
};

}  // namespace demitasse::kernels

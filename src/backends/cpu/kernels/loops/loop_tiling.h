// Cutting a loop into tiles that fit the first-level cache.
#pragma once

#include <array>

#include "backends/cpu/kernels/loops/loop.h"
#include "backends/cpu/threading/threads.h"

namespace demitasse::kernels {

/// A block of the loop's last two axes.
struct Tile {
  /// Every axis but two has an extent of at least two, so a loop cannot have this many.
  static constexpr size_t kMaxAxes = 56;

  /// The index of its first element.
  std::array<int64_t, kMaxAxes> origin;
  int64_t rows;
  int64_t columns;
};

struct TileLimits {
  int64_t elements;
  int64_t columns;
  /// From this width, a loop that has a value per row takes one row at a time.
  int64_t long_row = INT64_MAX;
  /// Rows are best taken in multiples of this.
  int64_t row_group = 1;
};

class Tiling {
 public:
  /// Rearranges the axes of `spec`, leaving at least two.
  Tiling(LoopSpec& spec, const TileLimits& limits);

  int64_t count() const { return count_; }
  /// The extents of all tiles but those at the edges.
  int64_t rows() const { return steps_[steps_.size() - 2]; }
  int64_t columns() const { return steps_.back(); }
  bool spans_columns() const { return columns() == shape_.back(); }

  Tile tile(int64_t index) const;
  void advance(Tile& tile) const;
  /// Bounds on the offsets that some of the tiles reach with these strides, none negative.
  Range reach(Range tiles, const Strides& strides) const;

 private:
  void measure(Tile& tile) const;

  Shape shape_;
  Shape steps_;
  /// The axes, from the one that changes most slowly from tile to tile.
  Axes order_;
  int64_t count_ = 1;
};

inline int64_t offset_of(const Tile& tile, const LoopOperand& operand) {
  int64_t offset = operand.offset;
  for (size_t axis = 0; axis < operand.strides.size(); ++axis) {
    offset += tile.origin[axis] * operand.strides[axis];
  }
  return offset;
}

}  // namespace demitasse::kernels

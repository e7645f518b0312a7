#include "backends/cpu/kernels/loops/loop_tiling.h"

#include <algorithm>
#include <cstdlib>

namespace demitasse::kernels {
namespace {

/// Tiles with fewer elements spend their time on dispatch.
constexpr int64_t kSmallTile = 64;
/// A transposed tile touches one cache line for each column.
constexpr int64_t kTransposedColumns = 32;

int64_t distinct_elements(const Shape& shape, const Strides& strides) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) count *= strides[axis] != 0 ? shape[axis] : 1;
  return count;
}

void permute(LoopSpec& spec, const Axes& axes) {
  spec.shape = permuted(spec.shape, axes);
  spec.for_each_strides([&](Strides& strides) { strides = permuted(strides, axes); });
}

/// The strides of a store, or else of a load, that touches a new element at every index.
const Strides* leading_strides(const LoopSpec& spec) {
  for (const LoopSink& sink : spec.sinks) {
    if (!sink.fold) return &sink.target.strides;
  }
  for (const LoopOperand& load : spec.loads) {
    const bool full = distinct_elements(spec.shape, load.strides) == element_count(spec.shape);
    if (full && load.slot != LoopOperand::kPositions) return &load.strides;
  }
  return nullptr;
}

/// The axis along which a large load is contiguous, if that is not the last; else -1.
int64_t transposed_axis(const LoopSpec& spec) {
  for (const LoopOperand& load : spec.loads) {
    if (load.slot == LoopOperand::kPositions || std::abs(load.strides.back()) <= 1) continue;
    const auto found = std::ranges::find(load.strides, 1);
    if (found != load.strides.end()) return found - load.strides.begin();
  }
  return -1;
}

void make_row_axis(LoopSpec& spec, int64_t axis) {
  Axes axes = all_axes(std::ssize(spec.shape));
  std::rotate(axes.begin() + axis, axes.begin() + axis + 1, axes.end() - 1);
  permute(spec, axes);
}

}  // namespace

void simplify_axes(LoopSpec& spec) {
  Axes axes = all_axes(std::ssize(spec.shape));
  std::erase_if(axes, [&](int64_t axis) { return spec.shape[axis] == 1; });
  if (const Strides* lead = leading_strides(spec)) {
    std::ranges::stable_sort(
        axes, [&](int64_t a, int64_t b) { return std::abs((*lead)[a]) > std::abs((*lead)[b]); });
  }
  Axes kept;
  for (const int64_t axis : axes) {
    bool even = !kept.empty() && spec.shape[axis] != 0 && spec.shape[kept.back()] != 0;
    spec.for_each_strides([&](const Strides& strides) {
      even = even && strides[kept.back()] == strides[axis] * spec.shape[axis];
    });
    if (even) {
      spec.shape[axis] *= spec.shape[kept.back()];
      kept.pop_back();
    }
    kept.push_back(axis);
  }
  permute(spec, kept);
}

Tiling::Tiling(LoopSpec& spec, const TileLimits& limits) {
  const int64_t capacity = limits.elements;
  simplify_axes(spec);
  while (spec.shape.size() < 2) {
    spec.shape.insert(spec.shape.begin(), 1);
    spec.for_each_strides([](Strides& strides) { strides.insert(strides.begin(), 0); });
  }
  const size_t row_axis = spec.shape.size() - 2;
  const int64_t width = std::max<int64_t>(spec.shape.back(), 1);
  const int64_t transposed = transposed_axis(spec);
  if (transposed >= 0) {
    make_row_axis(spec, transposed);
  } else if (spec.shape[row_axis] * width < kSmallTile) {
    make_row_axis(spec,
                  std::max_element(spec.shape.begin(), spec.shape.end() - 1) - spec.shape.begin());
  }
  shape_ = spec.shape;
  const int64_t height = std::max<int64_t>(shape_[row_axis], 1);

  const int64_t widest = transposed < 0
                             ? limits.columns
                             : std::max(kTransposedColumns, capacity / height / kBlock * kBlock);
  const int64_t columns =
      width <= widest ? width : round_up(ceil_div(width, ceil_div(width, widest)), kBlock);
  const bool scalar_per_row = std::ranges::any_of(spec.loads, [&](const LoopOperand& load) {
    return load.strides.back() == 0 && load.strides[row_axis] != 0;
  });
  const bool single_rows = columns >= limits.long_row && scalar_per_row;
  steps_.assign(shape_.size(), 1);
  int64_t rows = capacity / columns;
  if (rows > limits.row_group && rows < height) rows -= rows % limits.row_group;
  steps_[row_axis] = single_rows ? 1 : std::clamp<int64_t>(rows, 1, height);
  steps_.back() = columns;
  for (size_t axis = 0; axis < shape_.size(); ++axis)
    count_ *= ceil_div(shape_[axis], steps_[axis]);

  // Tasks that each own some columns of a wide reduction need no copy of the whole result.
  order_ = all_axes(std::ssize(shape_));
  const bool keeps_columns = std::ranges::any_of(spec.sinks, [](const LoopSink& sink) {
    return sink.fold && sink.target.strides.back() != 0;
  });
  if (keeps_columns && width >= 16 * columns) {
    std::rotate(order_.begin(), order_.end() - 1, order_.end());
  }
}

void Tiling::measure(Tile& tile) const {
  const size_t last = shape_.size() - 1;
  tile.rows = std::min(steps_[last - 1], shape_[last - 1] - tile.origin[last - 1]);
  tile.columns = std::min(steps_[last], shape_[last] - tile.origin[last]);
}

Tile Tiling::tile(int64_t index) const {
  Tile tile;  // NOLINT(*-member-init): only the loop's own axes are read.
  for (size_t i = order_.size(); i-- > 0;) {
    const int64_t axis = order_[i];
    const int64_t along = index == 0 ? 1 : ceil_div(shape_[axis], steps_[axis]);
    tile.origin[axis] = index % along * steps_[axis];
    index /= along;
  }
  measure(tile);
  return tile;
}

void Tiling::advance(Tile& tile) const {
  for (size_t i = order_.size(); i-- > 0;) {
    const int64_t axis = order_[i];
    tile.origin[axis] += steps_[axis];
    if (tile.origin[axis] < shape_[axis]) break;
    tile.origin[axis] = 0;
  }
  measure(tile);
}

Range Tiling::reach(Range tiles, const Strides& strides) const {
  const Tile first = tile(tiles.begin);
  const Tile last = tile(tiles.end - 1);
  Range range{0, 1};
  bool wraps = false;
  for (const int64_t axis : order_) {
    const int64_t end =
        wraps ? shape_[axis] : std::min(last.origin[axis] + steps_[axis], shape_[axis]);
    range.begin += wraps ? 0 : first.origin[axis] * strides[axis];
    range.end += (end - 1) * strides[axis];
    wraps = wraps || first.origin[axis] != last.origin[axis];
  }
  return range;
}

}  // namespace demitasse::kernels

// How a convolution is cut into Winograd tiles, and how its weights are laid out at the points.
#pragma once

#include "backends/cpu/kernels/conv/convolution.h"
#include "backends/cpu/kernels/conv/winograd.h"
#include "backends/cpu/kernels/gemm/gemm.h"

namespace demitasse::kernels {

/// A convolution as tiles from a source, which is x or dy, to a destination. The input gradient is
/// the convolution of dy with the weights turned about.
class WinogradTiling {
 public:
  /// The images on one side of the convolution.
  struct Side {
    int64_t height;
    int64_t width;
    int64_t channels;
    int64_t element_bytes;
    /// A tile's extent, and how far the first starts before the image.
    int extent;
    int64_t top = 0;
    int64_t left = 0;
  };

  WinogradTiling(const Convolution& conv, size_t shape);

  const WinogradShape& shape() const { return shape_; }
  const Side& source() const { return source_; }
  const Side& destination() const { return destination_; }
  int64_t count() const { return count_; }

  /// Calls `visit(tile, position in the range)` for some channels of a range of tiles.
  template <typename Visitor>
  void for_each(const Side& side, Range tiles, Range channels, int64_t point_stride,
                const Visitor& visit) const {
    const int64_t pixel = side.channels * side.element_bytes;
    const auto clip = [&](int64_t at) {
      return static_cast<int>(std::clamp<int64_t>(at, 0, side.extent));
    };
    for_each_window_run(grid_, tiles, [&](const WindowRun& run) {
      const int64_t y = run.at[1] * shape_.outputs() - side.top;
      for (int64_t i = 0; i < run.count; ++i) {
        const int64_t x = (run.at[2] + i) * shape_.outputs() - side.left;
        visit(
            WinogradTile{((run.image * side.height + y) * side.width + x) * pixel +
                             channels.begin * side.element_bytes,
                         side.width * pixel, pixel, clip(-y), clip(side.height - y), clip(-x),
                         clip(side.width - x), channels.end - channels.begin, point_stride, false},
            run.pixel + i - tiles.begin);
      }
    });
  }

 private:
  WinogradShape shape_;
  Side source_;
  Side destination_;
  /// Its output pixels are the tiles.
  Window grid_;
  int64_t count_;
};

/// Transformed weights, or sums for their gradient: [panel][point][source channel][column].
class WinogradWeights {
 public:
  WinogradWeights(Isa isa, const Convolution& conv, size_t shape);

  const Panels& panels() const { return panels_; }
  /// The odd number of rows keeps the points from sharing cache sets.
  int64_t point_stride(int64_t panel) const { return (depth_ | 1) * panels_.step(panel); }
  /// For the one past the last panel, the size of the whole.
  int64_t offset(int64_t panel) const {
    return panels_.padded(panels_.start(panel)) * (depth_ | 1) * shape_.points() * 4;
  }
  int64_t bytes() const { return round_up(offset(panels_.count()), 64); }

  /// Fills a range of panels, of which the first is at `to`, for a range of source channels.
  void transform(const std::byte* weights, Range range, Range depth, std::byte* to,
                 std::byte* scratch) const;
  int64_t scratch_bytes(int64_t panels) const;
  /// From the sums of a range of panels, of which the first is at `from`, to the whole gradient.
  void transform_back(const std::byte* from, Range range, std::byte* gradient,
                      bool accumulate) const;

 private:
  int64_t tap_stride(int64_t panels) const;

  WinogradShape shape_;
  bool turned_;
  int64_t depth_;
  int64_t columns_;
  int64_t element_bytes_;
  Panels panels_;
  PanelPacker packer_;
  WinogradTransforms transforms_;
};

}  // namespace demitasse::kernels

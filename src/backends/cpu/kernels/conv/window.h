// The geometry of a window sliding over images, for convolution and pooling.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/threading/threads.h"
#include "base/shape.h"

namespace demitasse::kernels {

struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// Before the input. The padding after it follows from the extents.
  int64_t padding = 0;

  /// The input position that tap `tap` of window `index` reads.
  int64_t position(int64_t index, int64_t tap) const {
    return index * stride + tap * dilation - padding;
  }
  bool holds(int64_t position) const { return position >= 0 && position < input; }
  /// From the first tap to the last, inclusive.
  int64_t span() const { return (size - 1) * dilation + 1; }
  int64_t padding_after() const {
    return std::max<int64_t>(0, (output - 1) * stride + span() - input - padding);
  }
};

struct Window {
  /// Depth, height and width. Images with fewer axes have trivial leading ones.
  std::array<WindowAxis, 3> axes;

  int64_t taps() const { return axes[0].size * axes[1].size * axes[2].size; }
  int64_t input_pixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_pixels() const { return axes[0].output * axes[1].output * axes[2].output; }
};

/// Windows that are neighbours along the width.
struct WindowRun {
  int64_t image;
  /// The output position of the first.
  std::array<int64_t, 3> at;
  /// Its row-major index among the output pixels of all images.
  int64_t pixel;
  int64_t count;
};

/// Calls `visit(run)` for each part of a range of output pixels that lies in one row.
template <typename Visitor>
void for_each_window_run(const Window& window, Range pixels, const Visitor& visit) {
  const auto& [depth, height, width] = window.axes;
  const int64_t row = pixels.begin / width.output;
  const int64_t plane = row / height.output;
  WindowRun run = {plane / depth.output,
                   {plane % depth.output, row % height.output, pixels.begin % width.output},
                   pixels.begin,
                   0};
  for (; run.pixel < pixels.end; run.pixel += run.count) {
    run.count = std::min(width.output - run.at[2], pixels.end - run.pixel);
    visit(run);
    run.at[2] = 0;
    if (++run.at[1] < height.output) continue;
    run.at[1] = 0;
    if (++run.at[0] < depth.output) continue;
    run.at[0] = 0;
    ++run.image;
  }
}

}  // namespace demitasse::kernels

#include "backends/cpu/kernels/conv/pooling.h"

#include <cstring>

#include "backends/cpu/kernels/conv/pooling_loops.h"
#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/tiles.h"
#include "backends/cpu/kernels/partial_sums.h"
#include "base/message.h"

namespace demitasse::kernels {
namespace {

/// The input positions of one window that are not padding.
Range clipped(const WindowAxis& axis, int64_t index) {
  const int64_t start = axis.position(index, 0);
  const int64_t begin = std::clamp<int64_t>(start, 0, axis.input);
  return {begin, std::clamp(start + axis.size, begin, axis.input)};
}

class PoolingKernel final : public Kernel {
 public:
  PoolingKernel(const Target& target, const Pooling& pooling)
      : target_(target),
        pooling_(pooling),
        element_bytes_(static_cast<int64_t>(size_of(pooling.dtype))),
        sum_bytes_(static_cast<int64_t>(size_of(compute_type(pooling.dtype)))),
        pixels_(pooling.images * pooling.window.output_pixels()) {
    int64_t max_taps = 1;
    for (const WindowAxis& axis : pooling.window.axes) {
      max_taps *= std::min(axis.size, axis.input);
      if (!is_gradient()) continue;
      adds_ |= axis.size > axis.stride && axis.output > 1;
      leaves_gaps_ |= axis.size < axis.stride || axis.output == 0 ||
                      axis.position(axis.output - 1, axis.size) < axis.input;
    }
    loop_ = dispatch<PoolingTable>(target.isa).loop(pooling.pass, pooling.dtype, adds_);
    const int64_t wanted = wanted_tasks(
        target, static_cast<double>(pixels_) * max_taps * ceil_div(pooling.channels, 2));
    taps_bytes_ = round_up(max_taps * 8, 64);
    thread_bytes_ = taps_bytes_;
    tasks_ = std::min(wanted, pixels_);
    if (adds_) {
      // Overlapping windows are summed in scratch, a whole image and some channels to a task.
      block_channels_ =
          std::min<int64_t>(round_up(pooling.channels, 16),
                            pooling.images * ceil_div(pooling.channels, 32) < wanted ? 16 : 32);
      thread_bytes_ += pooling.window.input_pixels() * block_channels_ * sum_bytes_;
      tasks_ = pooling.images * ceil_div(pooling.channels, block_channels_);
    }
  }

  void run(const Arguments& arguments) const override {
    if (leaves_gaps_ && !adds_) {
      const int64_t bytes = pooling_.window.input_pixels() * pooling_.channels * element_bytes_;
      parallel_for(pooling_.images, target_.threads, [&](int64_t image, int) {
        std::memset(arguments.output(0) + image * bytes, 0, bytes);
      });
    }
    parallel_for(tasks_, target_.threads, [&](int64_t task, int thread) {
      std::byte* scratch = arguments.scratch + thread * thread_bytes_;
      if (adds_) {
        sum_block(arguments, task, scratch);
      } else {
        visit(arguments, piece_of(pixels_, tasks_, task), {0, pooling_.channels}, scratch);
      }
    });
  }

  size_t scratch_bytes() const override { return target_.threads * thread_bytes_; }
  std::string implementation() const override { return concat("pool ", name_of(target_.isa)); }
  int64_t task_count() const override { return std::max<int64_t>(1, tasks_); }

 private:
  bool is_gradient() const { return pooling_.pass >= PoolPass::kMaxGrad; }

  void sum_block(const Arguments& arguments, int64_t task, std::byte* scratch) const {
    const int64_t blocks = ceil_div(pooling_.channels, block_channels_);
    const int64_t image = task / blocks;
    const int64_t first = task % blocks * block_channels_;
    const int64_t count = std::min(block_channels_, pooling_.channels - first);
    const int64_t inputs = pooling_.window.input_pixels();
    const int64_t outputs = pooling_.window.output_pixels();
    std::byte* sums = scratch + taps_bytes_;
    std::memset(sums, 0, thread_bytes_ - taps_bytes_);
    if (outputs > 0) {
      visit(arguments, {image * outputs, (image + 1) * outputs}, {first, first + count}, scratch);
    }
    const auto narrow = dispatch<PackingTable>(target_.isa).sum;
    for (int64_t pixel = 0; pixel < inputs; ++pixel) {
      const int64_t offset = (image * inputs + pixel) * pooling_.channels + first;
      narrow(sums + pixel * block_channels_ * sum_bytes_, 0, 1,
             arguments.output(0) + offset * element_bytes_, pooling_.dtype, count, false);
    }
  }

  /// Runs the loop over a range of windows, in runs that hold the same taps.
  void visit(const Arguments& arguments, Range pixels, Range channels, std::byte* scratch) const {
    const Window& window = pooling_.window;
    const WindowAxis& height = window.axes[1];
    const WindowAxis& width = window.axes[2];
    const int64_t whole_end = (width.input + width.padding - width.size) / width.stride + 1;
    auto* taps = reinterpret_cast<int64_t*>(scratch);
    PoolRun run = {.taps = taps,
                   .stride = width.stride,
                   .channels = channels.end - channels.begin,
                   .dx_pixel = adds_ ? block_channels_ : pooling_.channels,
                   .pixel = pooling_.channels};
    for_each_window_run(window, pixels, [&](const WindowRun& row) {
      const Range planes = clipped(window.axes[0], row.at[0]);
      const Range rows = clipped(height, row.at[1]);
      for (int64_t done = 0; done < row.count; done += run.windows) {
        const int64_t index = row.at[2] + done;
        const Range columns = clipped(width, index);
        const bool is_whole = columns.end - columns.begin == width.size;
        run.windows = is_whole ? std::min(row.count - done, whole_end - index) : 1;
        run.tap_count = 0;
        for (int64_t z = 0; z < planes.end - planes.begin; ++z) {
          for (int64_t y = 0; y < rows.end - rows.begin; ++y) {
            for (int64_t x = 0; x < columns.end - columns.begin; ++x) {
              taps[run.tap_count++] = (z * height.input + y) * width.input + x;
            }
          }
        }
        const int64_t corner =
            run.tap_count == 0
                ? 0
                : (planes.begin * height.input + rows.begin) * width.input + columns.begin;
        const auto offset = [&](int64_t pixel) {
          return (pixel * pooling_.channels + channels.begin) * element_bytes_;
        };
        point(run, arguments, offset(row.image * window.input_pixels() + corner),
              offset(row.pixel + done));
        if (adds_) run.dx = scratch + taps_bytes_ + corner * block_channels_ * sum_bytes_;
        loop_(run);
      }
    });
  }

  void point(PoolRun& run, const Arguments& arguments, int64_t in_x, int64_t in_y) const {
    const PoolPass pass = pooling_.pass;
    if (pass != PoolPass::kAverageGrad) run.x = arguments.input(0) + in_x;
    if (pass == PoolPass::kMaxSelect) run.t = arguments.input(1) + in_x;
    if (is_gradient()) {
      run.dy = arguments.input(pass == PoolPass::kMaxGrad ? 1 : 0) + in_y;
      run.dx = arguments.output(0) + in_x;
    } else {
      run.y = arguments.output(0) + in_y;
    }
  }

  Target target_;
  Pooling pooling_;
  int64_t element_bytes_;
  int64_t sum_bytes_;
  int64_t pixels_;
  bool adds_ = false;
  bool leaves_gaps_ = false;
  PoolingTable::Loop loop_;
  int64_t block_channels_ = 0;
  int64_t tasks_;
  int64_t taps_bytes_;
  int64_t thread_bytes_;
};

}  // namespace

KernelPointer make_pooling(const Target& target, const Pooling& pooling) {
  return std::make_unique<PoolingKernel>(target, pooling);
}

}  // namespace demitasse::kernels

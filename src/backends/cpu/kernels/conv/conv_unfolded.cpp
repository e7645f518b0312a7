// Convolution as a matrix product. Each row of the unfolded matrix holds one window's pixels, for
// one group. Only a block of rows exists at a time, in cache.
#include <cstring>

#include "backends/cpu/kernels/conv/convolution.h"
#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/matmul.h"
#include "backends/cpu/kernels/partial_sums.h"
#include "base/message.h"
#include "platform/machine.h"

namespace demitasse::kernels {
namespace {

/// The shape of the unfolded matrix, and the walk that pairs its stretches with the images'.
class Unfolding {
 public:
  Unfolding(const Convolution& conv, DType image, DType matrix)
      : channels_(conv.channels),
        group_channels_(conv.channels / conv.groups),
        columns_(conv.window.taps() * group_channels_),
        dtype_(matrix),
        image_bytes_(bytes_of(image)),
        matrix_bytes_(bytes_of(matrix)),
        // The last stretch may be followed by up to a vector of overrun.
        row_(spread_stride((columns_ + 16) * matrix_bytes_) / matrix_bytes_) {}

  int64_t columns() const { return columns_; }
  DType dtype() const { return dtype_; }
  int64_t row() const { return row_; }
  int64_t bytes(int64_t rows) const { return rows * row_ * matrix_bytes_; }

  /// Blocks that fit the cache, yet are tall enough to pay for streaming the weights.
  int64_t block_rows(int64_t pixels) const {
    const int64_t fitting = static_cast<int64_t>(l2_cache_size()) / 3 / bytes(1);
    return even_block(pixels, std::clamp<int64_t>(fitting, 96, 120), 6);
  }

  /// Calls `visit(stretches, image byte offset, matrix byte offset)`, from left to right.
  template <typename Visitor>
  void walk(const Window& window, Range pixels, int64_t group, const Visitor& visit) const {
    const WindowAxis& depth = window.axes[0];
    const WindowAxis& height = window.axes[1];
    const WindowAxis& width = window.axes[2];
    const int64_t joined = width.dilation == 1 && group_channels_ == channels_ ? width.size : 1;
    const int64_t image_row = width.input * channels_;
    for_each_window_run(window, pixels, [&](const WindowRun& run) {
      Stretches stretches = {0,   width.stride * channels_, 0, joined * group_channels_, run.count,
                             row_};
      int64_t column = (run.pixel - pixels.begin) * row_;
      for (int64_t i = 0; i < depth.size; ++i) {
        const int64_t z = depth.position(run.at[0], i);
        for (int64_t j = 0; j < height.size; ++j) {
          const int64_t y = height.position(run.at[1], j);
          const bool inside = depth.holds(z) && height.holds(y);
          const int64_t row = inside ? (run.image * depth.input + z) * height.input + y : 0;
          stretches.limit = inside ? image_row : 0;
          for (int64_t k = 0; k < width.size; k += joined, column += stretches.length) {
            stretches.start = width.position(run.at[2], k) * channels_ + group * group_channels_;
            visit(stretches, row * image_row * image_bytes_, column * matrix_bytes_);
          }
        }
      }
    });
  }

 private:
  int64_t channels_;
  int64_t group_channels_;
  int64_t columns_;
  DType dtype_;
  int64_t image_bytes_;
  int64_t matrix_bytes_;
  int64_t row_;
};

/// The type in which the product can read the unfolded matrix where it lies.
DType matrix_type(Isa isa, DType dtype) {
  return choose_product_kernel(isa, {dtype, dtype, dtype}).a.element;
}

/// The weights as right operands, one for each group.
Matmul weight_matrices(const Convolution& conv) {
  const int64_t unfolded = conv.weight_count() / conv.filters;
  const int64_t filters = conv.filters / conv.groups;
  const bool forward = conv.pass == ConvPass::kForward;
  return {.dtype = conv.dtype,
          .result = compute_type(conv.dtype),
          .batch = {conv.groups},
          .columns = forward ? filters : unfolded,
          .depth = forward ? unfolded : filters,
          .b = {{conv.stored_weights, forward ? conv.filters : 1, forward ? 1 : conv.filters},
                {filters}}};
}

class UnfoldedKernel : public Kernel {
 public:
  std::string implementation() const override { return concat("unfolded ", gemm_->description()); }

 protected:
  UnfoldedKernel(const Target& target, const Convolution& conv, DType image, DType matrix)
      : target_(target),
        conv_(conv),
        unfolding_(conv, image, matrix),
        pixels_(conv.images * conv.window.output_pixels()),
        group_filters_(conv.filters / conv.groups),
        wanted_tasks_(wanted_tasks(target, conv.flops() / 16)) {}

  const std::byte* weights(const Arguments& arguments, int64_t group, bool packed) const {
    return arguments.input(1) + group * (packed ? gemm_->panels().bytes()
                                                : group_filters_ * bytes_of(conv_.stored_weights));
  }

  void unfold(const std::byte* x, Range pixels, int64_t group, std::byte* matrix) const {
    const StretchFunction copy =
        dispatch<PackingTable>(target_.isa).unfold(conv_.dtype, unfolding_.dtype());
    unfolding_.walk(conv_.window, pixels, group,
                    [&](const Stretches& stretches, int64_t in_image, int64_t in_matrix) {
                      copy(stretches, x + in_image, matrix + in_matrix);
                    });
  }

  int64_t product_bytes() const { return unfolding_.bytes(block_rows_) + gemm_->scratch_bytes(); }

  Target target_;
  Convolution conv_;
  Unfolding unfolding_;
  int64_t pixels_;
  int64_t group_filters_;
  int64_t wanted_tasks_;
  int64_t block_rows_ = 0;
  std::optional<Gemm> gemm_;
};

class ForwardKernel final : public UnfoldedKernel {
 public:
  ForwardKernel(const Target& target, const Convolution& conv, bool packed)
      : UnfoldedKernel(target, conv, conv.dtype, matrix_type(target.isa, conv.dtype)),
        packed_(packed) {
    block_rows_ = packed ? unfolding_.block_rows(pixels_) : pixels_;
    gemm_.emplace(target.isa,
                  GemmProblem{{unfolding_.dtype(), conv.dtype, conv.result},
                              block_rows_,
                              group_filters_,
                              unfolding_.columns(),
                              {unfolding_.dtype(), unfolding_.row(), 1},
                              packed ? std::nullopt : std::optional(weight_matrices(conv).b.layout),
                              conv.filters});
    blocks_ = ceil_div(pixels_, block_rows_);
    const int64_t tasks = std::min<int64_t>(wanted_tasks_, target.threads);
    panel_pieces_ = std::min(gemm_->panels().count(), ceil_div(tasks, blocks_ * conv.groups));
  }

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), target_.threads, [&](int64_t task, int thread) {
      const Range panels = piece_of(gemm_->panels().count(), panel_pieces_, task % panel_pieces_);
      task /= panel_pieces_;
      const int64_t group = task % conv_.groups;
      const int64_t first = task / conv_.groups * block_rows_;
      const int64_t rows = std::min(block_rows_, pixels_ - first);
      std::byte* matrix = arguments.scratch + thread * product_bytes();
      unfold(arguments.input(0), {first, first + rows}, group, matrix);
      const int64_t offset = first * conv_.filters + group * group_filters_;
      gemm_->run(matrix, weights(arguments, group, packed_),
                 arguments.output(0) + offset * bytes_of(conv_.result),
                 {{0, rows}, panels, {0, unfolding_.columns()}}, false,
                 matrix + unfolding_.bytes(block_rows_));
    });
  }

  size_t scratch_bytes() const override { return target_.threads * product_bytes(); }
  int64_t task_count() const override { return blocks_ * conv_.groups * panel_pieces_; }

 private:
  bool packed_;
  int64_t blocks_;
  int64_t panel_pieces_;
};

/// Multiplies dy by the transposed weights, and folds the product back onto the image. A task owns
/// some whole images, or a band of one along its outermost axis.
class InputGradKernel final : public UnfoldedKernel {
 public:
  InputGradKernel(const Target& target, const Convolution& conv)
      : UnfoldedKernel(target, conv, compute_type(conv.dtype), compute_type(conv.dtype)) {
    while (axis_ < 2 && conv.window.axes[axis_].input == 1 && conv.window.axes[axis_].output == 1) {
      ++axis_;
    }
    const WindowAxis& axis = conv.window.axes[axis_];
    const int64_t image_bytes =
        conv.window.input_pixels() * conv.channels * bytes_of(unfolding_.dtype());
    // Windows that reach into two bands are multiplied for both, so bands should be much thicker.
    const int64_t overlap = std::max<int64_t>(0, axis.span() - axis.stride);
    const int64_t for_cache =
        std::min({ceil_div(image_bytes, static_cast<int64_t>(l2_cache_size()) / 4),
                  axis.input / (16 * overlap + 1), conv.window.output_pixels() / 96});
    const int64_t for_threads =
        std::min(ceil_div(std::min<int64_t>(wanted_tasks_, target.threads), conv.images),
                 axis.input / (overlap + 1));
    band_ =
        even_block(axis.input, ceil_div(axis.input, std::max<int64_t>({1, for_cache, for_threads})),
                   axis.stride);
    bands_ = ceil_div(axis.input, band_);
    if (bands_ == 1) {
      images_ = std::clamp<int64_t>(120 / conv.window.output_pixels(), 1,
                                    ceil_div(conv.images, wanted_tasks_));
    }
    sums_bytes_ =
        round_up(images_ * image_bytes / axis.input * std::min(band_, axis.input), 64) + 64;
    block_rows_ = unfolding_.block_rows(images_ * conv.window.output_pixels());
    gemm_.emplace(target.isa, GemmProblem{{conv.dtype, conv.dtype, unfolding_.dtype()},
                                          block_rows_,
                                          unfolding_.columns(),
                                          group_filters_,
                                          {conv.dtype, conv.filters, 1},
                                          std::nullopt,
                                          unfolding_.row()});
  }

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), target_.threads, [&](int64_t task, int thread) {
      run_task(arguments, task / bands_ * images_, task % bands_ * band_,
               arguments.scratch + thread * (sums_bytes_ + product_bytes()));
    });
  }

  size_t scratch_bytes() const override {
    return target_.threads * (sums_bytes_ + product_bytes());
  }
  int64_t task_count() const override { return ceil_div(conv_.images, images_) * bands_; }

 private:
  void run_task(const Arguments& arguments, int64_t image, int64_t start, std::byte* sums) const {
    const PackingTable& table = dispatch<PackingTable>(target_.isa);
    const WindowAxis& whole = conv_.window.axes[axis_];
    Window band = conv_.window;
    WindowAxis& axis = band.axes[axis_];
    int64_t first_window = 0;
    if (bands_ > 1) {
      axis.input = std::min(band_, whole.input - start);
      const int64_t reach = std::max<int64_t>(0, start + whole.padding - whole.span() + 1);
      first_window = std::min(whole.output, ceil_div(reach, whole.stride));
      const int64_t end = ceil_div(start + axis.input + whole.padding, whole.stride);
      axis.output = std::min(whole.output, end) - first_window;
      axis.padding = whole.padding + start - first_window * whole.stride;
    }
    const int64_t images = std::min(images_, conv_.images - image);
    const int64_t count = images * band.input_pixels() * conv_.channels;
    const int64_t pixels = images * band.output_pixels();
    const int64_t first_pixel =
        (image * whole.output + first_window) * (conv_.window.output_pixels() / whole.output);
    std::byte* matrix = sums + sums_bytes_;
    const StretchFunction add = table.fold(unfolding_.dtype());

    std::memset(sums, 0, sums_bytes_);
    for (int64_t first = 0; first < pixels; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, pixels - first);
      for (int64_t group = 0; group < conv_.groups; ++group) {
        const int64_t offset = (first_pixel + first) * conv_.filters + group * group_filters_;
        gemm_->run(arguments.input(0) + offset * bytes_of(conv_.dtype),
                   weights(arguments, group, true), matrix,
                   {{0, rows}, {0, gemm_->panels().count()}, {0, group_filters_}}, false,
                   matrix + unfolding_.bytes(block_rows_));
        unfolding_.walk(band, {first, first + rows}, group,
                        [&](const Stretches& stretches, int64_t in_image, int64_t in_matrix) {
                          if (stretches.limit > 0)
                            add(stretches, matrix + in_matrix, sums + in_image);
                        });
      }
    }
    const int64_t offset = (image * whole.input + start) *
                           (conv_.window.input_pixels() / whole.input) * conv_.channels;
    table.sum(sums, 0, 1, arguments.output(0) + offset * bytes_of(conv_.result), conv_.result,
              count, false);
  }

  size_t axis_ = 0;
  int64_t band_;
  int64_t bands_;
  int64_t images_ = 1;
  int64_t sums_bytes_;
};

class KernelGradKernel final : public UnfoldedKernel {
 public:
  KernelGradKernel(const Target& target, const Convolution& conv)
      : UnfoldedKernel(target, conv, conv.dtype, matrix_type(target.isa, conv.dtype)) {
    block_rows_ = unfolding_.block_rows(pixels_);
    gemm_.emplace(target.isa,
                  GemmProblem{{unfolding_.dtype(), conv.dtype, compute_type(conv.dtype)},
                              unfolding_.columns(),
                              group_filters_,
                              block_rows_,
                              {unfolding_.dtype(), 1, unfolding_.row()},
                              MatrixLayout{conv.dtype, conv.filters, 1},
                              conv.filters});
    // Cutting the filters repeats the unfolding, and cutting the pixels adds a copy of the result.
    const bool is_small = conv.weight_count() < 65536;
    const int64_t tasks = ceil_div(
        is_small ? wanted_tasks_ : std::min<int64_t>(wanted_tasks_, target.threads), conv.groups);
    while (panel_pieces_ * 2 <= std::min(tasks, gemm_->panels().count()) &&
           group_filters_ / panel_pieces_ >
               std::max<int64_t>(64, pixels_ * panel_pieces_ / tasks / 2)) {
      panel_pieces_ *= 2;
    }
    terms_ = std::min(ceil_div(tasks, panel_pieces_), ceil_div(pixels_, block_rows_));
    sums_.emplace(target, conv.result, conv.weight_count(), terms_);
  }

  void run(const Arguments& arguments) const override {
    parallel_for(task_count(), target_.threads, [&](int64_t task, int thread) {
      const Range panels = piece_of(gemm_->panels().count(), panel_pieces_, task % panel_pieces_);
      task /= panel_pieces_;
      const int64_t group = task % conv_.groups;
      const Range pixels = piece_of(pixels_, terms_, task / conv_.groups);
      std::byte* matrix = arguments.scratch + sums_->scratch_bytes() + thread * product_bytes();
      std::byte* result = sums_->term(arguments, task / conv_.groups) +
                          group * group_filters_ * bytes_of(compute_type(conv_.dtype));
      for (int64_t first = pixels.begin; first < pixels.end; first += block_rows_) {
        const int64_t rows = std::min(block_rows_, pixels.end - first);
        unfold(arguments.input(0), {first, first + rows}, group, matrix);
        const int64_t offset = first * conv_.filters + group * group_filters_;
        gemm_->run(matrix, arguments.input(1) + offset * bytes_of(conv_.dtype), result,
                   {{0, unfolding_.columns()}, panels, {0, rows}},
                   first > pixels.begin || sums_->accumulates(arguments),
                   matrix + unfolding_.bytes(block_rows_));
      }
    });
    sums_->finish(arguments);
  }

  size_t scratch_bytes() const override {
    return sums_->scratch_bytes() + target_.threads * product_bytes();
  }
  int64_t task_count() const override { return terms_ * conv_.groups * panel_pieces_; }

 private:
  int64_t panel_pieces_ = 1;
  int64_t terms_;
  std::optional<PartialSums> sums_;
};

}  // namespace

ConvMethod unfolded_method(Isa isa, const Convolution& conv) {
  const int64_t pixels = conv.images * conv.window.output_pixels();
  ConvMethod method;
  method.max_slabs = max_slabs(pixels, conv.weight_count() * 4);
  bool packed = false;
  if (conv.pass != ConvPass::kKernelGrad) {
    const Matmul weights = weight_matrices(conv);
    const int64_t bytes = packed_bytes(isa, weights);
    packed = conv.pass == ConvPass::kInputGrad || is_worth_packing(conv.weights, pixels, bytes);
    if (packed) {
      method.pack = [weights](const Target& target) { return make_panel_packing(target, weights); };
      method.packed_bytes = bytes;
    } else {
      method.max_slabs = 1;
    }
  }
  method.build = [conv, packed](const Target& target, int64_t images) -> KernelPointer {
    Convolution slab = conv;
    slab.images = images;
    if (conv.pass == ConvPass::kForward)
      return std::make_unique<ForwardKernel>(target, slab, packed);
    if (conv.pass == ConvPass::kInputGrad) return std::make_unique<InputGradKernel>(target, slab);
    return std::make_unique<KernelGradKernel>(target, slab);
  };
  return method;
}

}  // namespace demitasse::kernels

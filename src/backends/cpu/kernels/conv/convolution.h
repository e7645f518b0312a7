// Convolution and its two gradients: what is computed, and the choice of how.
#pragma once

#include <functional>

#include "backends/cpu/kernels/conv/window.h"
#include "backends/cpu/kernels/kernel.h"
#include "demitasse/dtype.h"

namespace demitasse::kernels {

enum class ConvPass : uint8_t {
  kForward,     ///< (x, weights) -> y
  kInputGrad,   ///< (dy, weights) -> dx
  kKernelGrad,  ///< (x, dy) -> dweights; a result of the compute type honours `accumulate`
};

/// Row-major x[images, input..., channels], weights[window..., channels / groups, filters] and
/// y[images, output..., filters]. No extent is zero.
struct Convolution {
  ConvPass pass = ConvPass::kForward;
  DType dtype = DType::kFloat32;
  DType result = DType::kFloat32;
  /// `dtype`, or float32 to be rounded to that.
  DType stored_weights = DType::kFloat32;
  int64_t images = 1;
  int64_t channels = 1;
  int64_t filters = 1;
  int64_t groups = 1;
  Window window;
  Weights weights = Weights::kChanging;
  /// Whether each result must be a plain sum over its window, which rules out Winograd's method.
  bool direct = false;

  int64_t weight_count() const { return window.taps() * (channels / groups) * filters; }
  double flops() const {
    return 2.0 * static_cast<double>(images * window.output_pixels()) * weight_count();
  }
};

/// One way to compute a convolution.
struct ConvMethod {
  /// If set, a kernel that turns the weights into `packed_bytes` that `build`'s takes instead.
  std::function<KernelPointer(const Target& target)> pack;
  int64_t packed_bytes = 0;
  /// The kernel for a slab of this many images.
  std::function<KernelPointer(const Target& target, int64_t images)> build;
  /// With more slabs than this, each would be too small to run efficiently.
  int64_t max_slabs = INT64_MAX;
};

/// The method that is expected to be fastest.
ConvMethod choose_conv_method(const Target& target, const Convolution& conv);

/// For any convolution: a matrix product with the windows unfolded block by block.
ConvMethod unfolded_method(Isa isa, const Convolution& conv);
/// For groups == channels == filters.
ConvMethod depthwise_method(Isa isa, const Convolution& conv);
/// `shape` indexes `kWinogradShapes`.
bool fits_winograd(const Convolution& conv, size_t shape);
ConvMethod winograd_method(Isa isa, const Convolution& conv, size_t shape);

}  // namespace demitasse::kernels

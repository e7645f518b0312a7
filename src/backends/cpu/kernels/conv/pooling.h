// Max and average pooling, and their gradients.
#pragma once

#include "backends/cpu/kernels/conv/window.h"
#include "backends/cpu/kernels/kernel.h"
#include "demitasse/dtype.h"

namespace demitasse::kernels {

enum class PoolPass : uint8_t {
  kMax,          ///< (x) -> y
  kMaxSelect,    ///< (x, t) -> y
  kAverage,      ///< (x) -> y
  kMaxGrad,      ///< (x, dy) -> dx
  kAverageGrad,  ///< (dy) -> dx
};

/// Row-major x[images, input..., channels] and y[images, output..., channels]. The result is not
/// empty. A NaN counts as the maximum. A window that holds only padding has the maximum -infinity,
/// and gives zero otherwise.
struct Pooling {
  PoolPass pass = PoolPass::kMax;
  DType dtype = DType::kFloat32;
  int64_t images = 1;
  int64_t channels = 1;
  Window window;
};

KernelPointer make_pooling(const Target& target, const Pooling& pooling);

}  // namespace demitasse::kernels

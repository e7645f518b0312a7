// The inner loops of pooling.
#pragma once

#include "backends/cpu/kernels/conv/pooling.h"

namespace demitasse::kernels {

/// Neighbouring windows that hold the same taps. Distances are in pixels.
struct PoolRun {
  /// At the first window's first tap: x, and t or dx.
  const std::byte* x;
  const std::byte* t;
  std::byte* dx;
  /// At the first window's result.
  std::byte* y;
  const std::byte* dy;
  const int64_t* taps;
  int64_t tap_count;
  int64_t windows;
  int64_t stride;
  /// How many channels to work on, and how many a pixel has in dx and in the other arrays.
  int64_t channels;
  int64_t dx_pixel;
  int64_t pixel;
};

struct PoolingTable {
  using Loop = void (*)(const PoolRun& run);
  /// A gradient that `adds` does so to a dx of the compute type, in whole vectors. Otherwise it
  /// writes every tap.
  Loop (*loop)(PoolPass pass, DType dtype, bool adds);
};

}  // namespace demitasse::kernels

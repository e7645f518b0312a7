// Window geometry for tests, by the definition.
#pragma once

#include <vector>

#include "backends/cpu/kernels/conv/window.h"

namespace demitasse::kernels::test {

struct AxisSpec {
  int64_t input;
  int64_t size;
  int64_t stride = 1;
  int64_t before = 0;
  int64_t after = 0;
  int64_t dilation = 1;
};

inline Window window_from(const std::vector<AxisSpec>& specs) {
  Window window;
  size_t axis = 3 - specs.size();
  for (const AxisSpec& spec : specs) {
    const int64_t room =
        spec.input + spec.before + spec.after - (spec.size - 1) * spec.dilation - 1;
    window.axes[axis++] = {spec.input,  room / spec.stride + 1, spec.size,
                           spec.stride, spec.dilation,          spec.before};
  }
  return window;
}

/// The input pixel that a tap of an output pixel reads, all as flat indices; -1 in the padding.
inline int64_t pixel_read(const Window& window, int64_t output, int64_t tap) {
  int64_t input = 0;
  int64_t stride = 1;
  for (int i = 2; i >= 0; --i) {
    const WindowAxis& axis = window.axes[i];
    const int64_t at =
        output % axis.output * axis.stride + tap % axis.size * axis.dilation - axis.padding;
    if (at < 0 || at >= axis.input) return -1;
    input += at * stride;
    stride *= axis.input;
    output /= axis.output;
    tap /= axis.size;
  }
  return output * stride + input;
}

}  // namespace demitasse::kernels::test

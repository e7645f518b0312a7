// Convolution and pooling over one to three spatial axes.
//
// A list with an entry per spatial axis may also have one entry for all, or none for the default.
#pragma once

#include <vector>

#include "demitasse/tensor.h"

namespace demitasse {

enum class Layout : uint8_t {
  kChannelsLast,   ///< [batch, spatial..., channels]
  kChannelsFirst,  ///< [batch, channels, spatial...]
};

/// What is added around the spatial axes. By default nothing.
struct Padding {
  std::vector<int64_t> before = {};
  std::vector<int64_t> after = {};
  /// Ignore the lists and pad so that the result's extent is the input's over the stride, rounded
  /// up. An odd element goes after the data.
  bool automatic = false;

  static Padding valid() { return {}; }
  static Padding same() { return {.automatic = true}; }
};

struct ConvOptions {
  std::vector<int64_t> strides = {};
  Padding padding = {};
  std::vector<int64_t> dilations = {};
  /// The channels are cut into this many groups, each convolved on its own.
  int64_t groups = 1;
  Layout layout = Layout::kChannelsLast;
};

/// Cross-correlation with `kernel[window..., input channels / groups, output channels]`.
Tensor conv(const Tensor& x, const Tensor& kernel, const ConvOptions& options = {});

/// Convolves each channel on its own with `kernel[window..., channels, multiplier]`, which sets
/// the groups. Output channel c * multiplier + m comes from input channel c.
Tensor depthwise_conv(const Tensor& x, const Tensor& kernel, const ConvOptions& options = {});

/// The transpose of `conv` with the same options and kernel, which therefore reads
/// `[window..., output channels / groups, input channels]`. `output_padding` lengthens the result
/// at its end. Without it, "same" padding multiplies each extent by its stride, and no padding
/// gives at least that.
Tensor conv_transpose(const Tensor& x, const Tensor& kernel, const ConvOptions& options = {},
                      const std::vector<int64_t>& output_padding = {});

struct PoolOptions {
  /// By default the window.
  std::vector<int64_t> strides = {};
  /// It takes no part in a maximum or an average.
  Padding padding = {};
  Layout layout = Layout::kChannelsLast;
};

/// The first of equal maxima in a window gets the gradient.
Tensor max_pool(const Tensor& x, const Shape& window, const PoolOptions& options = {});
Tensor average_pool(const Tensor& x, const Shape& window, const PoolOptions& options = {});

}  // namespace demitasse

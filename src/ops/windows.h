// The geometry that convolutions and pools share.
#pragma once

#include "ops/support.h"

namespace demitasse::ops {

/// A window sliding over the spatial axes. Each list has an entry per axis.
struct Windows {
  Shape size;
  Shape strides;
  Shape dilations;
  Shape low;
  Shape high;

  /// Expands and checks a user's options. Automatic padding is left at zero.
  static Windows from_options(std::string_view op, const Shape& size, const Shape& strides,
                              const Shape& dilations, const Padding& padding);

  /// From the first element of a window to its last, both included.
  int64_t span(size_t axis) const { return (size[axis] - 1) * dilations[axis] + 1; }
  /// Pads as `Padding::same` says, for a channels-last input.
  void pad_to_same(const Shape& input);
  /// `input`, channels-last, with its spatial extents replaced by the numbers of windows.
  Shape output_shape(std::string_view op, const TensorType& input) const;
};

/// A list that has an entry per axis, one for all, or none for `fallback`, with one per axis.
/// Throws if an entry is less than `least`.
Shape per_axis(std::string_view op, std::string_view name, const Shape& list, size_t axes,
               int64_t fallback, int64_t least);
/// Throws unless `x` has a batch axis, a channel axis and one to three spatial axes.
size_t spatial_rank(std::string_view op, const Tensor& x);

Tensor to_channels_last(const Tensor& x, Layout layout);
Tensor from_channels_last(const Tensor& x, Layout layout);

}  // namespace demitasse::ops

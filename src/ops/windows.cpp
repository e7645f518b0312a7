#include "ops/windows.h"

#include <algorithm>

namespace demitasse::ops {

Windows Windows::from_options(std::string_view op, const Shape& size, const Shape& strides,
                              const Shape& dilations, const Padding& padding) {
  const size_t axes = size.size();
  return {per_axis(op, "window", size, axes, 1, 1), per_axis(op, "strides", strides, axes, 1, 1),
          per_axis(op, "dilations", dilations, axes, 1, 1),
          per_axis(op, "padding", padding.automatic ? Shape() : padding.before, axes, 0, 0),
          per_axis(op, "padding", padding.automatic ? Shape() : padding.after, axes, 0, 0)};
}

void Windows::pad_to_same(const Shape& input) {
  for (size_t axis = 0; axis < size.size(); ++axis) {
    const int64_t extent = input[axis + 1];
    const int64_t covered = (ceil_div(extent, strides[axis]) - 1) * strides[axis] + span(axis);
    const int64_t total = std::max<int64_t>(covered - extent, 0);
    low[axis] = total / 2;
    high[axis] = total - low[axis];
  }
}

Shape Windows::output_shape(std::string_view op, const TensorType& input) const {
  Shape shape = input.shape;
  for (size_t axis = 0; axis < size.size(); ++axis) {
    int64_t& extent = shape[axis + 1];
    const int64_t padded = extent + low[axis] + high[axis];
    if (padded < span(axis) && extent > 0) {
      fail(op, "the window spans ", span(axis), " elements but spatial axis ", axis, " has only ",
           padded, " with its padding (channels-last input ", input, ", window ", size, ")");
    }
    extent = padded < span(axis) ? 0 : (padded - span(axis)) / strides[axis] + 1;
  }
  check_shape(op, shape);
  return shape;
}

Shape per_axis(std::string_view op, std::string_view name, const Shape& list, size_t axes,
               int64_t fallback, int64_t least) {
  if (list.size() > 1 && list.size() != axes) {
    fail(op, "the ", name, " ", list, " should have one entry, or one for each of ", axes,
         " spatial axes");
  }
  for (const int64_t entry : list) {
    if (entry < least || entry > INT32_MAX) {
      fail(op, "each entry of the ", name, " ", list, " must be at least ", least,
           " and fit in 32 bits");
    }
  }
  return list.size() == axes ? list : Shape(axes, list.empty() ? fallback : list[0]);
}

size_t spatial_rank(std::string_view op, const Tensor& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    fail(op, "the input must have a batch axis, a channel axis and one to three spatial axes, ",
         "but is ", x.type());
  }
  return x.rank() - 2;
}

Tensor to_channels_last(const Tensor& x, Layout layout) {
  return layout == Layout::kChannelsLast ? x : moveaxis(x, 1, -1);
}

Tensor from_channels_last(const Tensor& x, Layout layout) {
  return layout == Layout::kChannelsLast ? x : moveaxis(x, -1, 1);
}

}  // namespace demitasse::ops

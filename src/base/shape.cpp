#include "base/shape.h"

#include <algorithm>
#include <numeric>

#include "base/message.h"

namespace demitasse {

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

size_t byte_count(const TensorType& type) {
  return static_cast<size_t>(element_count(type.shape)) * size_of(type.dtype);
}

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

void check_shape(std::string_view op, const Shape& shape) {
  // Far beyond any memory, and low enough that sums of byte counts cannot overflow.
  constexpr int64_t kMaxElements = int64_t{1} << 50;
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(op, "the shape ", shape, " has a negative extent");
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) ||
        count > kMaxElements) {
      fail<MemoryError>(op, "a tensor of shape ", shape, " is too large for any memory");
    }
  }
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const size_t lead = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& extent = result[lead + i];
    if (extent == 1) {
      extent = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != extent) {
      fail(op, "the shapes ", a, " and ", b, " do not broadcast together");
    }
  }
  return result;
}

int64_t normalize_axis(std::string_view op, int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail(op, "axis ", axis, " is out of range for a tensor of rank ", rank);
  }
  return axis < 0 ? axis + rank : axis;
}

Axes normalize_axes(std::string_view op, const Axes& axes, int64_t rank) {
  Axes result;
  for (const int64_t axis : axes) result.push_back(normalize_axis(op, axis, rank));
  std::sort(result.begin(), result.end());
  if (std::adjacent_find(result.begin(), result.end()) != result.end()) {
    fail(op, "the axes ", axes, " name one axis twice");
  }
  return result;
}

Axes all_axes(int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape permuted(const Shape& values, const Axes& permutation) {
  Shape result;
  for (const int64_t axis : permutation) result.push_back(values[axis]);
  return result;
}

Axes inverse_permutation(const Axes& permutation) {
  Axes inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<int64_t>(i);
  return inverse;
}

}  // namespace demitasse

// Rearranging elements, at positions that do not depend on any tensor's values.
#pragma once

#include <optional>
#include <vector>

#include "demitasse/tensor.h"

namespace demitasse {

/// One extent may be -1, to be inferred.
Tensor reshape(const Tensor& x, const Shape& shape);
/// All elements along one axis.
Tensor ravel(const Tensor& x);
/// Inserts axes of extent one; `axes` are positions in the result.
Tensor expand_dims(const Tensor& x, const Axes& axes);
/// Removes `axes`, which must have extent one.
Tensor squeeze(const Tensor& x, const Axes& axes);
/// Removes every axis of extent one.
Tensor squeeze(const Tensor& x);
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// Axis i of the result is axis `permutation[i]` of `x`.
Tensor transpose(const Tensor& x, const Axes& permutation);
/// Reverses the order of the axes.
Tensor transpose(const Tensor& x);
Tensor swapaxes(const Tensor& x, int64_t first, int64_t second);
Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination);

/// Python's `start:stop:step`: negative bounds count from the end, and bounds are clamped.
struct Slice {
  std::optional<int64_t> start = std::nullopt;
  std::optional<int64_t> stop = std::nullopt;
  int64_t step = 1;
};

/// One slice for each of the leading axes; the others are kept whole.
Tensor slice(const Tensor& x, const std::vector<Slice>& slices);
Tensor slice_axis(const Tensor& x, int64_t axis, const Slice& range);
Tensor flip(const Tensor& x, const Axes& axes);
/// Moves elements `shift` places along `axis`; those that leave one end enter at the other.
Tensor roll(const Tensor& x, int64_t shift, int64_t axis);

Tensor concatenate(const Tensors& parts, int64_t axis = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const Tensors& parts, int64_t axis = 0);
Tensors unstack(const Tensor& x, int64_t axis = 0);
/// Cuts `axis` into `count` equal parts.
Tensors split(const Tensor& x, int64_t count, int64_t axis = 0);
/// Cuts `axis` before each of `positions`.
Tensors split_at(const Tensor& x, const std::vector<int64_t>& positions, int64_t axis = 0);

/// Repeats the whole: [a, b] twice is [a, b, a, b]. `counts` line up with the last axes.
Tensor tile(const Tensor& x, const std::vector<int64_t>& counts);
/// Repeats each element: [a, b] twice is [a, a, b, b].
Tensor repeat(const Tensor& x, int64_t count, int64_t axis);

/// What padding [a, b, c] by two on the left puts there.
enum class PadMode : uint8_t {
  kConstant,   ///< fill, fill
  kEdge,       ///< a, a
  kReflect,    ///< c, b
  kSymmetric,  ///< b, a
  kWrap,       ///< b, c
};

/// Adds `before[i]` and `after[i]` elements to axis i. `fill` is a scalar.
Tensor pad(const Tensor& x, const std::vector<int64_t>& before, const std::vector<int64_t>& after,
           PadMode mode = PadMode::kConstant, const Tensor& fill = 0);

}  // namespace demitasse

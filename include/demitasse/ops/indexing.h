// Reading and writing at positions that tensors give.
//
// Indices are integers of any type. Unless an op says otherwise, a negative one counts from the
// end and one out of range throws IndexError, also from inside a compiled program.
#pragma once

#include "demitasse/tensor.h"

namespace demitasse {

/// How an update meets the element that it lands on, and other updates that land there.
enum class Combine : uint8_t {
  kReplace,  ///< The last update wins.
  kAdd,
  kMultiply,
  kMax,
  kMin,
};

/// Replaces `axis` by the axes of `indices`.
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis = 0);
/// result[i, j] = x[i, indices[i, j]] for axis 1. The other axes broadcast.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis);
/// `x` with `updates` written where `take_along_axis` would read.
Tensor put_along_axis(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
                      Combine combine = Combine::kReplace);

/// NumPy's `x[:, :, i, j]`: `indices` broadcast together and index consecutive axes, from `axis`.
Tensor gather(const Tensor& x, const Tensors& indices, int64_t axis = 0);
/// `x` with `updates`, which broadcast, written where `gather` would read.
Tensor scatter(const Tensor& x, const Tensors& indices, const Tensor& updates,
               Combine combine = Combine::kReplace, int64_t axis = 0);

/// Row i of the result combines the rows of `x` whose id is i; ids out of range are left out.
/// An empty segment holds the identity: zero, one, or the type's lowest or highest value.
Tensor segment_reduce(const Tensor& x, const Tensor& segment_ids, int64_t segment_count,
                      Combine combine);
Tensor segment_sum(const Tensor& x, const Tensor& segment_ids, int64_t segment_count);

/// The block of shape `sizes` at `starts`, one scalar per axis. A start is moved as far as it
/// takes for the block to fit.
Tensor dynamic_slice(const Tensor& x, const Tensors& starts, const Shape& sizes);
/// `x` with `update` written where `dynamic_slice` would read.
Tensor dynamic_update_slice(const Tensor& x, const Tensor& update, const Tensors& starts);

}  // namespace demitasse

// Making tensors. Inside `jit`, none of these takes memory unless its result has to be stored.
#pragma once

#include <optional>

#include "demitasse/tensor.h"

namespace demitasse {

/// `value` broadcast to `shape`, in `dtype` or else its own type.
Tensor full(const Shape& shape, const Tensor& value, std::optional<DType> dtype = std::nullopt);
Tensor zeros(const Shape& shape, DType dtype = DType::kFloat32);
Tensor ones(const Shape& shape, DType dtype = DType::kFloat32);
Tensor full_like(const Tensor& x, const Tensor& value);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);

/// Each element is its own index along `axis`.
Tensor iota(const Shape& shape, int64_t axis, DType dtype = DType::kInt32);
/// start, start + step, ..., short of `stop`.
Tensor arange(double start, double stop, double step = 1, DType dtype = DType::kInt32);
/// `count` evenly spaced values; the last is `stop` if `endpoint` is set.
Tensor linspace(double start, double stop, int64_t count, bool endpoint = true,
                DType dtype = DType::kFloat32);

/// Ones on one diagonal: the main one for 0, those above it for positive numbers.
Tensor eye(int64_t rows, int64_t columns, int64_t diagonal = 0, DType dtype = DType::kFloat32);
/// Ones on and below a diagonal.
Tensor tri(int64_t rows, int64_t columns, int64_t diagonal = 0, DType dtype = DType::kFloat32);
/// `x` with zeros above a diagonal of its last two axes.
Tensor tril(const Tensor& x, int64_t diagonal = 0);
/// `x` with zeros below a diagonal of its last two axes.
Tensor triu(const Tensor& x, int64_t diagonal = 0);

/// Adds an axis of extent `depth` that is one at each index. An index out of range gives zeros.
Tensor one_hot(const Tensor& indices, int64_t depth, int64_t axis = -1,
               DType dtype = DType::kFloat32);

}  // namespace demitasse

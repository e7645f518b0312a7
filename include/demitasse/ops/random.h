// Random draws.
//
// A key is a tensor of two integers. A draw depends only on its key and its position, so the same
// key gives the same draw; keys that differ at all give independent ones. Parameters broadcast to
// the shape that is drawn.
#pragma once

#include <optional>

#include "demitasse/tensor.h"

namespace demitasse::random {

/// An int32[2] key.
Tensor key(uint64_t seed);
/// `count` new keys, independent of each other and of draws from `key`.
Tensors split(const Tensor& key, int64_t count = 2);

/// Uniform over the int32s.
Tensor bits(const Tensor& key, const Shape& shape);
/// In [low, high), even after rounding to `dtype`.
Tensor uniform(const Tensor& key, const Shape& shape, const Tensor& low = 0, const Tensor& high = 1,
               DType dtype = DType::kFloat32);
Tensor normal(const Tensor& key, const Shape& shape, const Tensor& mean = 0,
              const Tensor& stddev = 1, DType dtype = DType::kFloat32);
/// `normal`, given that it falls within two standard deviations of the mean.
Tensor truncated_normal(const Tensor& key, const Shape& shape, const Tensor& mean = 0,
                        const Tensor& stddev = 1, DType dtype = DType::kFloat32);
/// Whole numbers in [low, high).
Tensor randint(const Tensor& key, const Shape& shape, const Tensor& low, const Tensor& high,
               DType dtype = DType::kInt32);
/// Bools that are true with `probability`.
Tensor bernoulli(const Tensor& key, const Shape& shape, const Tensor& probability = 0.5);

/// Replaces the last axis of `logits` by `count` classes drawn from their softmax.
Tensor categorical(const Tensor& key, const Tensor& logits, int64_t count,
                   DType dtype = DType::kInt32);
/// `x` with its slices along `axis` in a random order.
Tensor shuffle(const Tensor& key, const Tensor& x, int64_t axis = 0);

/// Zeroes each element with probability `rate` and scales the others by 1 / (1 - rate).
/// Elements share a draw along the axes where `noise_shape` broadcasts.
Tensor dropout(const Tensor& key, const Tensor& x, double rate,
               const std::optional<Shape>& noise_shape = std::nullopt);

}  // namespace demitasse::random

// Normalising by statistics. An offset or a scale may be an undefined tensor, for none.
//
// A result has the type of `x`, whatever the types of the statistics, offset and scale.
#pragma once

#include "demitasse/ops/reduction.h"
#include "demitasse/tensor.h"

namespace demitasse {

struct Moments {
  Tensor mean;
  Tensor variance;
};

/// The mean and the biased variance. A variance beyond the range of float16 saturates.
Moments moments(const Tensor& x, const AxisSet& axes, bool keepdims = false);

/// (x - mean) / sqrt(variance + epsilon) * scale + offset. All must broadcast to `x`.
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance,
                  const Tensor& offset = {}, const Tensor& scale = {}, double epsilon = 1e-3);

/// `batch_norm` by the moments of `x` over `axes`. `offset` and `scale` must broadcast to `x`.
Tensor layer_norm(const Tensor& x, const AxisSet& axes = -1, const Tensor& offset = {},
                  const Tensor& scale = {}, double epsilon = 1e-3);

/// x / sqrt(mean(x * x) + epsilon) * scale
Tensor rms_norm(const Tensor& x, const AxisSet& axes = -1, const Tensor& scale = {},
                double epsilon = 1e-6);

/// x / max(norm, epsilon), with the vector norm of that `order` over `axes`.
Tensor normalize(const Tensor& x, const AxisSet& axes = -1, double order = 2,
                 double epsilon = 1e-7);

}  // namespace demitasse

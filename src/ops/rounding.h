// Rounding that loses nothing on average.
#pragma once

#include "demitasse/tensor.h"

namespace demitasse::ops {

/// `x` as one of its two neighbours in the 16-bit `dtype`, each with the chance that makes the mean
/// `x`. Each element draws a threshold from `key`, which the integer scalar `step` then moves on by
/// the golden ratio. So over successive steps the thresholds cover their range evenly, and the
/// errors cancel sooner than those of independent draws would.
Tensor round_stochastically(const Tensor& x, DType dtype, const Tensor& key, const Tensor& step);

}  // namespace demitasse::ops

// Activation functions. At a kink, the gradient is that of the flat or the lower side.
#pragma once

#include "demitasse/ops/reduction.h"
#include "demitasse/tensor.h"

namespace demitasse {

Tensor relu(const Tensor& x);
/// `relu`, capped at 6.
Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.2);
/// x where it exceeds `limit`, else `fill`.
Tensor threshold(const Tensor& x, double limit, double fill);

/// x above zero, else alpha * (exp(x) - 1).
Tensor elu(const Tensor& x, double alpha = 1);
/// x above zero, else alpha * (exp(x / alpha) - 1).
Tensor celu(const Tensor& x, double alpha = 1);
Tensor selu(const Tensor& x);
/// x times the normal distribution function, or with `approximate` its tanh form.
Tensor gelu(const Tensor& x, bool approximate = false);
/// x * sigmoid(x), also called swish.
Tensor silu(const Tensor& x);
/// x * hard_sigmoid(x)
Tensor hard_silu(const Tensor& x);
/// x * tanh(softplus(x))
Tensor mish(const Tensor& x);

/// The result remembers `x`, for `binary_crossentropy`.
Tensor sigmoid(const Tensor& x);
Tensor log_sigmoid(const Tensor& x);
/// relu6(x + 3) / 6
Tensor hard_sigmoid(const Tensor& x);
/// (x + 1) / 2, clipped to [0, 1].
Tensor sparse_sigmoid(const Tensor& x);
/// x clipped to [-1, 1].
Tensor hard_tanh(const Tensor& x);
/// x / (1 + |x|)
Tensor softsign(const Tensor& x);

/// log(1 + exp(x))
Tensor softplus(const Tensor& x);
/// (x + sqrt(x * x + b)) / 2
Tensor squareplus(const Tensor& x, double b = 4);
/// `relu`, with the parabola (x + 1)^2 / 4 between -1 and 1.
Tensor sparse_plus(const Tensor& x);

/// Zero within `limit` of zero, else x.
Tensor hard_shrink(const Tensor& x, double limit = 0.5);
/// x moved by up to `limit` towards zero.
Tensor soft_shrink(const Tensor& x, double limit = 0.5);
/// x - tanh(x)
Tensor tanh_shrink(const Tensor& x);

/// The first half of `axis` times the sigmoid of the second.
Tensor glu(const Tensor& x, int64_t axis = -1);
/// Over a single axis, the result remembers `x`, for the categorical cross-entropies.
Tensor softmax(const Tensor& x, const AxisSet& axes = -1);
Tensor log_softmax(const Tensor& x, const AxisSet& axes = -1);
/// The nearest point to `x` whose elements along `axis` are not negative and sum to one.
Tensor sparsemax(const Tensor& x, int64_t axis = -1);

}  // namespace demitasse

// The ops through which loss scaling is tracked. passes/loss_scale.h interprets them.
#pragma once

#include "ir/trace.h"

namespace demitasse::ops {

/// mark_loss_scale(x) -> x, as the loss scale of the optimizer "scaler"; "is_legacy".
/// The scaler 0 clears the tag instead.
extern const ir::Op kMarkLossScale;
/// mark_gradient(x, targets..., cotangents...) -> x, as a gradient of the targets. "constant_log2"
/// is that of the constant that the first target was multiplied by.
extern const ir::Op kMarkGradient;
/// unscale(x, scale, gradient) -> x / scale if `gradient` is loss-scaled, and otherwise x. Its
/// attributes are those of `UnscaleOptions`, and the flag "skips" once that has been resolved.
extern const ir::Op kUnscale;

struct UnscaleOptions {
  int64_t scaler = 0;
  /// The base-2 logarithm of the scale's current value.
  int64_t scale_log2 = 0;
  /// Whether to divide a tensor that comes from no known gradient, such as a NumPy array.
  bool expects_scaled = false;
  /// The optimizer consumes the result, so it is no longer tracked.
  bool is_final = false;
};

Tensor mark_loss_scale(const Tensor& scale, int64_t scaler, bool is_legacy);
/// `trace` recorded `targets`. Undefined gradients stay undefined.
Tensors mark_gradients(Tensors gradients, const Tensors& targets, const Tensors& cotangents,
                       const ir::Trace& trace);
Tensor unscale(const Tensor& gradient, const Tensor& scale, const UnscaleOptions& options);

/// The nearest integer to log2(|number|), or 0 if that is not finite.
int8_t round_log2(double number);

}  // namespace demitasse::ops

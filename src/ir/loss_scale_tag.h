// How a value depends on an optimizer's loss scale. passes/loss_scale.h has the rules.
#pragma once

#include <cstdint>

namespace demitasse::ir {

/// Identifies a `LossScaleOptimizer`.
struct ScalerId {
  uint16_t number : 15 = 0;
  /// The scale was read through Keras 2's API, whose scripts unscale gradients themselves.
  uint16_t is_legacy : 1 = 0;

  bool operator==(const ScalerId&) const = default;
};

/// In order of precedence when values are combined.
enum class GradientKind : uint8_t { kNone, kUnscaled, kScaled, kMixed };

/// The default is a value that depends on neither a scale nor a gradient.
struct alignas(8) LossScaleTag {
  /// The owners of the scales that `exponent` and `gradient` refer to.
  ScalerId factor_scaler;
  ScalerId gradient_scaler;
  /// The power of the scale that the value was explicitly multiplied by.
  int8_t exponent = 0;
  /// The gradients that the value was computed from.
  GradientKind gradient = GradientKind::kNone;
  /// The base-2 logarithm of the most extreme constant that the gradient was multiplied by. It
  /// reveals a scale that a script converted to a Python number.
  int8_t constant_log2 = 0;
  /// It is a scalar multiple of a power of the scale.
  bool is_factor : 1 = false;
  /// It is linear in a scaled gradient, so its own gradient is scaled too.
  bool is_linear : 1 = false;
  /// It is a sum of terms with different exponents.
  bool has_unscaled_term : 1 = false;
  /// Leaves no padding, so that the bytes can be a key.
  uint8_t reserved : 5 = 0;

  bool operator==(const LossScaleTag&) const = default;
};

}  // namespace demitasse::ir

// Resampling images, and any other tensor that holds samples on a grid.
#pragma once

#include "demitasse/tensor.h"

namespace demitasse {

enum class Interpolation : uint8_t { kNearest, kLinear, kCubic, kLanczos3, kLanczos5 };

/// Resamples each axis whose extent differs in `shape`, with samples at the centres of pixels.
/// `antialias` widens the filter when shrinking. Only `kNearest` keeps an integer type.
Tensor resize(const Tensor& x, const Shape& shape,
              Interpolation interpolation = Interpolation::kLinear, bool antialias = false);

/// Resamples one axis to `extent`, moving what is at position p to p * scale + translation, where
/// both are scalars and pixel i spans [i, i + 1). What comes from outside is zero.
Tensor scale_and_translate(const Tensor& x, int64_t axis, int64_t extent, const Tensor& scale,
                           const Tensor& translation,
                           Interpolation interpolation = Interpolation::kLinear,
                           bool antialias = true);

}  // namespace demitasse

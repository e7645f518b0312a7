// Custom gradients, with a choice that the public API does not offer.
#pragma once

#include "demitasse/transforms.h"

namespace demitasse::ops {

/// As `with_custom_gradient`, but an eager recording keeps `backward` and calls it in each backward
/// pass, so it may read values and have side effects.
Tensors with_deferred_gradient(const Tensors& results, const Tensors& arguments, Function backward);

}  // namespace demitasse::ops

#pragma once

#include "demitasse/tensor.h"

namespace demitasse::ops {

/// The result of an op that has no work because an operand is empty. The operands' gradients are
/// zeros and not undefined, so a replica with an empty batch has the backward pass of the others.
Tensor make_dependent_zeros(const Tensors& operands, const Shape& shape, DType dtype);

}  // namespace demitasse::ops

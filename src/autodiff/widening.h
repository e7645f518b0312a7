// float32 in the place of float16, for a backward pass whose values would underflow.
#pragma once

#include "ir/trace.h"

namespace demitasse::autodiff {

DType without_float16(DType dtype);
/// `x` may be undefined.
Tensor without_float16(const Tensor& x);
Tensors without_float16(Tensors tensors);
/// A region among them then takes, computes and gives float32.
ir::Attributes without_float16(const ir::Attributes& attributes);

}  // namespace demitasse::autodiff

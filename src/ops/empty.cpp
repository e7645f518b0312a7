#include "ops/empty.h"

#include "ops/support.h"

namespace demitasse::ops {

Tensor make_dependent_zeros(const Tensors& operands, const Shape& shape, DType dtype) {
  Tensor result = zeros(shape, dtype);
  if (!is_float(dtype)) return result;
  return with_custom_gradient({result}, operands, [&](const Tensors& /*cotangents*/) {
    Tensors gradients;
    for (const Tensor& operand : operands) gradients.push_back(zeros(operand.shape(), dtype));
    return gradients;
  })[0];
}

}  // namespace demitasse::ops

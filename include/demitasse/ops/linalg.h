// Products of matrices and tensors.
//
// `dtype` is the type of the result, by default that of the promoted operands. A wider one keeps
// the accumulator's range and precision: float32 for 16-bit floats, int32 for int8.
#pragma once

#include <optional>
#include <string_view>

#include "demitasse/tensor.h"

namespace demitasse {

/// Multiplies the last two axes and broadcasts the others. A vector counts as a row on the left
/// and as a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b, std::optional<DType> dtype = std::nullopt);

/// Sums the products over `a_axes` paired with `b_axes`. The result has the other axes of `a`,
/// then those of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& a_axes, const Axes& b_axes,
                 std::optional<DType> dtype = std::nullopt);

/// NumPy's einsum, with ellipses, repeated labels, implicit results and any number of operands.
Tensor einsum(std::string_view subscripts, const Tensors& operands,
              std::optional<DType> dtype = std::nullopt);

}  // namespace demitasse

// Arithmetic on shapes, axes and strides.
#pragma once

#include <string_view>

#include "demitasse/tensor.h"

namespace demitasse {

/// Steps between neighbours along each axis, in elements.
using Strides = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// `size_of`, for signed arithmetic.
inline int64_t bytes_of(DType dtype) { return static_cast<int64_t>(size_of(dtype)); }
int64_t element_count(const Shape& shape);
size_t byte_count(const TensorType& type);
Strides dense_strides(const Shape& shape);

/// Throws in the name of `op` if an extent is negative or the size would overflow.
void check_shape(std::string_view op, const Shape& shape);
/// NumPy's broadcast of two shapes. Throws in the name of `op` if there is none.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
/// `axis` in [0, rank). Throws in the name of `op` if it is out of range.
int64_t normalize_axis(std::string_view op, int64_t axis, int64_t rank);
/// Non-negative and sorted. Throws in the name of `op` on a repeat.
Axes normalize_axes(std::string_view op, const Axes& axes, int64_t rank);

/// 0, 1, ..., rank - 1.
Axes all_axes(int64_t rank);
/// result[i] = values[permutation[i]]
Shape permuted(const Shape& values, const Axes& permutation);
Axes inverse_permutation(const Axes& permutation);

}  // namespace demitasse

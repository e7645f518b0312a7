// Kernels that work along one axis of a dense tensor of a kernel type.
#pragma once

#include "backends/cpu/kernels/ranged_kernel.h"

namespace demitasse::kernels {

/// Running sums, or running products. The output may be the input.
KernelPointer make_cumulative(const Target& target, DType dtype, const AroundAxis& shape,
                              bool multiply, bool reverse);

/// The int64 position of the first NaN, or else of the first largest or smallest element.
/// It takes any integer type too.
KernelPointer make_arg_extreme(const Target& target, DType dtype, const AroundAxis& shape,
                               bool largest);

/// The int64 positions of the first `count` elements in stable order, with NaN as the largest.
KernelPointer make_argsort(const Target& target, DType dtype, const AroundAxis& shape,
                           int64_t count, bool descending);

/// For each of `count` values, the int32 number of elements of a rising sequence that are below it,
/// or with `right`, not above it. NaN is the largest.
KernelPointer make_search(const Target& target, DType dtype, int64_t length, int64_t count,
                          bool right);

}  // namespace demitasse::kernels

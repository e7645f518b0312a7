// Kernels that check indices, and that combine updates at them. All tensors are dense.
#pragma once

#include "backends/cpu/kernels/ranged_kernel.h"
#include "demitasse/ops/indexing.h"

namespace demitasse::kernels {

/// Inputs: x, which may be the output, `count` int64 indices, and updates. An index out of range
/// writes nothing. `dtype` is a kernel type, unless the updates replace.
KernelPointer make_scatter(const Target& target, DType dtype, const AroundAxis& destination,
                           int64_t count, Combine combine);

/// The values of the attribute "labels" of `check_indices`. Only a `kSigned` index may be negative.
enum class IndexKind : uint8_t { kSigned, kLabel, kNonNegative };

/// Turns `count` int64s or float64s into int64s in [0, extent), or throws. Negative indices count
/// from the end.
KernelPointer make_check_indices(const Target& target, DType dtype, int64_t count, int64_t extent,
                                 IndexKind kind);

}  // namespace demitasse::kernels

// Kernels that copy elements without looking at them. All tensors are dense.
#pragma once

#include <vector>

#include "backends/cpu/kernels/ranged_kernel.h"
#include "demitasse/tensor.h"

namespace demitasse::kernels {

struct PadProblem {
  int64_t element_bytes;
  /// Of the input.
  Shape shape;
  Shape low;
  Shape high;
  Shape interior;
};

/// Inputs: x and the scalar fill.
KernelPointer make_pad(const Target& target, const PadProblem& problem);

/// Each of `rows` rows of the output is a row of every input in turn, of `row_bytes[input]`.
KernelPointer make_concatenate(const Target& target, int64_t rows,
                               const std::vector<int64_t>& row_bytes);

// In these two, `source.inner` counts bytes, and the second input is `count` int64 indices.

/// Inputs: x and indices. An index out of range reads zeros.
KernelPointer make_gather(const Target& target, const AroundAxis& source, int64_t count);
/// Inputs: x, which may be the output, indices and updates. The last update of a row wins, and an
/// index out of range writes nothing.
KernelPointer make_overwrite(const Target& target, const AroundAxis& source, int64_t count);

}  // namespace demitasse::kernels

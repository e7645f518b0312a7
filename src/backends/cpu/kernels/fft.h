// The discrete Fourier transform.
#pragma once

#include "backends/cpu/kernels/ranged_kernel.h"

namespace demitasse::kernels {

/// The forward transform of each of `rows` dense rows. Inputs and outputs are the real parts and
/// the imaginary parts, in float32 or float64; the work is done in float64.
KernelPointer make_fft(const Target& target, DType dtype, int64_t rows, int64_t length);

}  // namespace demitasse::kernels

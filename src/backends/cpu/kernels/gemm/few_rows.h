// Products with so few rows that reading the right operand takes most of their time.
#pragma once

#include "backends/cpu/kernels/gemm/matmul.h"

namespace demitasse::kernels {

bool has_few_rows(const Matmul& matmul);

/// Inputs: as for `make_matmul`. It needs no packed copy, and never accumulates.
KernelPointer make_few_rows(const Target& target, const Matmul& matmul);

}  // namespace demitasse::kernels

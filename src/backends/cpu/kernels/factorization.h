// Factorisations of stacks of matrices. Unlike other kernels, these allocate as they run.
#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "demitasse/tensor.h"

namespace demitasse::kernels {

/// The kernel of the op of that name, whose operands and results have these types. `lower` is for
/// the triangular solver. Throws NotImplementedError if the engine was built without Eigen.
KernelPointer make_factorization(const Target& target, std::string_view op,
                                 const std::vector<TensorType>& operands,
                                 const std::vector<TensorType>& results, bool lower);

}  // namespace demitasse::kernels

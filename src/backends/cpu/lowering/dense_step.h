// Steps that take their slabs, and what they do with subnormals, from what the op says of itself.
#pragma once

#include "backends/cpu/lowering/lowering.h"
#include "ir/axes.h"

namespace demitasse::cpu {

/// Gives the step's buffers the roles that they have in slabs along `axis`.
void divide_along(Step& step, const ir::WorkAxis& axis, int64_t extent);

/// A node, with the types that its operands and results have in one slab.
struct DenseWork {
  ir::Node node;
  ir::Types operands;
  ir::Types results;
};
using DenseKernel = kernels::KernelPointer (*)(const kernels::Target& target,
                                               const DenseWork& work);

/// A step over row-major operands and results, whose slabs divide the op's outermost parallel axes.
Step dense_step(Lowering& lowering, const ir::Node& node, DenseKernel make);

/// The lowering rule of an op that needs nothing else.
template <DenseKernel kMake>
void lower_dense(Lowering& lowering, const ir::Node& node) {
  lowering.add(dense_step(lowering, node, kMake));
}

}  // namespace demitasse::cpu

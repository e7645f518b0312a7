// What the lowering rules of matmul, convolution and pooling share.
#pragma once

#include "backends/cpu/kernels/conv/window.h"
#include "backends/cpu/lowering/lowering.h"

namespace demitasse::cpu {

/// "conv float32[8,28,28,1] float32[5,5,1,64]"
std::string product_name(std::string_view op, const Lowering& lowering, const ir::Node& node);

/// If an operand is empty, adds a step that sets the result, a sum of no terms, to zero.
bool lower_empty_product(Lowering& lowering, const ir::Node& node);

/// What kind of weights the buffer holds, if it holds any.
kernels::Weights weights_in(const Lowering& lowering, BufferId buffer);

/// Adds the step that packs weights, and returns the buffer that it writes.
BufferId add_packing(Lowering& lowering, BufferId weights, const TensorType& type, int64_t bytes,
                     std::function<kernels::KernelPointer(const kernels::Target&)> build);

/// From the node's "strides" and "pad_low". `x` and `y` have batch and channel axes.
kernels::Window window_of(const ir::Node& node, const Shape& x, const Shape& y, const Shape& sizes,
                          const Shape& dilations);

}  // namespace demitasse::cpu

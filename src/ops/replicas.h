// The ops of a step that runs once for each replica. passes/replicas.h makes a program of them.
#pragma once

#include "ir/trace.h"

namespace demitasse::ops {

/// all_reduce(x, replica_id) -> the sum of `x` over all replicas; x is float32, float64 or int64.
/// The id prevents constant folding, and the attribute "serial" prevents merging, so that replicas
/// whose shapes differ still record the same sequence. Outside a trace there is no "serial", and
/// the second operand is the finished sum.
extern const ir::Op kAllReduce;
/// map_replicas(stacked..., shared...) -> stacked results. It applies the region "body" to each
/// index of the first axis of its first "stacked_count" operands.
extern const ir::Op kMapReplicas;

/// Outside a trace, `replica_id` is unused and the sum comes from the eager callback.
Tensor all_reduce(const Tensor& x, const Tensor& replica_id);
/// The callback waits for the other replicas, and returns the sum of their arguments.
void set_eager_all_reduce(std::function<Tensor(const Tensor&)> callback);

}  // namespace demitasse::ops

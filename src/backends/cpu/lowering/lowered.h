// A whole graph as steps, in an order in which they could run.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/lowering/step.h"
#include "ir/graph.h"
#include "platform/buffer.h"

namespace demitasse::cpu {

/// Each buffer is written by one step, or by none.
struct BufferInfo {
  int64_t bytes = 0;
  DType dtype = DType::kFloat32;
  /// The parameter that it is, or -1.
  int parameter = -1;
  std::shared_ptr<Buffer> constant;
  /// Whether it seldom changes between runs, so that what is made from it alone can be kept.
  bool steady = false;
};

struct Lowered {
  std::vector<BufferInfo> buffers;
  std::vector<Step> steps;
  /// Each output has a buffer of its own.
  std::vector<BufferId> outputs;
};

/// Whether the CPU can run such a node without decomposing it.
bool supports(const ir::Op& op, const ir::Types& operands, const ir::Attributes& attributes);

/// `graph` has been simplified. `steady_parameters` are those of its `Signature`.
Lowered lower(const ir::Graph& graph, const std::vector<int>& steady_parameters,
              const kernels::Target& target);

}  // namespace demitasse::cpu

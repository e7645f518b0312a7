// A function as a graph, with the variables that it uses.
#pragma once

#include "demitasse/transforms.h"
#include "ir/graph.h"

namespace demitasse::runtime {

/// Its parameters are the arguments, then `read`; its outputs are the results, then `written`.
struct TracedFunction {
  ir::Graph graph;
  std::vector<Variable> read;
  std::vector<Variable> written;

  size_t argument_count() const { return graph.parameters.size() - read.size(); }
  size_t result_count() const { return graph.outputs.size() - written.size(); }
  /// For each of `written`, the parameter that holds its old value, or -1.
  std::vector<int> overwritten_parameters() const;
  /// Whether each parameter is a part of the batch, as `Parallelism::kData` defines it.
  std::vector<bool> batch_parameters() const;
  /// Applies the graph's ops, eagerly or in the current trace.
  Tensors run_inline(Tensors arguments) const;
};

TracedFunction trace_function(const Function& function, const ir::Types& argument_types);

}  // namespace demitasse::runtime

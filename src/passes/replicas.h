// Making a program from the graph of one replica, whose `all_reduce` nodes join it to the others.
// Replicas match those nodes by their order, so each counts whether its result is used or not.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace demitasse::passes {

/// Moves each `all_reduce` out of any `cond`, by computing both branches. Throws a `TraceError`
/// for one in a loop. The other functions here need this form.
ir::Graph hoist_all_reduces(ir::Graph graph);
std::vector<const ir::Node*> find_all_reduces(const ir::Graph& graph);

/// Identifies a value that is computed from shared parameters and sums alone. Replicas whose
/// fingerprints are equal have equal values. A value without one may differ between replicas.
using Fingerprint = std::optional<uint64_t>;
std::vector<Fingerprint> fingerprint_outputs(const ir::Graph& graph,
                                             const std::vector<Fingerprint>& parameters);

/// Applies the node in the current trace.
Tensors copy_node(const ir::Graph& graph, const ir::Node& node, const Tensors& operands);

/// Applies `graph` in the current trace, as the replica of one MPI process. Each sum starts as soon
/// as its operand can be computed, and finishes when it is needed. `token` orders the messages.
Tensors apply_on_rank(const ir::Graph& graph, const Tensors& arguments, Tensor& token);

struct ReplicaValue {
  Tensor tensor;
  /// Whether it has a first axis with an entry for each replica. Otherwise all share it.
  bool is_stacked = false;
};

/// The replicas that have one graph, because their arguments have the same types.
struct ReplicaGroup {
  const ir::Graph* graph;
  std::vector<ReplicaValue> arguments;
};

/// Applies all replicas in the current trace, so that each can run on its own device. Gives each
/// group's outputs. The entries of a stacked one that belong to other groups are unspecified.
std::vector<std::vector<ReplicaValue>> apply_on_devices(const std::vector<ReplicaGroup>& groups,
                                                        const Shape& group_by_replica,
                                                        ir::Supports supports);

}  // namespace demitasse::passes

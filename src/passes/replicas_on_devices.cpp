// Replicas as one graph for several devices. The sums cut it into phases. In each phase, the nodes
// that depend on a stacked value form one `map_replicas`, which branches on the replica's group.
// The other nodes, such as the optimizer's, stay outside it, and a sum reduces the stacked axis.
#include <algorithm>

#include "ops/regions.h"
#include "ops/replicas.h"
#include "passes/replicas.h"

namespace demitasse::passes {
namespace {

/// A region gets its own copy of a smaller constant, which lowering rules can then read.
constexpr size_t kMaxCopiedConstantBytes = 64 << 10;

bool is_runnable(const ir::Graph& graph, ir::Supports supports) {
  return std::ranges::all_of(graph.nodes(), [&](const ir::Node& node) {
    if (node.op->kind != ir::OpKind::kStructural) {
      return node.op->decompose != nullptr ||
             supports(*node.op, graph.types(node.operands), node.attributes);
    }
    return std::ranges::all_of(
        node.regions(), [&](const ir::Graph* region) { return is_runnable(*region, supports); });
  });
}

struct PhasedGraph {
  explicit PhasedGraph(const ReplicaGroup& group)
      : graph(*group.graph), sums(find_all_reduces(graph)), values(graph.value_count()) {
    for (size_t i = 0; i < group.arguments.size(); ++i)
      values[graph.parameters[i]] = group.arguments[i];
    ir::Graph rooted = graph;
    for (const ir::Node* sum : sums) rooted.outputs.push_back(sum->result());
    const std::vector<bool> live = rooted.live_nodes();
    shared_nodes.resize(sums.size() + 1);
    stacked_nodes.resize(sums.size() + 1);
    std::vector<size_t> phases(values.size());
    is_live_out.resize(values.size());
    for (size_t index = 0, sum_count = 0; index < live.size(); ++index) {
      const ir::Node& node = graph.nodes()[index];
      if (!live[index] || node.is(ir::kParameter)) continue;
      size_t phase = node.is(ops::kAllReduce) ? ++sum_count : 0;
      bool is_stacked = false;
      for (const ir::ValueId operand : node.operands) {
        phase = std::max(phase, phases[operand]);
        is_stacked = is_stacked || (values[operand].is_stacked && !node.is(ops::kAllReduce));
      }
      for (const ir::ValueId operand : node.operands) {
        if (phases[operand] < phase) is_live_out[operand] = true;
      }
      for (const ir::ValueId result : node.results) {
        phases[result] = phase;
        values[result].is_stacked = is_stacked;
      }
      if (!node.is(ops::kAllReduce))
        (is_stacked ? stacked_nodes : shared_nodes)[phase].push_back(&node);
    }
    for (const ir::ValueId output : graph.outputs) is_live_out[output] = true;
  }

  void emit(const std::vector<const ir::Node*>& nodes, std::vector<ReplicaValue>& scope) const {
    for (const ir::Node* node : nodes) {
      Tensors operands;
      for (const ir::ValueId operand : node->operands) operands.push_back(scope[operand].tensor);
      const Tensors results = copy_node(graph, *node, operands);
      for (size_t i = 0; i < results.size(); ++i) scope[node->results[i]].tensor = results[i];
    }
  }

  /// The earlier values that the phase's region reads, but for small constants.
  std::vector<ir::ValueId> find_inputs(size_t phase) const {
    std::vector<ir::ValueId> inputs;
    std::vector<bool> is_seen(values.size());
    for (const ir::Node* node : stacked_nodes[phase]) {
      for (const ir::ValueId operand : node->operands) {
        const auto& [tensor, is_stacked] = values[operand];
        if (!tensor.defined() || is_seen[operand]) continue;
        is_seen[operand] = true;
        const bool is_copied = !is_stacked && tensor.has_values() &&
                               byte_count(tensor.type()) <= kMaxCopiedConstantBytes;
        if (!is_copied) inputs.push_back(operand);
      }
    }
    return inputs;
  }

  /// The operands of sums come first, in an order that all groups share.
  std::vector<ir::ValueId> find_outputs(size_t phase) const {
    std::vector<ir::ValueId> candidates, outputs;
    std::vector<bool> is_pending(values.size());
    for (const ir::Node* sum : sums) candidates.push_back(sum->operands[0]);
    for (const ir::Node* node : stacked_nodes[phase]) {
      for (const ir::ValueId result : node->results) is_pending[result] = is_live_out[result];
      ops::append(candidates, node->results);
    }
    for (const ir::ValueId value : candidates) {
      if (is_pending[value]) outputs.push_back(value);
      is_pending[value] = false;
    }
    return outputs;
  }

  const ir::Graph& graph;
  std::vector<const ir::Node*> sums;
  std::vector<ReplicaValue> values;
  /// By phase. Phase i is followed by sum i.
  std::vector<std::vector<const ir::Node*>> shared_nodes, stacked_nodes;
  std::vector<bool> is_live_out;
};

class ReplicaMerger {
 public:
  ReplicaMerger(const std::vector<ReplicaGroup>& groups, const Shape& group_by_replica,
                ir::Supports supports)
      : groups_(groups.begin(), groups.end()),
        replica_count_(std::ssize(group_by_replica)),
        group_indices_(
            cast(Tensor::from_data(group_by_replica.data(), {replica_count_}, DType::kInt64),
                 DType::kInt32)),
        supports_(supports) {}

  std::vector<std::vector<ReplicaValue>> run() {
    for (size_t phase = 0; phase <= groups_[0].sums.size(); ++phase) {
      if (phase > 0) emit_sum(phase - 1);
      for (PhasedGraph& group : groups_) group.emit(group.shared_nodes[phase], group.values);
      emit_map(phase);
    }
    std::vector<std::vector<ReplicaValue>> outputs;
    for (const PhasedGraph& group : groups_) {
      std::vector<ReplicaValue>& own = outputs.emplace_back();
      for (const ir::ValueId output : group.graph.outputs) own.push_back(group.values[output]);
    }
    return outputs;
  }

 private:
  /// A value of one group, and its index among the parameters or the outputs of a region.
  struct Slot {
    ir::ValueId value;
    size_t index;
  };
  using Slots = std::vector<std::vector<Slot>>;

  void emit_sum(size_t sum_index) {
    Tensor terms;
    for (size_t i = 0; i < groups_.size(); ++i) {
      const ir::ValueId operand = groups_[i].sums[sum_index]->operands[0];
      Shape shape = groups_[i].graph.type(operand).shape;
      Shape mask_shape(shape.size() + 1, 1);
      shape.insert(shape.begin(), mask_shape[0] = replica_count_);
      const Tensor own = broadcast_to(groups_[i].values[operand].tensor, shape);
      terms = i == 0 ? own : where(reshape(is_in_group(group_indices_, i), mask_shape), own, terms);
    }
    const Tensor total = sum(terms, Axes{0});
    for (PhasedGraph& group : groups_) group.values[group.sums[sum_index]->result()].tensor = total;
  }

  static Tensor is_in_group(const Tensor& indices, size_t group) {
    return equal(indices, ops::scalar(static_cast<double>(group), DType::kInt32));
  }

  /// Groups share the outputs whose types are equal.
  Slots assign_outputs(size_t phase, ir::Types& types) const {
    Slots slots;
    for (const PhasedGraph& group : groups_) {
      std::vector<Slot>& own = slots.emplace_back();
      std::vector<bool> is_taken(types.size());
      for (const ir::ValueId value : group.find_outputs(phase)) {
        const TensorType& type = group.graph.type(value);
        size_t index = 0;
        while (index < is_taken.size() && (is_taken[index] || types[index] != type)) ++index;
        if (index < is_taken.size()) {
          is_taken[index] = true;
        } else {
          index = types.size();
          types.push_back(type);
        }
        own.push_back({value, index});
      }
    }
    return slots;
  }

  void emit_map(size_t phase) {
    ir::Types output_types, parameter_types = {{DType::kInt32, {}}};
    const Slots outputs = assign_outputs(phase, output_types);
    if (output_types.empty()) return;
    Slots inputs(groups_.size());
    Tensors operands = {group_indices_};
    int64_t stacked_count = 0;
    for (const bool is_stacked : {true, false}) {
      stacked_count = std::ssize(operands);
      for (size_t i = 0; i < groups_.size(); ++i) {
        for (const ir::ValueId value : groups_[i].find_inputs(phase)) {
          if (groups_[i].values[value].is_stacked != is_stacked) continue;
          inputs[i].push_back({value, operands.size()});
          operands.push_back(groups_[i].values[value].tensor);
          parameter_types.push_back(groups_[i].graph.type(value));
        }
      }
    }
    const auto emit_group = [&](size_t i, const Tensors& parameters) {
      std::vector<ReplicaValue> scope = groups_[i].values;
      for (const Slot& slot : inputs[i]) scope[slot.value].tensor = parameters[slot.index];
      groups_[i].emit(groups_[i].stacked_nodes[phase], scope);
      Tensors results;
      for (const TensorType& type : output_types) results.push_back(zeros(type.shape, type.dtype));
      for (const Slot& slot : outputs[i]) results[slot.index] = scope[slot.value].tensor;
      return results;
    };
    const std::function<Tensors(size_t, const Tensors&)> dispatch = [&](size_t i,
                                                                        const Tensors& parameters) {
      if (i + 1 == groups_.size()) return emit_group(i, parameters);
      return cond(
          is_in_group(parameters[0], i), [&] { return emit_group(i, parameters); },
          [&] { return dispatch(i + 1, parameters); });
    };
    const ir::Region body = std::make_shared<const ir::Graph>(ir::graph_of(
        [&](const Tensors& parameters) { return dispatch(0, parameters); }, parameter_types));
    const ir::Attributes attributes = {{"body", body}, {"stacked_count", stacked_count}};
    // An op that runs on the host cannot be part of a device's region.
    const Tensors results = is_runnable(*body, supports_)
                                ? ir::apply_multiple(ops::kMapReplicas, operands, attributes)
                                : ops::kMapReplicas.decompose(operands, attributes);
    for (size_t i = 0; i < groups_.size(); ++i) {
      for (const Slot& slot : outputs[i])
        groups_[i].values[slot.value].tensor = results[slot.index];
    }
  }

  std::vector<PhasedGraph> groups_;
  int64_t replica_count_;
  Tensor group_indices_;
  ir::Supports supports_;
};

}  // namespace

std::vector<std::vector<ReplicaValue>> apply_on_devices(const std::vector<ReplicaGroup>& groups,
                                                        const Shape& group_by_replica,
                                                        ir::Supports supports) {
  return ReplicaMerger(groups, group_by_replica, supports).run();
}

}  // namespace demitasse::passes

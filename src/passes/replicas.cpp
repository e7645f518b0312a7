#include "passes/replicas.h"

#include <algorithm>

#include "ops/regions.h"
#include "ops/replicas.h"

namespace demitasse::passes {
namespace {

bool has_all_reduce_in_region(const ir::Node& node) {
  return std::ranges::any_of(node.regions(), [](const ir::Graph* region) {
    return region->any_node([](const ir::Node& inner) { return inner.is(ops::kAllReduce); });
  });
}

Tensors replay_without_branches(ir::Graph graph, const Tensors& arguments) {
  const size_t output_count = graph.outputs.size();
  for (const ir::Node& node : graph.nodes()) {
    if (node.is(ops::kAllReduce) || has_all_reduce_in_region(node))
      ops::append(graph.outputs, node.results);
  }
  Tensors outputs = ir::replay(graph, arguments, [](const ir::Node& node, const Tensors& operands) {
    if (!has_all_reduce_in_region(node))
      return ir::apply_multiple(*node.op, operands, node.attributes);
    if (!node.is(ops::kCond))
      fail<TraceError>(node.op->name, "replicas cannot communicate inside a compiled loop");
    const Tensors captures = ops::items_between(operands, 1, operands.size());
    Tensors results = replay_without_branches(*node.attributes.region("if_true"), captures);
    const Tensors others = replay_without_branches(*node.attributes.region("if_false"), captures);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = where(operands[0], results[i], others[i]);
    return results;
  });
  outputs.resize(output_count);
  return outputs;
}

/// Of everything about the node but its operands.
std::string make_node_key(const ir::Graph& graph, const ir::Node& node) {
  std::string key(node.op->name);
  for (const ir::ValueId result : node.results) {
    ir::append_key(key, graph.type(result).dtype);
    ir::append_key(key, graph.type(result).shape);
  }
  if (node.data) {
    key.append(reinterpret_cast<const char*>(node.data->data()),
               byte_count(graph.type(node.result())));
  }
  for (const ir::Attributes::Entry& entry : node.attributes.entries()) {
    const auto* region = std::get_if<ir::Region>(&entry.second);
    if (region == nullptr) {
      ir::Attributes{entry}.append_key(key);
      continue;
    }
    std::vector<Fingerprint> indices;
    indices.reserve((*region)->parameters.size());
    for (size_t i = 0; i < (*region)->parameters.size(); ++i) indices.emplace_back(i);
    for (const Fingerprint& output : fingerprint_outputs(**region, indices))
      ir::append_key(key, output.value_or(0));
  }
  return key;
}

class RankScheduler {
 public:
  RankScheduler(const ir::Graph& graph, const Tensors& arguments, Tensor& token)
      : graph_(graph), token_(token), values_(graph.value_count()), in_transit_(values_.size()) {
    for (size_t i = 0; i < arguments.size(); ++i) values_[graph.parameters[i]] = arguments[i];
  }

  Tensors run() {
    std::vector<ir::ValueId> sums;
    for (const ir::Node* node : find_all_reduces(graph_)) {
      in_transit_[node->result()] = exchange(ops::kStartSum, compute({node->operands[0]})[0]);
      sums.push_back(node->result());
    }
    const Tensors outputs = compute(graph_.outputs);
    compute(sums);
    return outputs;
  }

 private:
  Tensor exchange(const ir::Op& op, const Tensor& x) {
    const Tensors results = ir::apply_multiple(op, {token_, ravel(x)});
    token_ = results[0];
    return reshape(results[1], x.shape());
  }

  Tensors get_values(const std::vector<ir::ValueId>& ids) const {
    Tensors tensors;
    for (const ir::ValueId id : ids) tensors.push_back(values_[id]);
    return tensors;
  }

  /// Emits the missing ancestors of `targets`, in their original order.
  Tensors compute(const std::vector<ir::ValueId>& targets) {
    std::vector<bool> is_needed(graph_.nodes().size());
    const auto require = [&](ir::ValueId value) {
      if (!values_[value].defined()) is_needed[graph_.producer_index(value)] = true;
    };
    std::ranges::for_each(targets, require);
    for (size_t index = is_needed.size(); index-- > 0;) {
      const ir::Node& node = graph_.nodes()[index];
      if (is_needed[index] && !node.is(ops::kAllReduce))
        std::ranges::for_each(node.operands, require);
    }
    for (size_t index = 0; index < is_needed.size(); ++index) {
      if (!is_needed[index]) continue;
      const ir::Node& node = graph_.nodes()[index];
      const Tensors results = node.is(ops::kAllReduce)
                                  ? Tensors{exchange(ops::kFinishSum, in_transit_[node.result()])}
                                  : copy_node(graph_, node, get_values(node.operands));
      for (size_t i = 0; i < results.size(); ++i) values_[node.results[i]] = results[i];
    }
    return get_values(targets);
  }

  const ir::Graph& graph_;
  Tensor& token_;
  Tensors values_;
  Tensors in_transit_;
};

}  // namespace

ir::Graph hoist_all_reduces(ir::Graph graph) {
  if (std::ranges::none_of(graph.nodes(), has_all_reduce_in_region)) return graph;
  return ir::graph_of(
      [&](const Tensors& arguments) { return replay_without_branches(graph, arguments); },
      graph.types(graph.parameters));
}

std::vector<const ir::Node*> find_all_reduces(const ir::Graph& graph) {
  std::vector<const ir::Node*> found;
  for (const ir::Node& node : graph.nodes()) {
    if (node.is(ops::kAllReduce)) found.push_back(&node);
  }
  return found;
}

std::vector<Fingerprint> fingerprint_outputs(const ir::Graph& graph,
                                             const std::vector<Fingerprint>& parameters) {
  std::vector<Fingerprint> values(graph.value_count());
  for (size_t i = 0; i < parameters.size(); ++i) values[graph.parameters[i]] = parameters[i];
  const auto is_shared = [&](ir::ValueId value) { return values[value].has_value(); };
  int64_t sum_count = 0;
  for (const ir::Node& node : graph.nodes()) {
    std::string key;
    if (node.is(ops::kAllReduce)) {
      key = concat(node.op->name, sum_count++);
    } else if (node.is(ir::kStopGradient) || node.is(ir::kWatch)) {
      values[node.result()] = values[node.operands[0]];
      continue;
    } else if (!node.is(ir::kParameter) && std::ranges::all_of(node.operands, is_shared)) {
      key = make_node_key(graph, node);
      for (const ir::ValueId operand : node.operands)
        ir::append_key(key, values[operand].value_or(0));
    } else {
      continue;
    }
    const uint64_t hash = std::hash<std::string>()(key);
    for (size_t i = 0; i < node.results.size(); ++i) values[node.results[i]] = hash + i;
  }
  std::vector<Fingerprint> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ir::ValueId output : graph.outputs) outputs.push_back(values[output]);
  return outputs;
}

Tensors copy_node(const ir::Graph& graph, const ir::Node& node, const Tensors& operands) {
  if (node.is(ir::kConstant)) return {ir::tensor_over(graph.type(node.result()), node.data)};
  const LayerScope layer(node.layer);
  return ir::apply_multiple(*node.op, operands, node.attributes);
}

Tensors apply_on_rank(const ir::Graph& graph, const Tensors& arguments, Tensor& token) {
  return RankScheduler(graph, arguments, token).run();
}

}  // namespace demitasse::passes

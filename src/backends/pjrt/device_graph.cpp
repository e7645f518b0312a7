#include "backends/pjrt/device_graph.h"

#include <algorithm>

#include "base/message.h"
#include "base/shape.h"
#include "demitasse/ops.h"
#include "demitasse/transforms.h"
#include "ir/observer.h"
#include "ir/trace.h"
#include "passes/simplify.h"

namespace demitasse::runtime {
namespace {

using ir::Node;
using ir::ValueId;

/// Runs the failed check again on the host, which has the words for it.
std::exception_ptr error_of(const pjrt::Outcome& outcome) {
  if (outcome.failed == nullptr) return nullptr;
  const Node& node = outcome.failed->node;
  const HostScope host;
  const EagerScope eager;
  const ir::Observer::Scope unobserved(nullptr);
  const LayerScope layer(node.layer.empty() ? current_layer() : node.layer);
  try {
    ir::apply(*node.op, {cast(outcome.rejected, outcome.failed->taken)}, node.attributes);
    fail<Error>(node.op->name, "the device rejected ", outcome.rejected.item());
  } catch (const Error&) {
    return std::current_exception();
  }
}

bool any_needs_host(const Backend& device, const ir::Graph& graph);

/// Whether the device lacks the node, or an op of its decomposition or of its regions.
bool needs_host(const Backend& device, const ir::Graph& graph, const Node& node) {
  if (node.op->kind != ir::OpKind::kStructural) {
    const ir::Types types = graph.types(node.operands);
    if (device.supports(*node.op, types, node.attributes)) return false;
    if (node.op->decompose == nullptr) return true;
    const auto decompose = [&](const Tensors& operands) {
      return node.op->decompose(operands, node.attributes);
    };
    return node.op->kind == ir::OpKind::kOther &&
           any_needs_host(device, ir::graph_of(decompose, types));
  }
  if (node.op->decompose != nullptr) return false;
  return std::ranges::any_of(
      node.regions(), [&](const ir::Graph* region) { return any_needs_host(device, *region); });
}

bool any_needs_host(const Backend& device, const ir::Graph& graph) {
  const std::vector<bool> live = graph.live_nodes();
  for (size_t index = 0; index < live.size(); ++index) {
    if (live[index] && needs_host(device, graph, graph.nodes()[index])) return true;
  }
  return false;
}

}  // namespace

DeviceGraph::DeviceGraph(const Backend& device, const pjrt::Plugin& plugin, const ir::Graph& graph,
                         const pjrt::Signature& signature) {
  if (!any_needs_host(device, graph)) {
    whole_.emplace(plugin, graph, signature);
    return;
  }
  graph_ = passes::simplify(graph, device.supports);
  const std::vector<bool> live = graph_.live_nodes();
  size_t begin = 0;
  bool on_host = false;
  const Compiler compile = [&](const ir::Graph& section) -> std::unique_ptr<CompiledGraph> {
    if (on_host) return get_host_backend().compile(section);
    return std::make_unique<DeviceGraph>(device, plugin, section, pjrt::Signature());
  };
  for (size_t index = 0; index < live.size(); ++index) {
    const Node& node = graph_.nodes()[index];
    if (!live[index] || node.is(ir::kConstant)) continue;
    if (needs_host(device, graph_, node) == on_host) continue;
    if (signature.divides_variables) {
      throw NotImplementedError(concat(op_in_layer(node.op->name, node.layer),
                                       ": it runs on the host, so it cannot be part of a program "
                                       "whose weights are divided among devices."));
    }
    add_section(compile, live, begin, index);
    begin = index;
    on_host = !on_host;
  }
  add_section(compile, live, begin, live.size());
}

void DeviceGraph::add_section(const Compiler& compile, const std::vector<bool>& live, size_t begin,
                              size_t end) {
  std::vector<bool> used_later(graph_.value_count());
  for (const ValueId output : graph_.outputs) used_later[output] = true;
  for (size_t index = end; index < live.size(); ++index) {
    if (!live[index]) continue;
    for (const ValueId operand : graph_.nodes()[index].operands) used_later[operand] = true;
  }
  Section section;
  ir::Graph subgraph;
  std::vector<ValueId> renamed(graph_.value_count(), -1);
  for (size_t index = begin; index < end; ++index) {
    const Node& node = graph_.nodes()[index];
    if (!live[index] || node.is(ir::kParameter) || node.is(ir::kConstant)) continue;
    Node copy{node.op, {}, node.attributes, {}, node.layer};
    for (const ValueId operand : node.operands) {
      if (renamed[operand] < 0) {
        const Node& source = graph_.producer(operand);
        renamed[operand] =
            subgraph
                .add({.op = source.data ? &ir::kConstant : &ir::kParameter, .data = source.data},
                     {graph_.type(operand)})
                .result();
        if (!source.data) {
          subgraph.parameters.push_back(renamed[operand]);
          section.inputs.push_back(operand);
        }
      }
      copy.operands.push_back(renamed[operand]);
    }
    const Node& added = subgraph.add(std::move(copy), graph_.types(node.results));
    for (size_t i = 0; i < node.results.size(); ++i) {
      renamed[node.results[i]] = added.results[i];
      if (!used_later[node.results[i]]) continue;
      subgraph.outputs.push_back(added.results[i]);
      section.outputs.push_back(node.results[i]);
    }
  }
  if (section.outputs.empty()) return;
  section.compiled = compile(subgraph);
  sections_.push_back(std::move(section));
}

DeviceGraph::Outcome DeviceGraph::attempt(const std::vector<const Buffer*>& parameters,
                                          const std::vector<int64_t>& kept) const {
  if (!whole_) return {run(parameters)};
  pjrt::Outcome outcome = whole_->run(parameters, kept);
  return {std::move(outcome.outputs), error_of(outcome)};
}

Buffers DeviceGraph::run(const std::vector<const Buffer*>& parameters) const {
  if (whole_) {
    Outcome outcome = attempt(parameters, {});
    if (outcome.error) std::rethrow_exception(outcome.error);
    return std::move(outcome.outputs);
  }
  Buffers values(graph_.value_count());
  const auto buffer_of = [&](ValueId value) -> const Buffer* {
    const Node& node = graph_.producer(value);
    if (!node.is(ir::kParameter)) return node.data ? node.data.get() : values[value].get();
    return parameters[std::ranges::find(graph_.parameters, value) - graph_.parameters.begin()];
  };
  for (const Section& section : sections_) {
    std::vector<const Buffer*> inputs(section.inputs.size());
    std::ranges::transform(section.inputs, inputs.begin(), buffer_of);
    const Buffers made = section.compiled->run(inputs);
    for (size_t i = 0; i < made.size(); ++i) values[section.outputs[i]] = made[i];
  }
  Buffers outputs;
  for (const ValueId output : graph_.outputs) {
    if (!values[output]) {
      const Buffer& source = *buffer_of(output);
      values[output] = std::make_shared<Buffer>(source.size());
      std::copy_n(source.data(), source.size(), values[output]->data());
    }
    outputs.push_back(values[output]);
  }
  return outputs;
}

std::string DeviceGraph::describe() const {
  if (!whole_) return concat(sections_.size(), " programs, by turns on one device and the host\n");
  return concat("one program, with ", whole_->working_bytes(),
                " bytes of working memory a device\n");
}

void DeviceGraph::send(size_t parameter, const Buffer& buffer) const {
  if (whole_) whole_->send(parameter, buffer);
}

}  // namespace demitasse::runtime

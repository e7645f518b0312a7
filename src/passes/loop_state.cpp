#include "passes/loop_state.h"

#include <algorithm>

#include "ir/trace.h"
#include "ops/regions.h"

namespace demitasse::passes {
namespace {

using namespace ops;
using ir::Graph;
using ir::Node;
using ir::ValueId;

/// A smaller part is copied in less time than a step of its own takes.
constexpr size_t kMinPartBytes = 1 << 10;

/// How a loop's body makes its next state from parts, by joining and reshaping.
class Assembly {
 public:
  explicit Assembly(const Graph& body) : body_(body) {}

  std::vector<ValueId> parts() const {
    std::vector<ValueId> found;
    for (const ValueId output : body_.outputs) collect(output, found);
    return found;
  }

  size_t parts_of(size_t state) const {
    std::vector<ValueId> found;
    collect(body_.outputs[state], found);
    return found.size();
  }

  Tensors split(const Tensors& state) const {
    Tensors parts;
    for (size_t i = 0; i < body_.outputs.size(); ++i) split(body_.outputs[i], state[i], parts);
    return parts;
  }

  /// What follows the parts is passed on.
  Tensors join(const Tensors& parts) const {
    Tensors state;
    auto next = parts.begin();
    for (const ValueId output : body_.outputs) state.push_back(join(output, next));
    state.insert(state.end(), next, parts.end());
    return state;
  }

 private:
  bool is_joined(ValueId value) const {
    const Node& node = body_.producer(value);
    if (node.is(kReshape)) return is_joined(node.operands[0]);
    return node.is(kConcatenate) && std::ranges::all_of(node.operands, [&](ValueId part) {
             return byte_count(body_.type(part)) >= kMinPartBytes;
           });
  }

  void collect(ValueId value, std::vector<ValueId>& parts) const {
    if (!is_joined(value)) return parts.push_back(value);
    for (const ValueId operand : body_.producer(value).operands) collect(operand, parts);
  }

  void split(ValueId value, const Tensor& whole, Tensors& parts) const {
    if (!is_joined(value)) return parts.push_back(whole);
    const Node& node = body_.producer(value);
    int64_t start = 0;
    for (const ValueId operand : node.operands) {
      const Shape& shape = body_.type(operand).shape;
      if (node.is(kReshape)) return split(operand, reshape(whole, shape), parts);
      const int64_t axis = node.attributes.integer("axis");
      split(operand, slice_axis(whole, axis, {start, start + shape[axis]}), parts);
      start += shape[axis];
    }
  }

  Tensor join(ValueId value, Tensors::const_iterator& next) const {
    if (!is_joined(value)) return *next++;
    const Node& node = body_.producer(value);
    Tensors operands;
    for (const ValueId operand : node.operands) operands.push_back(join(operand, next));
    return ir::apply(*node.op, operands, node.attributes);
  }

  const Graph& body_;
};

struct Loop {
  Graph condition;
  Graph body;
  Tensors operands;
};

/// Which of the state the condition reads, or leads to one that is `wanted` after the loop.
std::vector<bool> needed_state(const Loop& loop, std::vector<bool> needed) {
  const Graph& body = loop.body;
  const std::vector<bool> tested = loop.condition.used_values();
  std::vector<bool> read(body.value_count());
  for (bool grown = true; std::exchange(grown, false);) {
    for (size_t i = 0; i < needed.size(); ++i) {
      needed[i] = needed[i] || tested[loop.condition.parameters[i]] || read[body.parameters[i]];
      grown = grown || (needed[i] && !read[body.outputs[i]]);
      if (needed[i]) read[body.outputs[i]] = true;
    }
    for (auto node = body.nodes().rbegin(); grown && node != body.nodes().rend(); ++node) {
      if (std::ranges::none_of(node->results, [&](ValueId result) { return read[result]; }))
        continue;
      for (const ValueId operand : node->operands) read[operand] = true;
    }
  }
  return needed;
}

/// Gives the whole last state, of which what is not `wanted` may be as it was at the start.
Tensors run_pruned(Loop loop, const std::vector<bool>& wanted, const Attributes& attributes) {
  const std::vector<bool> needed = needed_state(loop, wanted);
  std::vector<size_t> order;
  for (size_t i = 0; i < needed.size(); ++i) {
    if (needed[i] && loop.body.outputs[i] != loop.body.parameters[i]) order.push_back(i);
  }
  Tensors last = items_between(loop.operands, 0, needed.size());
  const size_t carried = order.size();
  if (carried == 0) return last;

  const std::vector<ValueId> outputs = std::exchange(loop.body.outputs, {});
  for (const size_t i : order) loop.body.outputs.push_back(outputs[i]);
  const std::vector<bool> read = loop.body.used_values(), tested = loop.condition.used_values();
  for (size_t i = 0; i < loop.operands.size(); ++i) {
    const bool is_carried = std::binary_search(order.begin(), order.begin() + carried, i);
    if (!is_carried && (read[loop.body.parameters[i]] || tested[loop.condition.parameters[i]]))
      order.push_back(i);
  }
  const auto reorder = [&]<typename Item>(std::vector<Item>& items) {
    const std::vector<Item> all = std::exchange(items, {});
    for (const size_t i : order) items.push_back(all[i]);
  };
  reorder(loop.operands);
  reorder(loop.body.parameters);
  reorder(loop.condition.parameters);
  const Tensors results = ir::apply_multiple(
      kWhile, loop.operands,
      attributes.with("condition", std::make_shared<const Graph>(std::move(loop.condition)))
          .with("body", std::make_shared<const Graph>(std::move(loop.body))));
  for (size_t i = 0; i < carried; ++i) last[order[i]] = results[i];
  return last;
}

}  // namespace

Tensors lean_while(const Node& node, const Tensors& operands, const std::vector<bool>& used,
                   const std::function<Graph(const Graph&)>& simplify) {
  const Graph& body = *node.attributes.region("body");
  const Assembly assembly(body);
  Graph in_parts = body;
  in_parts.outputs = assembly.parts();

  Tensors parts = assembly.split(operands);
  append(parts, items_between(operands, node.results.size(), operands.size()));
  const auto over_parts = [&](const Graph& region) {
    const auto call = [&](const Tensors& all) { return ir::replay(region, assembly.join(all)); };
    return simplify(ir::graph_of(call, ir::types_of(parts)));
  };
  std::vector<bool> wanted;
  for (size_t i = 0; i < node.results.size(); ++i) {
    wanted.insert(wanted.end(), assembly.parts_of(i), used[node.results[i]]);
  }
  return assembly.join(
      run_pruned({over_parts(*node.attributes.region("condition")), over_parts(in_parts), parts},
                 wanted, node.attributes));
}

}  // namespace demitasse::passes

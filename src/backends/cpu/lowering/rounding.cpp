#include "backends/cpu/lowering/rounding.h"

#include <algorithm>

#include "ops/primitives.h"

namespace demitasse::cpu {
namespace {

using ir::Node;
using ir::OpKind;
using ir::ValueId;

/// Whether the least change of an operand of type `dtype` can change the result by much.
bool jumps(const ir::Graph& graph, const Node& node, DType dtype) {
  if (node.is(ops::kCast)) return compute_type(node.attributes.dtype()) != DType::kFloat32;
  if (!node.op->jumps || !node.op->compares) return node.op->jumps;
  // Rounding to bfloat16 takes no number to zero, or past it.
  return dtype != DType::kBFloat16 || std::ranges::none_of(node.operands, [&](ValueId value) {
           return ir::is_zero(graph, value);
         });
}

}  // namespace

bool only_widens(const ir::Graph& graph, const Node& node) {
  return node.is(ops::kCast) && graph.type(node.result()).dtype == DType::kFloat32 &&
         compute_type(graph.type(node.operands[0]).dtype) == DType::kFloat32;
}

ValueId base_of(const ir::Graph& graph, ValueId value, bool through_widening) {
  const Node& node = graph.producer(value);
  const bool transparent =
      node.op->kind == OpKind::kView || (through_widening && only_widens(graph, node));
  return transparent ? base_of(graph, node.operands[0], through_widening) : value;
}

Readers::Readers(const ir::Graph& graph, const std::vector<bool>& live)
    : graph_(graph), demands_(graph.value_count()) {
  for (const ValueId output : graph.outputs) {
    Demands& demands = demands_[base_of(graph, output, true)];
    ++demands.count;
    demands.rounded = true;
  }
  for (size_t index = live.size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (live[index] && node.op->kind != OpKind::kView && !only_widens(graph, node)) note(node);
  }
}

bool Readers::need_rounding(ValueId value) const {
  const Demands& demands = of(value);
  return demands.rounded || (demands.rounded_if_shared && demands.count > 1) ||
         graph_.producer(value).attributes.flag("rounds");
}

void Readers::note(const Node& reader) {
  const OpKind kind = reader.op->kind;
  const bool fuses = kind == OpKind::kElementwise || kind == OpKind::kReduction;
  // An extreme is narrowed again, and must then still be the extreme of its elements.
  const bool rounds = !fuses || (kind == OpKind::kReduction && reader.op->selects);
  const bool cancels = reader.is(ops::kSubtract) || reader.is(ops::kDivide) ||
                       (kind == OpKind::kElementwise && reader.op->selects &&
                        (need_rounding(reader.result()) || of(reader.result()).rounded_if_shared));
  for (const ValueId operand : reader.operands) {
    const ValueId base = base_of(graph_, operand, true);
    Demands& demands = demands_[base];
    ++demands.count;
    demands.rounded |= rounds || jumps(graph_, reader, graph_.type(base).dtype);
    demands.rounded_if_shared |= cancels;
  }
}

}  // namespace demitasse::cpu

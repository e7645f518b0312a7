#include "autodiff/recomputation.h"

#include <algorithm>

#include "base/shape.h"
#include "demitasse/transforms.h"
#include "ops/primitives.h"

namespace demitasse::autodiff {
namespace {

using ir::Checkpoint;
using ir::Node;
using ir::ValueId;

/// Repeating a checkpoint saves at most what is computed between its end and its backward pass. It
/// is not repeated for less than this share of its own size.
constexpr size_t kMinSavedShare = 8;

bool is_within(const Node& node, const Checkpoint* checkpoint) {
  for (const Checkpoint* own = node.checkpoint.get(); own != nullptr; own = own->parent.get()) {
    if (own == checkpoint) return true;
  }
  return false;
}

/// The checkpoint directly inside `parent` that holds the node; null if there is none.
const Checkpoint* child_of(const Checkpoint* parent, const Node& node) {
  const Checkpoint* own = node.checkpoint.get();
  while (own != nullptr && own->parent.get() != parent) own = own->parent.get();
  return own;
}

size_t computed_bytes(const ir::Graph& graph, const Node& node) {
  size_t bytes = 0;
  const bool marks = node.op->kind == ir::OpKind::kStructural && node.regions().empty();
  // Without the casts of weights, all is in proportion to the batch, as an export needs.
  if (marks || node.op->kind == ir::OpKind::kView || node.is(ops::kCast)) return bytes;
  for (const ValueId result : node.results) bytes += byte_count(graph.type(result));
  return bytes;
}

}  // namespace

Recomputation::Recomputation(const ir::Trace& trace, size_t first)
    : trace_(trace), graph_(trace.graph()), first_(first), end_(graph_.nodes().size()) {}

void Recomputation::move_to(size_t index) {
  std::vector<const Checkpoint*> around;
  for (const Checkpoint* own = graph_.nodes()[index].checkpoint.get(); own != nullptr;
       own = own->parent.get()) {
    // One that holds the whole backward pass is for an outer pass to repeat.
    if (!is_within(graph_.nodes()[first_], own)) around.insert(around.begin(), own);
  }
  size_t depth = 0;
  while (depth < std::min(around.size(), levels_.size()) &&
         levels_[depth].checkpoint == around[depth] && levels_[depth].begin <= index) {
    ++depth;
  }
  levels_.resize(depth);
  for (; depth < around.size(); ++depth) open(around[depth], index);
}

Tensors Recomputation::tensors_of(const std::vector<ValueId>& values) {
  Tensors tensors;
  tensors.reserve(values.size());
  for (const ValueId value : values) tensors.push_back(value_at(levels_.size(), value));
  return tensors;
}

void Recomputation::open(const Checkpoint* checkpoint, size_t last) {
  size_t begin = last;
  while (begin > first_ && (is_within(graph_.nodes()[begin - 1], checkpoint) ||
                            !ir::can_repeat(graph_.nodes()[begin - 1]))) {
    --begin;
  }
  Level level{checkpoint, begin, last + 1};
  level.is_kept = trace_.mode() != ir::Trace::Mode::kRecording && !is_worth_repeating(level);
  levels_.push_back(std::move(level));
  if (!levels_.back().is_kept) repeat(levels_.back());
}

bool Recomputation::is_worth_repeating(const Level& level) const {
  const auto outer = std::ranges::find(levels_.rbegin(), levels_.rend(), false, &Level::is_kept);
  const size_t horizon = outer == levels_.rend() ? end_ : outer->end;
  size_t own = 0, later = 0;
  for (size_t index = level.begin; index < horizon && later * kMinSavedShare <= own; ++index) {
    (index < level.end ? own : later) += computed_bytes(graph_, graph_.nodes()[index]);
  }
  return later * kMinSavedShare > own;
}

void Recomputation::repeat(Level& level) {
  // Eagerly, an inner checkpoint's own values must go as they did in the forward pass.
  std::unordered_map<ValueId, size_t> last_inner_reader;
  for (size_t index = level.begin; index < level.end; ++index) {
    const Node& node = graph_.nodes()[index];
    const Checkpoint* child = child_of(level.checkpoint, node);
    for (const ValueId operand : node.operands) {
      const auto found = last_inner_reader.find(operand);
      if (found == last_inner_reader.end()) continue;
      found->second = index;
      if (child != child_of(level.checkpoint, graph_.producer(operand)))
        last_inner_reader.erase(found);
    }
    if (child == nullptr || is_tracing()) continue;
    for (const ValueId result : node.results) last_inner_reader[result] = index;
  }

  for (size_t index = level.begin; index < level.end; ++index) {
    const Node& node = graph_.nodes()[index];
    if (!ir::can_repeat(node)) continue;
    const LayerScope layer(node.layer);
    const Tensors results =
        ir::apply_multiple(*node.op, tensors_of(node.operands), node.attributes);
    for (size_t i = 0; i < results.size(); ++i) level.values[node.results[i]] = results[i];
    for (const ValueId operand : node.operands) {
      const auto found = last_inner_reader.find(operand);
      if (found != last_inner_reader.end() && found->second == index) level.values.erase(operand);
    }
  }
}

Tensor Recomputation::value_at(size_t depth, ValueId value) {
  if (depth == 0) return trace_.tensor_of(value);
  Level& level = levels_[depth - 1];
  if (const auto found = level.values.find(value); found != level.values.end())
    return found->second;
  Tensor outer = value_at(depth - 1, value);
  if (level.is_kept || !is_tracing() || outer.has_values()) return outer;
  return level.values[value] = ir::apply(ops::kBarrier, {outer});
}

}  // namespace demitasse::autodiff

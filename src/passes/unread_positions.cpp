// The sliced axis is followed through the graph as a batch is for ranks: see sharding.h.
#include "passes/unread_positions.h"

#include <algorithm>

#include "ir/trace.h"
#include "ops/support.h"
#include "passes/non_finite.h"
#include "passes/sharding.h"
#include "passes/simplify.h"

namespace demitasse::passes {
namespace {

using namespace ops;
using ir::Graph;
using ir::Node;
using ir::ValueId;

/// A slice must leave this many positions unread for each that it keeps.
constexpr int64_t kMinUnread = 7;
/// Many slices, as in an unrolled loop, seldom leave anything unread.
constexpr size_t kMaxWindows = 4;

struct Window {
  int64_t length;
  int64_t start;
  int64_t count;

  bool operator==(const Window&) const = default;
};

/// The one axis that a slice narrows, or that a pad fills with zeros.
std::optional<std::pair<int64_t, Window>> window_of(const Graph& graph, const Node& node) {
  const bool pads = node.is(kPad);
  if (!pads && !node.is(kSlice)) return std::nullopt;
  const Shape& whole = graph.type(pads ? node.result() : node.operands[0]).shape;
  const Shape& part = graph.type(pads ? node.operands[0] : node.result()).shape;
  const int64_t axis = std::ranges::mismatch(whole, part).in1 - whole.begin();
  const Shape& gaps = node.attributes.integers(pads ? "interior" : "steps");
  if (axis == std::ssize(whole) || with_extent(whole, axis, part[axis]) != part ||
      part[axis] == 0 || std::ranges::count(gaps, pads ? 0 : 1) != std::ssize(gaps) ||
      (pads && !is_zero(graph, node.operands[1]))) {
    return std::nullopt;
  }
  return std::pair(
      axis,
      Window{whole[axis], node.attributes.integers(pads ? "low" : "starts")[axis], part[axis]});
}

class Narrower {
 public:
  Narrower(const Graph& graph, const Window& window)
      : graph_(graph),
        window_(window),
        live_(graph.live_nodes()),
        placements_(live_.size()),
        nonzero_(graph.value_count()),
        is_tested_(find_tested_values(graph)) {
    for (size_t index = 0; index < live_.size(); ++index) {
      if (live_[index]) follow_zeros(index);
    }
    follow_readers();
  }

  bool saves_a_product() const {
    for (size_t index = 0; index < live_.size(); ++index) {
      if (placements_[index] && is_matrix_product(graph_.nodes()[index].op)) return true;
    }
    return false;
  }

  Tensors run(const Tensors& arguments) {
    forms_.assign(graph_.value_count(), {});
    for (size_t i = 0; i < arguments.size(); ++i)
      forms_[graph_.parameters[i]].tensor = arguments[i];
    for (size_t index = 0; index < live_.size(); ++index) {
      if (live_[index] && !graph_.nodes()[index].is(ir::kParameter)) emit(index);
    }
    Tensors outputs;
    for (const ValueId output : graph_.outputs) outputs.push_back(form_of(output, {}));
    return outputs;
  }

 private:
  std::optional<Split> own_axis(const Node& node) const {
    const auto found = window_of(graph_, node);
    return found && found->second == window_ ? std::optional(Split{found->first}) : std::nullopt;
  }

  /// Whether the result is zero wherever that operand is.
  bool keeps_zeros(const Node& node, size_t operand, const Placement& placement) const {
    if (node.is(kAdd) || node.is(kSubtract) || node.is(kSelect)) {
      for (size_t i = node.is(kSelect) ? 1 : 0; i < node.operands.size(); ++i) {
        const Split& own = nonzero_[node.operands[i]];
        if (own.is_whole() ? !is_zero(graph_, node.operands[i]) : own != placement.operands[i]) {
          return false;
        }
      }
      return true;
    }
    const bool multiplies = node.is(kMultiply) || node.is(kMatmul) ||
                            (operand == 0 && (node.is(kDivide) || node.is(kCodedMatmul)));
    return node.op->kind == OpKind::kView || node.is(kCast) || node.is(kNegative) ||
           node.is(kReduceSum) || (multiplies && !is_tested_[node.result()]);
  }

  void follow_zeros(size_t index) {
    const Node& node = graph_.nodes()[index];
    if (const std::optional<Split> padded = node.is(kPad) ? own_axis(node) : std::nullopt) {
      placements_[index] = {Splits(2), {*padded}};
    }
    for (size_t i = 0; i < node.operands.size() && !placements_[index]; ++i) {
      const Split& split = nonzero_[node.operands[i]];
      if (split.is_whole()) continue;
      const auto placement = place_by_operand(graph_, node, i, split, window_.length);
      if (placement && keeps_zeros(node, i, *placement)) placements_[index] = placement;
    }
    if (placements_[index]) nonzero_[node.result()] = placements_[index]->results[0];
  }

  void follow_readers() {
    std::vector<std::optional<Split>> read(graph_.value_count());
    const auto note = [&](ValueId value, const Split& split) {
      read[value] = read[value].value_or(split) == split ? split : Split();
    };
    for (const ValueId output : graph_.outputs) note(output, {});
    for (size_t index = live_.size(); index-- > 0;) {
      if (!live_[index]) continue;
      const Node& node = graph_.nodes()[index];
      std::optional<Placement>& placement = placements_[index];
      const Split wanted = read[node.result()].value_or(Split());
      if (const std::optional<Split> sliced = node.is(kSlice) ? own_axis(node) : std::nullopt;
          sliced && !placement) {
        placement = {{*sliced}, Splits(1)};
      } else if (!placement && !wanted.is_whole() && node.results.size() == 1 &&
                 !node.operands.empty() && !node.op->may_fail) {
        if (const auto operands = operands_for(graph_, node, wanted, window_.length)) {
          placement = {*operands, {wanted}};
        }
      }
      for (size_t i = 0; i < node.operands.size(); ++i) {
        note(node.operands[i], placement ? placement->operands[i] : Split());
      }
    }
  }

  Shape shape_of(ValueId value, const Split& split, int64_t positions) const {
    const Shape& shape = graph_.type(value).shape;
    if (split.is_whole()) return shape;
    return with_extent(shape, split.axis, split.outer * positions * split.inner);
  }

  /// `x` with the window's axis as one of its own, and which that is.
  static std::pair<Tensor, int64_t> opened(const Tensor& x, const Split& split) {
    if (split.outer * split.inner == 1) return {x, split.axis};
    Shape shape = with_extent(x.shape(), split.axis, split.inner);
    shape.insert(shape.begin() + split.axis, {split.outer, -1});
    return {reshape(x, shape), split.axis + 1};
  }

  Tensor form_of(ValueId value, const Split& split) const {
    const auto& [held, tensor] = forms_[value];
    if (held == split) return tensor;
    const auto [length, start, count] = window_;
    const auto [x, axis] =
        split.is_whole() ? opened(tensor, held) : opened(form_of(value, {}), split);
    return reshape(split.is_whole() ? pad_axis(x, axis, start, length - start - count, false)
                                    : slice_axis(x, axis, {start, start + count}),
                   shape_of(value, split, count));
  }

  void emit(size_t index) {
    const Node& node = graph_.nodes()[index];
    const std::optional<Placement>& placement = placements_[index];
    const Split split = placement ? placement->results[0] : Split();
    const LayerScope layer(node.layer);
    Tensors operands;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      operands.push_back(form_of(node.operands[i], placement ? placement->operands[i] : Split()));
    }
    Tensors results;
    if (node.is(ir::kConstant)) {
      results = {ir::tensor_over(graph_.type(node.result()), node.data)};
    } else if (placement && own_axis(node) &&
               (node.is(kPad) ? placement->operands[0].is_whole() : split.is_whole())) {
      results = {operands[0]};
    } else {
      const bool shrinks = placement && node.attributes.has("shape");
      results = ir::apply_multiple(
          *node.op, operands,
          shrinks ? node.attributes.with("shape", shape_of(node.result(), split, window_.count))
                  : node.attributes);
    }
    for (size_t i = 0; i < results.size(); ++i) forms_[node.results[i]] = {split, results[i]};
  }

  struct Form {
    Split split;
    Tensor tensor;
  };

  const Graph& graph_;
  Window window_;
  std::vector<bool> live_;
  /// By node; nothing for one that is computed whole.
  std::vector<std::optional<Placement>> placements_;
  /// By value: where the window lies, if all else is zero.
  Splits nonzero_;
  std::vector<bool> is_tested_;
  std::vector<Form> forms_;
};

}  // namespace

Graph skip_unread_positions(Graph graph, ir::Supports supports) {
  std::vector<Window> windows;
  const std::vector<bool> live = graph.live_nodes();
  for (size_t index = 0; index < live.size(); ++index) {
    const Node& node = graph.nodes()[index];
    const auto found = live[index] && node.is(kSlice) ? window_of(graph, node) : std::nullopt;
    if (found && found->second.length > kMinUnread * found->second.count &&
        std::ranges::count(windows, found->second) == 0) {
      windows.push_back(found->second);
    }
  }
  // The last slices have the most work before them.
  for (size_t tried = 0; tried < kMaxWindows && !windows.empty(); ++tried, windows.pop_back()) {
    Narrower narrower(graph, windows.back());
    if (!narrower.saves_a_product()) continue;
    const auto narrowed = [&](const Tensors& arguments) { return narrower.run(arguments); };
    graph = ir::graph_of(narrowed, graph.types(graph.parameters), simplifying(supports));
  }
  return graph;
}

}  // namespace demitasse::passes

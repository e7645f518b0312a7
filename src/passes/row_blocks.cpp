// The rows may span several leading axes, such as batch and length. In a block the last of those
// holds the block's rows and the others have extent one, so that attributes keep their meaning.
#include "passes/row_blocks.h"

#include <algorithm>
#include <map>

#include "ir/trace.h"
#include "ops/regions.h"
#include "passes/simplify.h"

namespace demitasse::passes {
namespace {

using namespace ops;
using ir::Graph;
using ir::Node;
using ir::ValueId;

/// How a node's work runs over the rows.
struct RowUse {
  /// Whether a block gives one term of a sum, rather than its rows of the results.
  bool sums = false;
  /// For each operand, the last of its axes that the rows span, or `kAbsent`.
  Axes last_axes;
};

/// The nodes that go into the loop for one product.
class RowLoop {
 public:
  RowLoop(const Graph& graph, const Node& product)
      : graph_(graph),
        live_(graph.live_nodes()),
        rows_(shape(product.result())[0]),
        min_wide_(element_count(shape(product.result())) / 4 + 1),
        uses_(live_.size()) {
    is_possible_ = gather_wide_nodes(graph.producer_index(product.result())) && close_gaps();
  }

  bool is_possible() const { return is_possible_; }

  Tensors run(const Tensors& arguments, int64_t block_rows) const {
    Tensors values(graph_.value_count());
    for (size_t i = 0; i < arguments.size(); ++i) values[graph_.parameters[i]] = arguments[i];
    // The loop takes the place of its first node, and brings forward only what it needs.
    std::vector<bool> early(live_.size());
    const size_t first =
        std::ranges::find_if(uses_, [](const auto& use) { return use.has_value(); }) -
        uses_.begin();
    for (size_t index = live_.size(); index-- > 0;) {
      early[index] = live_[index] && (early[index] || index < first || uses_[index]);
      if (!early[index]) continue;
      for (const ValueId id : node(index).operands) early[graph_.producer_index(id)] = true;
    }
    for (const bool before_loop : {true, false}) {
      if (!before_loop) run_loop(values, block_rows);
      for (size_t index = 0; index < live_.size(); ++index) {
        if (live_[index] && early[index] == before_loop && !uses_[index]) emit(node(index), values);
      }
    }
    return picked(values, graph_.outputs);
  }

 private:
  const Node& node(size_t index) const { return graph_.nodes()[index]; }
  const Shape& shape(ValueId id) const { return graph_.type(id).shape; }
  bool is_wide(ValueId id) const { return element_count(shape(id)) >= min_wide_; }
  const std::optional<RowUse>& use_behind(ValueId id) const {
    return uses_[graph_.producer_index(id)];
  }
  bool is_in_blocks(ValueId id) const { return use_behind(id) && !use_behind(id)->sums; }

  /// The last of the leading axes that hold exactly the rows, or `kAbsent`.
  int64_t last_row_axis(const Shape& extents) const {
    int64_t count = 1;
    for (int64_t axis = 0; axis < std::ssize(extents); ++axis) {
      count *= extents[axis];
      if (count == rows_) return axis;
    }
    return kAbsent;
  }

  static Shape in_block(Shape extents, int64_t last_axis, int64_t rows) {
    std::fill_n(extents.begin(), last_axis, 1);
    return with_extent(std::move(extents), last_axis, rows);
  }

  /// `guide` is the operand whose rows are followed, or `kAbsent` for the result's.
  std::optional<RowUse> use_in(const Node& user, int64_t guide) const {
    const Shape& led = shape(guide == kAbsent ? user.result() : user.operands[guide]);
    const int64_t last = last_row_axis(led), of_result = last_row_axis(shape(user.result()));
    if (last == kAbsent || user.op->may_fail || user.operands.empty()) return std::nullopt;
    if (user.is(kReshape) || user.op->kind == OpKind::kElementwise || user.is(kBroadcast)) {
      return aligned_use(user, of_result);
    }
    const WorkAxes axes = ir::work_axes(graph_, user);
    std::optional<RowUse> use;
    for (int64_t axis = last; axis >= 0; --axis) {
      if (led[axis] == 1) continue;
      const auto work = std::ranges::find(axes, axis, [&](const ir::WorkAxis& one) {
        return guide == kAbsent ? one.result : one.operands[guide];
      });
      if (work == axes.end() || work->kind == AxisKind::kWindowed) return std::nullopt;
      const bool sums = work->kind == AxisKind::kReduced;
      if (!use) use = RowUse{sums, work->operands};
      const auto follows = [&](int64_t own, int64_t its_last) {
        return own == (its_last == kAbsent ? kAbsent : its_last - (last - axis));
      };
      const bool fits =
          sums ? (user.is(kMatmul) || user.is(kReduceSum) || user.is(kReduceSumOfSquares))
               : of_result != kAbsent && follows(work->result, of_result);
      if (!fits || sums != use->sums ||
          !std::ranges::equal(work->operands, use->last_axes, follows)) {
        return std::nullopt;
      }
    }
    for (size_t i = 0; use && i < user.operands.size(); ++i) {
      const int64_t own = use->last_axes[i];
      const bool leads = own == kAbsent || own == last_row_axis(shape(user.operands[i]));
      if (!leads && !is_turned(user, *use, i)) return std::nullopt;
    }
    return use;
  }

  /// The left operand of a weight gradient has the rows as its columns.
  bool is_turned(const Node& user, const RowUse& use, size_t operand) const {
    return use.sums && user.is(kMatmul) && operand == 0 && shape(user.result()).size() == 2;
  }

  std::optional<RowUse> aligned_use(const Node& user, int64_t of_result) const {
    if (of_result == kAbsent) return std::nullopt;
    if (user.is(kReshape)) {
      const int64_t own = last_row_axis(shape(user.operands[0]));
      return own == kAbsent ? std::nullopt : std::optional(RowUse{false, {own}});
    }
    RowUse use;
    for (const ValueId operand : user.operands) {
      const Shape& extents = shape(operand);
      const int64_t own = of_result + std::ssize(extents) - std::ssize(shape(user.result()));
      use.last_axes.push_back(own >= 0 && count_between(extents, 0, own + 1) > 1 ? own : kAbsent);
    }
    return use;
  }

  /// Whether the node reads each value from the loop by its rows.
  bool reads_by_rows(size_t index) const {
    const Node& user = node(index);
    for (size_t i = 0; i < user.operands.size(); ++i) {
      const ValueId id = user.operands[i];
      if (use_behind(id) && (!is_in_blocks(id) || is_turned(user, *uses_[index], i) ||
                             uses_[index]->last_axes[i] != last_row_axis(shape(id)))) {
        return false;
      }
    }
    return true;
  }

  /// All that make or read a wide value which has to do with the product.
  bool gather_wide_nodes(size_t product) {
    uses_[product] = use_in(node(product), kAbsent);
    const auto is_held = [&](ValueId id) { return is_in_blocks(id) && is_wide(id); };
    for (bool grown = true; std::exchange(grown, false);) {
      for (size_t index = 0; index < live_.size(); ++index) {
        if (!live_[index]) continue;
        const std::vector<ValueId>& operands = node(index).operands;
        const auto held = std::ranges::find_if(operands, is_held);
        if (!uses_[index] && held != operands.end()) {
          uses_[index] = use_in(node(index), held - operands.begin());
          if (!uses_[index]) return false;
          grown = true;
        }
        for (size_t i = 0; uses_[index] && i < operands.size(); ++i) {
          const ValueId id = operands[i];
          if (!is_wide(id) || use_behind(id) || is_turned(node(index), *uses_[index], i) ||
              uses_[index]->last_axes[i] != last_row_axis(shape(id))) {
            continue;
          }
          uses_[graph_.producer_index(id)] = use_in(graph_.producer(id), kAbsent);
          grown = grown || use_behind(id);
        }
      }
    }
    return std::ranges::none_of(graph_.outputs, is_held);
  }

  /// Adds the nodes that lie between those, such as a row's maximum and its logarithm.
  bool close_gaps() {
    std::vector<bool> follows(live_.size()), precedes(live_.size());
    for (size_t index = 0; index < live_.size(); ++index) {
      follows[index] = uses_[index] || std::ranges::any_of(node(index).operands, [&](ValueId id) {
                         return follows[graph_.producer_index(id)];
                       });
    }
    for (size_t index = live_.size(); index-- > 0;) {
      if (!uses_[index] && !precedes[index]) continue;
      for (const ValueId id : node(index).operands) precedes[graph_.producer_index(id)] = true;
    }
    for (size_t index = 0; index < live_.size(); ++index) {
      if (!uses_[index] && follows[index] && precedes[index]) {
        uses_[index] = use_in(node(index), kAbsent);
        if (!uses_[index]) return false;
      }
      if (uses_[index] && !reads_by_rows(index)) return false;
    }
    return true;
  }

  static Tensors picked(const Tensors& values, const std::vector<ValueId>& ids) {
    Tensors tensors;
    for (const ValueId id : ids) tensors.push_back(values[id]);
    return tensors;
  }

  void emit(const Node& one, Tensors& values) const {
    if (one.is(ir::kParameter)) return;
    const LayerScope layer(one.layer);
    const Tensors results =
        one.is(ir::kConstant)
            ? Tensors{ir::tensor_over(graph_.type(one.result()), one.data)}
            : ir::apply_multiple(*one.op, picked(values, one.operands), one.attributes);
    for (size_t i = 0; i < results.size(); ++i) values[one.results[i]] = results[i];
  }

  /// A value that every block reads whole. Its casts and views go into the loop, where packing
  /// does them on the way.
  Tensor shared(const Tensors& values, ValueId id) const {
    const Node& maker = graph_.producer(id);
    if (!maker.is(kCast) && maker.op->kind != OpKind::kView) return values[id];
    return ir::apply(*maker.op, {shared(values, maker.operands[0])}, maker.attributes);
  }

  /// An operand from outside the loop, as [rows, the rest].
  Tensor by_rows(const Tensors& values, size_t index, size_t operand) const {
    const Node& user = node(index);
    const Tensor& x = values[user.operands[operand]];
    if (is_turned(user, *uses_[index], operand)) return transpose(x);
    if (last_row_axis(x.shape()) == uses_[index]->last_axes[operand])
      return reshape(x, {rows_, -1});
    const Shape& result = shape(user.result());
    Shape spread = items_between(result, 0, last_row_axis(result) + 1);
    append(spread, items_between(x.shape(), uses_[index]->last_axes[operand] + 1, x.rank()));
    return reshape(broadcast_to(x, spread), {rows_, -1});
  }

  /// What crosses the loop's border.
  struct Border {
    Tensors inputs;
    /// By node and operand.
    std::map<std::pair<size_t, size_t>, size_t> input_numbers;
    std::vector<ValueId> sums;
    std::vector<ValueId> outputs;
  };

  Border find_border(const Tensors& values) const {
    Border border;
    const auto leaves = [&](ValueId id) {
      if (is_in_blocks(id) && std::ranges::count(border.outputs, id) == 0)
        border.outputs.push_back(id);
    };
    for (size_t index = 0; index < live_.size(); ++index) {
      const Node& user = node(index);
      if (live_[index] && !uses_[index]) std::ranges::for_each(user.operands, leaves);
      if (!uses_[index]) continue;
      if (uses_[index]->sums) border.sums.push_back(user.result());
      for (size_t i = 0; i < user.operands.size(); ++i) {
        if (use_behind(user.operands[i]) || uses_[index]->last_axes[i] == kAbsent) continue;
        border.input_numbers[{index, i}] = border.inputs.size();
        border.inputs.push_back(by_rows(values, index, i));
      }
    }
    std::ranges::for_each(graph_.outputs, leaves);
    return border;
  }

  Scanned run_block(const Tensors& outside, const Border& border, Tensors sums,
                    const Tensors& inputs) const {
    const int64_t rows = inputs[0].dim(0);
    Tensors values(graph_.value_count());
    auto sum = sums.begin();
    for (size_t index = 0; index < live_.size(); ++index) {
      if (!uses_[index]) continue;
      const Node& user = node(index);
      const LayerScope layer(user.layer);
      Tensors operands;
      for (size_t i = 0; i < user.operands.size(); ++i) {
        const ValueId id = user.operands[i];
        const auto input = border.input_numbers.find({index, i});
        if (input == border.input_numbers.end()) {
          operands.push_back(use_behind(id) ? values[id] : shared(outside, id));
        } else if (is_turned(user, *uses_[index], i)) {
          operands.push_back(transpose(inputs[input->second]));
        } else {
          operands.push_back(reshape(inputs[input->second],
                                     in_block(shape(id), uses_[index]->last_axes[i], rows)));
        }
      }
      Attributes attributes = user.attributes;
      if (uses_[index]->sums) {
        *sum = *sum + ir::apply(*user.op, operands, attributes.with("dtype", sum->dtype()));
        ++sum;
        continue;
      }
      if (const Shape& whole = shape(user.result()); attributes.has("shape")) {
        attributes = attributes.with("shape", in_block(whole, last_row_axis(whole), rows));
      }
      const Tensors results = ir::apply_multiple(*user.op, operands, attributes);
      for (size_t i = 0; i < results.size(); ++i) values[user.results[i]] = results[i];
    }
    return {sums, picked(values, border.outputs)};
  }

  void run_loop(Tensors& values, int64_t block_rows) const {
    const Border border = find_border(values);
    // Equal blocks if there are any of about that size, and otherwise a few rows left over.
    const int64_t least = ceil_div(rows_, block_rows);
    int64_t count = least;
    while (count < 2 * least && rows_ % count != 0) ++count;
    if (rows_ % count != 0) count = least;
    const int64_t covered = rows_ / count * count;

    Tensors sums, blocks, rest;
    for (const ValueId id : border.sums) {
      sums.push_back(zeros(shape(id), compute_type(graph_.type(id).dtype)));
    }
    for (const Tensor& input : border.inputs) {
      blocks.push_back(reshape(slice_axis(input, 0, {0, covered}), {count, covered / count, -1}));
      rest.push_back(slice_axis(input, 0, {covered, rows_}));
    }
    const auto body = [&](const Tensors& so_far, const Tensors& inputs) {
      return run_block(values, border, so_far, inputs);
    };
    const Scanned most = scan(body, sums, blocks, count);
    const Scanned last = covered < rows_ ? body(most.carry, rest) : Scanned{most.carry};
    for (size_t i = 0; i < sums.size(); ++i) {
      values[border.sums[i]] = loose_cast(last.carry[i], graph_.type(border.sums[i]).dtype);
    }
    for (size_t i = 0; i < border.outputs.size(); ++i) {
      Tensor all = ravel(most.outputs[i]);
      if (covered < rows_) all = concatenate({all, ravel(last.outputs[i])});
      values[border.outputs[i]] = reshape(all, shape(border.outputs[i]));
    }
  }

  const Graph& graph_;
  std::vector<bool> live_;
  int64_t rows_;
  int64_t min_wide_;
  /// By node; nothing for those outside the loop.
  std::vector<std::optional<RowUse>> uses_;
  bool is_possible_;
};

}  // namespace

Graph split_into_row_blocks(Graph simple, ir::Supports supports, const RowBlocks& blocks) {
  const std::vector<bool> live = simple.live_nodes();
  for (size_t index = 0; index < live.size(); ++index) {
    const Node& node = simple.nodes()[index];
    const Shape& shape = simple.type(node.result()).shape;
    if (!live[index] || !is_matrix_product(node.op) || shape.size() != 2) continue;
    const int64_t depth = simple.type(node.operands[0]).shape[1];
    if (shape[1] < blocks.min_columns || shape[1] <= 4 * depth) continue;
    const int64_t block_rows = std::max(blocks.min_rows, blocks.elements / shape[1]);
    // With fewer rows than its depth, the product is smaller than its weights.
    if (2 * shape[0] < 3 * block_rows || shape[0] <= depth) continue;
    const RowLoop loop(simple, node);
    if (!loop.is_possible()) continue;
    const auto in_blocks = [&](const Tensors& arguments) {
      return loop.run(arguments, block_rows);
    };
    return split_into_row_blocks(
        simplify(ir::graph_of(in_blocks, simple.types(simple.parameters)), supports), supports,
        blocks);
  }
  return simple;
}

}  // namespace demitasse::passes

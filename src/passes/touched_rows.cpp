#include "passes/touched_rows.h"

#include <algorithm>
#include <unordered_map>

#include "ir/trace.h"
#include "ops/support.h"
#include "passes/non_finite.h"

namespace demitasse::passes {
namespace {

using namespace ops;
using ir::Node;
using ir::ValueId;

/// A smaller tensor is gone over in less time than it takes to sort the rows.
constexpr int64_t kMinElements = 1 << 14;
constexpr int64_t kMinRowsPerTouched = 4;
constexpr int kDeepest = 64;

bool are_zeros(const Tensor& x) {
  const std::optional<ir::Call> reshaped = ir::producer(x, kReshape);
  return uniform_value(reshaped ? reshaped->operands[0] : x) == 0.0;
}

/// Where each of `rows` first stands in `sorted`, or -1 unless it is in [0, extent).
Tensor places_of(const Tensor& rows, const Tensor& sorted, int64_t extent) {
  return where((rows >= 0) & (rows < extent), cast(searchsorted(sorted, rows), DType::kInt64), -1);
}

/// One value of the current trace, in its two parts. Equal parts of several values are one node.
class Parts {
 public:
  explicit Parts(const Tensor& x)
      : trace_(*ir::Trace::current()), graph_(trace_.graph()), root_(ir::TensorState::of(x).value) {
    if (trace_.owns(x) && x.size() >= kMinElements) explore(root_, kDeepest);
    int64_t touched = 0;
    for (const ValueId sum : sums_) touched += operand_of(sum, 1).size();
    if (touched == 0 || touched * kMinRowsPerTouched > view_[1]) sums_.clear();
  }

  /// Empty if the value has no such parts.
  const std::vector<ValueId>& sums() const { return sums_; }

  /// Each touched row once, and in place of its repeats -1, which reads zeros and writes nothing.
  const Tensor& rows() {
    if (rows_.defined()) return rows_;
    Tensors lists;
    for (const ValueId sum : sums_) lists.push_back(operand_of(sum, 1));
    sorted_ = sort(concatenate(lists));
    const Tensor is_first =
        searchsorted(sorted_, sorted_) == iota(sorted_.shape(), 0, DType::kInt32);
    return rows_ = where(is_first, sorted_, -1);
  }

  Tensor touched() { return touched(root_); }

  /// A scalar, or a tensor of the sums' shape.
  Tensor rest(bool scalars_are_finite) {
    scalars_are_finite_ = scalars_are_finite && !has_non_finite_test_;
    return rest(root_);
  }

 private:
  Tensor operand_of(ValueId value, size_t position) const {
    return trace_.tensor_of(graph_.producer(value).operands[position]);
  }
  int64_t size_of(ValueId value) const { return element_count(graph_.type(value).shape); }

  bool is_sum_into_zeros(const Node& node) const {
    return node.is(kScatter) &&
           node.attributes.integer("combine") == static_cast<int64_t>(Combine::kAdd) &&
           are_zeros(trace_.tensor_of(node.operands[0]));
  }

  bool goes_by_element(const Node& node) const {
    const auto is_aligned = [&](ValueId operand) {
      return size_of(operand) == 1 || size_of(operand) == size_of(root_);
    };
    return node.is(kReshape) || (node.op->kind == OpKind::kElementwise &&
                                 std::ranges::all_of(node.operands, is_aligned));
  }

  /// Whether the value depends on a sum.
  bool explore(ValueId value, int depth) {
    if (const auto found = inner_.find(value); found != inner_.end()) return found->second;
    if (std::ranges::count(sums_, value) > 0) return true;
    if (depth == 0 || size_of(value) == 1) return false;
    const Node& node = graph_.producer(value);
    if (is_sum_into_zeros(node) && (sums_.empty() || graph_.type(value).shape == view_)) {
      view_ = graph_.type(value).shape;
      sums_.push_back(value);
      return true;
    }
    if (!goes_by_element(node)) return false;
    bool depends = false;
    for (const ValueId operand : node.operands) depends = explore(operand, depth - 1) || depends;
    has_non_finite_test_ = has_non_finite_test_ || (depends && is_non_finite_test(node));
    return inner_[value] = depends;
  }

  Tensor touched_sum(ValueId sum) {
    const Tensor updates = operand_of(sum, 2);
    const Tensor start = zeros(with_extent(view_, 1, rows().size()), updates.dtype());
    return ir::apply(kScatter, {start, places_of(operand_of(sum, 1), sorted_, view_[1]), updates},
                     graph_.producer(sum).attributes);
  }

  /// Of a value that is not looked into.
  Tensor read_touched(ValueId value) {
    const Tensor x = trace_.tensor_of(value);
    const Node& node = graph_.producer(value);
    if (x.size() == 1) return reshape(x, {});
    if (!node.is(kIota) || node.attributes.integers("strides") != dense_strides(x.shape())) {
      return ir::apply(kGather, {reshape(x, view_), rows()});
    }
    const Tensor corners =
        strided_iota(with_extent(view_, 1, 1), dense_strides(view_), DType::kInt64);
    return cast(corners + reshape(rows(), {-1, 1}) * view_[2], x.dtype());
  }

  Tensor touched(ValueId value) {
    if (const auto found = touched_.find(value); found != touched_.end()) return found->second;
    const Node& node = graph_.producer(value);
    const LayerScope layer(node.layer.empty() ? current_layer() : node.layer);
    if (std::ranges::count(sums_, value) > 0) return touched_[value] = touched_sum(value);
    if (!inner_.contains(value)) return touched_[value] = read_touched(value);
    Tensors operands;
    for (const ValueId operand : node.operands) operands.push_back(touched(operand));
    return touched_[value] =
               node.is(kReshape) ? operands[0] : ir::apply(*node.op, operands, node.attributes);
  }

  /// As the divisor `sqrt(accumulator + epsilon)` is.
  bool is_kept_from_zero(ValueId value) const {
    const Node& node = graph_.producer(value);
    if (node.op->name == "sqrt") return is_kept_from_zero(node.operands[0]);
    return node.is(kAdd) && std::ranges::any_of(node.operands, [&](ValueId term) {
             return ir::constant_value(trace_.tensor_of(term)) > 0.0;
           });
  }

  bool stays_zero(const Node& node, const Tensors& operands) const {
    if (!scalars_are_finite_ || (!node.is(kMultiply) && !node.is(kDivide))) return false;
    const auto scales_zero = [&](size_t zero) {
      return ir::constant_value(operands[zero]) == 0.0 &&
             (size_of(node.operands[1 - zero]) == 1 ||
              (node.is(kDivide) && is_kept_from_zero(node.operands[1])));
    };
    return scales_zero(0) || (node.is(kMultiply) && scales_zero(1));
  }

  Tensor rest(ValueId value) {
    if (const auto found = rests_.find(value); found != rests_.end()) return found->second;
    const Tensor x = trace_.tensor_of(value);
    if (std::ranges::count(sums_, value) > 0) return scalar(0, x.dtype());
    const auto found = inner_.find(value);
    const Node& node = graph_.producer(value);
    // A cast is made again, so that no reshape hides it from a cast back.
    if (found == inner_.end() || !(found->second || node.is(kCast))) {
      return reshape(x, x.size() == 1 ? Shape() : view_);
    }
    const LayerScope layer(node.layer);
    Tensors operands;
    for (const ValueId operand : node.operands) operands.push_back(rest(operand));
    if (node.is(kReshape)) return operands[0];
    // A weight of -0 may stay as it is, and subtracting zero is simplified away.
    for (size_t side = 0; scalars_are_finite_ && node.is(kAdd) && side < 2; ++side) {
      if (ir::constant_value(operands[side]) != 0.0) continue;
      const Tensor zero = scalar(0, operands[side].dtype());
      return rests_[value] = ir::apply(kSubtract, {operands[1 - side], zero}, node.attributes);
    }
    return rests_[value] = stays_zero(node, operands)
                               ? scalar(0, x.dtype())
                               : ir::apply(*node.op, operands, node.attributes);
  }

  const ir::Trace& trace_;
  const ir::Graph& graph_;
  ValueId root_;
  std::vector<ValueId> sums_;
  /// The shape of the sums: [outer, rows, inner].
  Shape view_ = {0, 0, 0};
  /// The values that go by element, and whether each depends on a sum.
  std::unordered_map<ValueId, bool> inner_;
  std::unordered_map<ValueId, Tensor> touched_;
  std::unordered_map<ValueId, Tensor> rests_;
  Tensor sorted_;
  Tensor rows_;
  bool scalars_are_finite_ = false;
  bool has_non_finite_test_ = false;
};

}  // namespace

Tensor read_by_rows(const ir::Call& call) {
  // Sorting a row costs about as much as clearing this many.
  constexpr int64_t kCostOfSorting = 64;
  const Tensor &x = call.operands[0], &rows = call.operands[1];
  if (rows.size() == 0 || rows.size() * kCostOfSorting > x.dim(1)) return {};
  const std::optional<ir::Call> scatter = ir::producer(x, kScatter);
  if (!scatter || !ir::are_one_value(scatter->operands[1], rows) ||
      !are_zeros(scatter->operands[0]))
    return {};
  const Tensor places = places_of(rows, sort(rows), x.dim(1)), &updates = scatter->operands[2];
  const Tensor few =
      ir::apply(kScatter, {zeros_like(updates), places, updates}, scatter->attributes);
  return ir::apply(kGather, {few, places});
}

Tensor reduce_by_rows(const ir::Call& call, const TensorType& result) {
  if (call.op->kind != OpKind::kReduction || call.op == &kReduceProduct ||
      element_count(result.shape) != 1) {
    return {};
  }
  Parts parts(call.operands[0]);
  if (parts.sums().empty()) return {};
  const Tensor rest = cast(parts.rest(false), result.dtype);
  if (rest.size() != 1) return {};
  // In the place of a repeated row, the touched part holds the rest.
  const Tensor touched = parts.touched();
  const Tensor own = reshape(reduce(*call.op, ravel(touched), {0}, result.dtype), result.shape);
  if (call.op == &kReduceMax) return maximum(own, rest);
  if (call.op == &kReduceMin) return minimum(own, rest);
  const Tensor others = cast(call.operands[0].size() - touched.size(), result.dtype);
  return own + (call.op == &kReduceSum ? rest : rest * rest) * others;
}

Tensors write_by_rows(const Tensors& outputs, const std::vector<bool>& assigned) {
  // All rows are read, then all rests computed, then all rows written: so each is done in place.
  std::vector<Parts> parts(outputs.begin(), outputs.end());
  Tensors touched(outputs.size()), rests(outputs.size()), written = outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!parts[i].sums().empty()) touched[i] = parts[i].touched();
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (touched[i].defined()) rests[i] = parts[i].rest(assigned[i]);
  }
  ir::Trace& trace = *ir::Trace::current();
  bool any = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!rests[i].defined() || rests[i].size() == 1) continue;
    const LayerScope layer(trace.graph().producer(ir::TensorState::of(outputs[i]).value).layer);
    const Tensor& rows = parts[i].rows();
    const Tensor updates = broadcast_to(touched[i], with_extent(rests[i].shape(), 1, rows.size()));
    const Attributes replaces = {{"combine", static_cast<int64_t>(Combine::kReplace)}};
    written[i] =
        reshape(ir::apply(kScatter, {rests[i], rows, updates}, replaces), outputs[i].shape());
    any = true;
  }
  if (!any) return outputs;

  // Nothing is saved by the parts of a sum that something else needs whole.
  trace.set_outputs(written);
  const std::vector<bool> used = trace.graph().used_values();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (std::ranges::any_of(parts[i].sums(), [&](ValueId sum) { return used[sum]; }))
      written[i] = outputs[i];
  }
  return written;
}

}  // namespace demitasse::passes

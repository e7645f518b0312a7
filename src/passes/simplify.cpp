#include "passes/simplify.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/shape.h"
#include "demitasse/ops.h"
#include "ir/trace.h"
#include "ops/support.h"
#include "passes/coded_weights.h"
#include "passes/loop_state.h"
#include "passes/touched_rows.h"

namespace demitasse::passes {
namespace {

using ir::are_one_value;
using ir::Call;
using ops::uniform_value;
/// Gives a simpler tensor of the type `result`, or an undefined one.
using Rule = Tensor (*)(const Call& call, const TensorType& result);

Tensor conformed(const Tensor& x, const TensorType& type) {
  return broadcast_to(ops::loose_cast(x, type.dtype), type.shape);
}

Tensor drop_marker(const Call& call, const TensorType& /*result*/) {
  const bool marks = call.op == &ir::kWatch || call.op == &ir::kStopGradient;
  return marks ? call.operands[0] : Tensor();
}

Tensor drop_identity(const Call& call, const TensorType& result) {
  const bool keeps_order = call.op == &ops::kCast || call.op == &ops::kReshape ||
                           call.op == &ops::kBroadcast ||
                           (call.op == &ops::kTranspose &&
                            std::ranges::is_sorted(call.attributes.integers("permutation")));
  return keeps_order && call.operands[0].type() == result ? call.operands[0] : Tensor();
}

Tensor merge_views(const Call& call, const TensorType& /*result*/) {
  if (call.op != &ops::kReshape && call.op != &ops::kTranspose && call.op != &ops::kBroadcast) {
    return {};
  }
  const std::optional<Call> inner = ir::producer(call.operands[0], *call.op);
  if (!inner) return {};
  if (call.op != &ops::kTranspose) return ir::apply(*call.op, inner->operands, call.attributes);
  const Axes both =
      permuted(inner->attributes.integers("permutation"), call.attributes.integers("permutation"));
  return ir::apply(*call.op, inner->operands, {{"permutation", both}});
}

/// A slice that is just one part of a join.
Tensor take_part(const Call& call, const TensorType& result) {
  if (call.op != &ops::kSlice) return {};
  const std::optional<Call> join = ir::producer(call.operands[0], ops::kConcatenate);
  const auto is_one = [](int64_t step) { return step == 1; };
  if (!join || !std::ranges::all_of(call.attributes.integers("steps"), is_one)) return {};
  const int64_t axis = join->attributes.integer("axis");
  int64_t start = 0;
  for (const Tensor& part : join->operands) {
    if (start == call.attributes.integers("starts")[axis] && part.type() == result) return part;
    start += part.dim(axis);
  }
  return {};
}

/// Whether a loop may hold `x` with more bits than its type has.
bool may_be_unrounded(const Tensor& x) {
  const std::optional<Call> call = ir::producer(x);
  if (!call || size_of(x.dtype()) > 2) return false;
  if (call->op->kind == ir::OpKind::kView) return may_be_unrounded(call->operands[0]);
  return call->op->kind == ir::OpKind::kElementwise && !call->attributes.flag("rounds");
}

Tensor skip_exact_cast(const Call& call, const TensorType& result) {
  if (call.op != &ops::kCast) return {};
  const Tensor& middle = call.operands[0];
  const std::optional<Call> inner = ir::producer(middle, ops::kCast);
  if (!inner) return {};
  const Tensor& first = inner->operands[0];
  const DType source = first.dtype();
  if (source == result.dtype && call.attributes.flag("rounds") && may_be_unrounded(first))
    return {};
  const bool exact =
      is_float(source) && is_float(middle.dtype()) && size_of(source) < size_of(middle.dtype());
  return exact ? ir::apply(ops::kCast, {first}, call.attributes) : Tensor();
}

/// Elementwise ops broadcast by themselves, and can then work on the smaller tensors.
Tensor postpone_broadcast(const Call& call, const TensorType& result) {
  if (call.op->kind != ir::OpKind::kElementwise) return {};
  Tensors operands = call.operands;
  bool changed = false;
  for (Tensor& operand : operands) {
    if (const std::optional<Call> spread = ir::producer(operand, ops::kBroadcast)) {
      operand = spread->operands[0];
      changed = true;
    }
  }
  if (!changed) return {};
  return broadcast_to(ir::apply(*call.op, operands, call.attributes), result.shape);
}

Tensor drop_neutral_operand(const Call& call, const TensorType& result) {
  const bool adds = call.op == &ops::kAdd || call.op == &ops::kSubtract;
  const bool scales = call.op == &ops::kMultiply || call.op == &ops::kDivide;
  if (!adds && !scales && call.op != &ops::kPower) return {};
  const auto is_neutral = [&](const Tensor& operand) {
    const std::optional<double> value = uniform_value(operand);
    // Adding +0 turns -0 into +0, and so does subtracting -0.
    return value == (adds ? 0 : 1) &&
           (!adds || !is_float(result.dtype) || std::signbit(*value) == (call.op == &ops::kAdd));
  };
  if (is_neutral(call.operands[1])) return conformed(call.operands[0], result);
  const bool commutes = call.op == &ops::kAdd || call.op == &ops::kMultiply;
  if (commutes && is_neutral(call.operands[0])) return conformed(call.operands[1], result);
  return {};
}

Tensor expand_small_power(const Call& call, const TensorType& result) {
  if (call.op != &ops::kPower) return {};
  const std::optional<double> exponent = uniform_value(call.operands[1]);
  if (exponent != 2 && exponent != 3) return {};
  const Tensor base = cast(call.operands[0], compute_type(result.dtype));
  return conformed(exponent == 2 ? base * base : base * base * base, result);
}

Tensor decide_select(const Call& call, const TensorType& result) {
  if (call.op != &ops::kSelect) return {};
  if (are_one_value(call.operands[1], call.operands[2])) return conformed(call.operands[1], result);
  const std::optional<double> condition = uniform_value(call.operands[0]);
  return condition ? conformed(call.operands[*condition != 0 ? 1 : 2], result) : Tensor();
}

Tensor decide_less(const Call& call, const TensorType& result) {
  const bool never = call.op->name == "less" && are_one_value(call.operands[0], call.operands[1]);
  return never ? zeros(result.shape, result.dtype) : Tensor();
}

constexpr std::array<Rule, 10> kRules = {
    take_part,          drop_marker,          drop_identity,      merge_views,   skip_exact_cast,
    postpone_broadcast, drop_neutral_operand, expand_small_power, decide_select, decide_less};

/// Whether running the region needlessly costs only a pass over memory, and cannot fail.
bool is_cheap(const ir::Graph& region) {
  const std::vector<bool> live = region.live_nodes();
  for (size_t index = 0; index < live.size(); ++index) {
    const ir::Node& node = region.nodes()[index];
    const bool fuses =
        node.op->kind != ir::OpKind::kOther && !node.op->may_fail && node.regions().empty();
    if (live[index] && !fuses && !node.is(ops::kIota)) return false;
  }
  return true;
}

/// Loss scaling wraps the optimizer in a branch. As selects, the update still fuses with the
/// unscaling and happens in place.
Tensors branch_by_select(const Call& call, const ir::Graph& if_true, const ir::Graph& if_false) {
  const Tensors arguments(call.operands.begin() + 1, call.operands.end());
  Tensors results = ir::replay(if_true, arguments);
  const Tensors others = ir::replay(if_false, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = ir::apply(ops::kSelect, {call.operands[0], results[i], others[i]},
                           {{"dtype", results[i].dtype()}});
  }
  return results;
}

/// Applies a scan without the stacked outputs that nothing uses.
Tensors pruned_scan(const ir::Node& node, const Tensors& operands, const std::vector<bool>& used) {
  ir::Graph body = *node.attributes.region("body");
  const std::vector<ir::ValueId> outputs = std::exchange(body.outputs, {});
  std::vector<size_t> kept;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (std::cmp_less(i, node.attributes.integer("carries")) || used[node.results[i]]) {
      kept.push_back(i);
      body.outputs.push_back(outputs[i]);
    }
  }
  const ir::Region region = std::make_shared<const ir::Graph>(std::move(body));
  const Tensors found =
      ir::apply_multiple(*node.op, operands, node.attributes.with("body", region));
  Tensors results(outputs.size());
  for (size_t i = 0; i < kept.size(); ++i) results[kept[i]] = found[i];
  return results;
}

class Simplifier {
 public:
  Simplifier(Keeps supports, Sizes sizes) : supports_(std::move(supports)), sizes_(sizes) {}

  std::optional<Tensors> operator()(const Call& call, const ir::Types& results) const {
    if (call.op->decompose != nullptr &&
        !supports_(*call.op, ir::types_of(call.operands), call.attributes)) {
      return call.op->decompose(call.operands, call.attributes);
    }
    if (call.op == &ops::kCond) {
      const ir::Graph if_true = simplify(*call.attributes.region("if_true"), supports_, sizes_);
      const ir::Graph if_false = simplify(*call.attributes.region("if_false"), supports_, sizes_);
      if (is_cheap(if_true) && is_cheap(if_false)) return branch_by_select(call, if_true, if_false);
    }
    if (call.op == &ops::kMatmul && supports_(ops::kCodedMatmul, {}, {})) {
      if (Tensor product = multiply_by_codes(call); product.defined()) return Tensors{product};
    }
    if (results.size() != 1) return std::nullopt;
    for (const Rule rule : kRules) {
      if (Tensor simpler = rule(call, results[0]); simpler.defined()) return Tensors{simpler};
    }
    if (sizes_ == Sizes::kStandIns) return std::nullopt;
    const Tensor by_rows =
        call.op == &ops::kGather ? read_by_rows(call) : reduce_by_rows(call, results[0]);
    return by_rows.defined() ? std::optional(Tensors{by_rows}) : std::nullopt;
  }

 private:
  Keeps supports_;
  Sizes sizes_;
};

}  // namespace

ir::Trace::Rewriter simplifying(ir::Supports supports) {
  return Simplifier(supports, Sizes::kFinal);
}

ir::Graph simplify(const ir::Graph& graph, const Keeps& supports, Sizes sizes) {
  const std::vector<bool> used = graph.used_values();
  const auto apply = [&](const ir::Node& node, const Tensors& operands) {
    if (node.is(ops::kWhile) && sizes == Sizes::kFinal) {
      return lean_while(node, operands, used,
                        [&](const ir::Graph& region) { return simplify(region, supports); });
    }
    return node.is(ops::kScan) || node.is(ops::kCountedScan)
               ? pruned_scan(node, operands, used)
               : ir::apply_multiple(*node.op, operands, node.attributes);
  };
  std::vector<bool> assigned;
  assigned.reserve(graph.outputs.size());
  for (const ir::ValueId output : graph.outputs)
    assigned.push_back(graph.producer(output).is(ir::kStopGradient));
  const auto simplified = [&](const Tensors& arguments) {
    const Tensors outputs = ir::replay(graph, arguments, apply);
    return sizes == Sizes::kStandIns ? outputs : write_by_rows(outputs, assigned);
  };
  return ir::graph_of(simplified, graph.types(graph.parameters), Simplifier(supports, sizes));
}

}  // namespace demitasse::passes

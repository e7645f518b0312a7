#include "backends/cpu/lowering/formula.h"

#include <algorithm>

#include "ops/primitives.h"

namespace demitasse::cpu {
namespace {

using kernels::Fold;
using kernels::lane_of;

/// An activation of a normalised tensor, with dropout and a scale, just fits.
constexpr int64_t kMaxRepeatedCost = 24;

bool is_half(DType dtype) { return compute_type(dtype) != dtype; }

bool is_rounding(const Term& term) {
  return term.kind == Term::Kind::kConvert && is_half(term.dtype);
}

View view_of(const LoopOperand& operand, const Shape& shape) {
  return {operand.slot, operand.dtype, shape, operand.strides, operand.offset};
}

int add_conversion(LoopSpec& loop, int term, DType dtype) {
  return add_term(loop, {.kind = Term::Kind::kConvert, .dtype = dtype, .operands = {term, -1, -1}});
}

int add_call(LoopSpec& loop, std::string_view name, DType dtype, std::array<int, 3> operands) {
  const int term = add_term(loop, {Term::Kind::kCall, name, dtype, operands});
  const bool wraps =
      is_integer(dtype) && static_cast<int64_t>(size_of(dtype)) < kernels::size_of(lane_of(dtype));
  return wraps ? add_conversion(loop, term, dtype) : term;
}

Formula converted(Formula formula, DType dtype) {
  const DType from = formula.loop.terms[formula.result].dtype;
  const bool same_lanes = lane_of(from) == lane_of(dtype) &&
                          (is_float(dtype) || dtype == DType::kInt32 || from == DType::kBool);
  if (!same_lanes) {
    formula.result = add_conversion(formula.loop, formula.result, compute_type(dtype));
    formula.lone_product = -1;
  }
  return formula;
}

}  // namespace

ir::Traits traits_of(const Term& term) {
  if (const ir::Op* op = ir::find_op(term.name)) return *op;
  // Conversions, and the instructions that only lowering adds, such as a multiply-add.
  return {.cost = ir::Cost::kLow};
}

LoopOperand operand_of(const View& view) {
  LoopOperand operand{view.buffer, view.dtype, view.strides, view.offset};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) operand.strides[axis] = 0;
  }
  return operand;
}

int add_term(LoopSpec& loop, const Term& term) {
  const auto position = std::ranges::find(loop.terms, term) - loop.terms.begin();
  if (position == std::ssize(loop.terms)) loop.terms.push_back(term);
  return static_cast<int>(position);
}

int add_load(LoopSpec& loop, const LoopOperand& load) {
  const auto position = std::ranges::find(loop.loads, load) - loop.loads.begin();
  if (position == std::ssize(loop.loads)) loop.loads.push_back(load);
  return add_term(loop, {.dtype = load.dtype, .operands = {static_cast<int>(position), -1, -1}});
}

int copy_term(LoopSpec& loop, const LoopSpec& from, int term, std::vector<int>& copies) {
  if (term < 0 || copies[term] >= 0) return term < 0 ? term : copies[term];
  Term copy = from.terms[term];
  if (copy.kind == Term::Kind::kLoad) {
    return copies[term] = add_load(loop, from.loads[copy.operands[0]]);
  }
  for (int& operand : copy.operands) operand = copy_term(loop, from, operand, copies);
  return copies[term] = add_term(loop, copy);
}

int add_rounding(LoopSpec& loop, int term, DType dtype) {
  const bool needed = is_half(dtype) && loop.terms[term].dtype != dtype;
  return needed ? add_conversion(loop, term, dtype) : term;
}

int64_t cost_of(const LoopSpec& loop) {
  int64_t cost = 0;
  for (const Term& term : loop.terms) {
    if (term.kind != Term::Kind::kLoad) cost += static_cast<int64_t>(traits_of(term).cost);
  }
  return cost;
}

bool is_full(const LoopOperand& operand, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (operand.strides[axis] == 0 && shape[axis] != 1) return false;
  }
  return operand.slot != LoopOperand::kPositions;
}

Formula Formula::of(const View& view) {
  Formula formula{{.shape = view.shape}};
  add_load(formula.loop, operand_of(view));
  return formula;
}

Formula Formula::apply(const ir::Node& node, DType dtype, const std::vector<Formula>& operands,
                       std::optional<size_t> contracted) {
  if (node.is(ops::kCast)) return converted(operands[0], dtype);
  std::string_view name = node.op->name;
  Formula formula{.loop = {.shape = operands[0].loop.shape}};
  std::array<int, 3> terms = {-1, -1, -1};
  for (size_t i = 0; i < operands.size(); ++i) {
    std::vector<int> copies(operands[i].loop.terms.size(), -1);
    terms[i] = copy_term(formula.loop, operands[i].loop, operands[i].result, copies);
  }
  if (contracted) {
    const Term& product = formula.loop.terms[terms[*contracted]];
    name = "multiply_add";
    terms = {product.operands[0], product.operands[1], terms[1 - *contracted]};
  }
  formula.result = add_call(formula.loop, name, compute_type(dtype), terms);
  return formula;
}

Formula Formula::rounded_to(DType dtype) const {
  Formula formula{loop};
  formula.result = add_rounding(formula.loop, result, dtype);
  return formula;
}

std::optional<View> Formula::as_view() const {
  if (loop.terms.size() > 1) return std::nullopt;
  return view_of(loop.loads[0], loop.shape);
}

std::optional<View> Formula::as_view_before_rounding() const {
  if (loop.terms.size() != 2 || !is_rounding(loop.terms[1])) return as_view();
  return view_of(loop.loads[0], loop.shape);
}

bool Formula::is_cheap(DType dtype) const {
  int64_t count = 0;
  size_t bytes = 0;
  for (const LoopOperand& load : loop.loads) {
    if (!is_full(load, loop.shape)) continue;
    ++count;
    bytes += size_of(load.dtype);
  }
  return (count <= 1 || bytes <= size_of(dtype)) && cost_of(loop) <= kMaxRepeatedCost;
}

View Formula::natural_layout(DType dtype) const {
  Axes order = all_axes(std::ssize(loop.shape));
  const auto lead = std::ranges::find_if(
      loop.loads, [&](const LoopOperand& load) { return is_full(load, loop.shape); });
  if (lead != loop.loads.end()) {
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return std::abs(lead->strides[a]) > std::abs(lead->strides[b]);
    });
  }
  const Strides strides = dense_strides(permuted(loop.shape, order));
  return {-1, dtype, loop.shape, permuted(strides, inverse_permutation(order))};
}

Formula Formula::broadcast_to(const Shape& shape) const {
  Formula formula = *this;
  if (shape == loop.shape) return formula;
  formula.loop.shape = shape;
  for (LoopOperand& load : formula.loop.loads) {
    load = operand_of(view_of(load, loop.shape).broadcast_to(shape));
  }
  return formula;
}

std::optional<Formula> Formula::after(const ir::Node& node) const {
  Formula formula = *this;
  for (LoopOperand& load : formula.loop.loads) {
    const std::optional<View> moved = view_of(load, loop.shape).after(node);
    if (!moved) return std::nullopt;
    load = operand_of(*moved);
    formula.loop.shape = moved->shape;
  }
  return formula;
}

LoopSpec Formula::stored_to(const View& target) const {
  LoopSpec spec = loop;
  const Term& term = loop.terms[result];
  const bool store_rounds = is_rounding(term) && term.dtype == target.dtype;
  spec.sinks.push_back({operand_of(target), store_rounds ? term.operands[0] : result});
  return spec;
}

LoopSpec Formula::reduced_to(const ir::Node& node, const View& target) const {
  LoopSpec spec = loop;
  kernels::LoopSink sink{operand_of(target.broadcast_to(loop.shape)), result};
  const bool precise = target.dtype == DType::kFloat64;
  const Term& term = spec.terms[result];
  if (node.is(ops::kReduceSumOfSquares)) {
    sink.fold = precise ? Fold::kPreciseDot : Fold::kDot;
  } else if (node.is(ops::kReduceSum) && !precise && lone_product >= 0) {
    sink = {sink.target, term.operands[0], Fold::kDot, term.operands[1]};
  } else if (node.is(ops::kReduceSum)) {
    sink.fold = precise ? Fold::kPreciseSum : Fold::kSum;
  } else if (node.is(ops::kReduceProduct)) {
    sink.fold = Fold::kProduct;
  } else {
    sink.fold = node.is(ops::kReduceMax) ? Fold::kMax : Fold::kMin;
  }
  spec.sinks.push_back(std::move(sink));
  return spec;
}

}  // namespace demitasse::cpu

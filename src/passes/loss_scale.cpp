#include "passes/loss_scale.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <span>

#include "base/element.h"
#include "ops/loss_scale.h"
#include "ops/support.h"

namespace demitasse::passes {
namespace {

using ir::GradientKind;
using ir::LossScaleTag;
using ir::ScalerId;

/// Bounds the lattice, so that the analysis of a loop terminates.
constexpr int kMaxScaleExponent = 2;
/// Stands for the scales of several optimizers.
constexpr ScalerId kSeveralScalers = {.number = 0x7fff};

struct AbstractValue {
  LossScaleTag tag;
  bool varies = false;
  /// The value of a scalar constant.
  std::optional<double> constant;
  /// Equal for two uses of one value.
  const void* identity = nullptr;
};

using AbstractValues = std::vector<AbstractValue>;

ScalerId merge_scalers(ScalerId first, ScalerId second) {
  if (first.number == 0) return second;
  if (second.number != 0 && second.number != first.number) return kSeveralScalers;
  return {first.number, static_cast<uint16_t>(first.is_legacy | second.is_legacy)};
}

int8_t select_extreme(int8_t first, int8_t second) {
  return std::abs(second) > std::abs(first) ? second : first;
}

/// The rule for any function of the operands.
LossScaleTag merge_tags(std::span<const AbstractValue> operands) {
  LossScaleTag result;
  for (const AbstractValue& operand : operands) {
    const LossScaleTag& tag = operand.tag;
    result.factor_scaler = merge_scalers(result.factor_scaler, tag.factor_scaler);
    result.gradient_scaler = merge_scalers(result.gradient_scaler, tag.gradient_scaler);
    result.exponent = std::max(result.exponent, tag.exponent);
    result.gradient = std::max(result.gradient, tag.gradient);
    result.constant_log2 = select_extreme(result.constant_log2, tag.constant_log2);
    result.has_unscaled_term = result.has_unscaled_term || tag.has_unscaled_term;
  }
  return result;
}

/// The rule for a sum of `terms`, or a choice among them.
LossScaleTag add_tags(std::span<const AbstractValue> terms) {
  LossScaleTag result = merge_tags(terms);
  result.is_linear = result.gradient >= GradientKind::kScaled;
  for (const auto& [tag, varies, constant, identity] : terms) {
    const bool is_unscaled = tag.gradient == GradientKind::kUnscaled && tag.exponent == 0;
    if (result.gradient == GradientKind::kScaled && is_unscaled) {
      result.gradient = GradientKind::kMixed;
    }
    if (varies && tag.exponent < result.exponent) result.has_unscaled_term = true;
    if (!tag.is_linear && constant != 0.0) result.is_linear = false;
  }
  return result;
}

/// `value` times `factor` to the power `sign`.
LossScaleTag apply_factor(LossScaleTag value, const LossScaleTag& factor, int sign) {
  const int change = sign * factor.exponent;
  if (change < 0 && value.exponent == 0 && value.gradient == GradientKind::kScaled) {
    const ScalerId scaler = merge_scalers(value.gradient_scaler, factor.factor_scaler);
    return {.gradient = scaler == kSeveralScalers ? GradientKind::kMixed : GradientKind::kUnscaled};
  }
  value.factor_scaler = merge_scalers(value.factor_scaler, factor.factor_scaler);
  value.exponent = static_cast<int8_t>(
      std::clamp(value.exponent + change, -kMaxScaleExponent, kMaxScaleExponent));
  value.has_unscaled_term = value.has_unscaled_term || factor.has_unscaled_term;
  value.is_factor = value.gradient < GradientKind::kScaled;
  return value;
}

/// `sign` is -1 for a quotient.
LossScaleTag multiply_tags(const AbstractValues& operands, int sign) {
  const AbstractValue &left = operands[0], &right = operands[1];
  if (left.constant == 0.0 || (right.constant == 0.0 && sign > 0)) return {};
  if (right.tag.is_factor) return apply_factor(left.tag, right.tag, sign);
  if (left.tag.is_factor && sign > 0) return apply_factor(right.tag, left.tag, 1);
  if (left.tag.is_factor && right.tag == LossScaleTag{}) return left.tag;
  LossScaleTag result = merge_tags(operands);
  result.is_linear = (left.tag.is_linear && right.tag.gradient < GradientKind::kScaled) ||
                     (right.tag.is_linear && left.tag.gradient < GradientKind::kScaled && sign > 0);
  if (result.gradient != GradientKind::kNone) {
    const int power = ops::round_log2(left.constant.value_or(1)) +
                      (sign * ops::round_log2(right.constant.value_or(1)));
    result.constant_log2 = select_extreme(result.constant_log2, static_cast<int8_t>(power));
  }
  return result;
}

/// The values that a gradient was computed from do not scale it, unless its target is linear in
/// one.
LossScaleTag tag_gradient(const AbstractValues& operands, const ir::Attributes& attributes) {
  const size_t target_count = operands.size() / 2;
  AbstractValues terms;
  for (size_t i = 1; i <= target_count; ++i) {
    const LossScaleTag &target = operands[i].tag, &seed = operands[i + target_count].tag;
    const GradientKind inherited =
        std::max(target.is_linear ? target.gradient : GradientKind::kNone, seed.gradient);
    const int exponent = target.exponent + seed.exponent + (inherited == GradientKind::kScaled);
    LossScaleTag tag = {.gradient = GradientKind::kUnscaled};
    if (exponent > 1 || inherited == GradientKind::kMixed || target.has_unscaled_term) {
      tag.gradient = GradientKind::kMixed;
    } else if (exponent == 1) {
      const ScalerId inherited_scaler =
          target.is_linear ? target.gradient_scaler : seed.gradient_scaler;
      tag = {.gradient_scaler = merge_scalers(
                 merge_scalers(target.factor_scaler, seed.factor_scaler), inherited_scaler),
             .gradient = GradientKind::kScaled,
             .is_linear = true};
    }
    terms.push_back({tag});
  }
  LossScaleTag result = add_tags(terms);
  if (result.gradient == GradientKind::kUnscaled) {
    result.constant_log2 = static_cast<int8_t>(attributes.integer("constant_log2"));
  }
  return result;
}

bool is_product(const ir::Op& op) {
  return &op == &ops::kMultiply || &op == &ops::kMatmul || &op == &ops::kConv;
}

bool is_sum(const ir::Op& op) {
  return &op == &ops::kAdd || &op == &ops::kSubtract || &op == &ops::kConcatenate;
}

/// Whether the result is a linear function of the first operand, and of no other.
bool keeps_tag(const ir::Op& op) {
  return op.kind == ir::OpKind::kView || &op == &ops::kCast || &op == &ops::kNegative ||
         &op == &ops::kReduceSum || &op == &ops::kGather || &op == &ops::kPad ||
         &op == &ir::kWatch || &op == &ir::kStopGradient || &op == &ops::kRecognised ||
         op.name == "split" || op.name == "lay_out" || op.name == "all_reduce";
}

LossScaleTag apply_rule(const ir::Op& op, const AbstractValues& operands,
                        const ir::Attributes& attributes) {
  if (&op == &ops::kMarkLossScale) {
    if (attributes.integer("scaler") == 0) return {};
    const ScalerId scaler = {static_cast<uint16_t>(attributes.integer("scaler")),
                             attributes.flag("is_legacy")};
    return {.factor_scaler = scaler, .exponent = 1, .is_factor = true};
  }
  if (&op == &ops::kMarkGradient) return tag_gradient(operands, attributes);
  if (&op == &ops::kUnscale) {
    return {.gradient =
                attributes.flag("is_final") ? GradientKind::kNone : GradientKind::kUnscaled};
  }
  if (keeps_tag(op)) return operands[0].tag;
  if (&op == &ops::kStartSum || &op == &ops::kFinishSum) return operands[1].tag;
  if (is_product(op)) return multiply_tags(operands, 1);
  if (&op == &ops::kDivide) return multiply_tags(operands, -1);
  if (&op == &ops::kSubtract && operands[0].identity == operands[1].identity) return {};
  if (is_sum(op)) return add_tags(operands);
  if (&op == &ops::kSelect) return add_tags(std::span(operands).subspan(1));
  if (&op == &ops::kScatter) return add_tags(AbstractValues{operands[0], operands[2]});
  if (op.name == "custom_gradient") {
    return merge_tags(std::span(operands).first(attributes.integer("results")));
  }
  return merge_tags(operands);
}

LossScaleTag transfer_tag(const ir::Op& op, const AbstractValues& operands,
                          const ir::Attributes& attributes, const TensorType& result_type) {
  LossScaleTag tag = apply_rule(op, operands, attributes);
  // Only a scalar keeps a negative exponent, so that none reaches the weights.
  if (element_count(result_type.shape) != 1) tag.is_factor = false;
  if (!tag.is_factor) tag.exponent = std::max<int8_t>(tag.exponent, 0);
  if (tag.exponent == 0) {
    tag.factor_scaler = {};
    tag.is_factor = false;
  }
  return tag;
}

bool creates_tag(const ir::Op& op) {
  return &op == &ops::kMarkLossScale || &op == &ops::kMarkGradient || &op == &ops::kUnscale;
}

std::optional<double> read_scalar(const TensorType& type, const Buffer& buffer) {
  if (element_count(type.shape) != 1 || !buffer.is_on_host()) return std::nullopt;
  return read_element<double>(buffer.data(), type.dtype, 0);
}

/// Interprets a graph on tags.
class TagInterpreter {
 public:
  AbstractValues run(const ir::Graph& graph, const AbstractValues& arguments) {
    AbstractValues values(graph.value_count()), operands;
    for (size_t i = 0; i < arguments.size(); ++i) values[graph.parameters[i]] = arguments[i];
    for (const ir::Node& node : graph.nodes()) {
      if (node.is(ir::kParameter)) continue;
      operands.clear();
      for (const ir::ValueId operand : node.operands) {
        operands.emplace_back(values[operand]).identity = &values[operand];
      }
      const AbstractValues results = run_node(graph, node, operands);
      for (size_t i = 0; i < node.results.size(); ++i) {
        AbstractValue& value = values[node.results[i]] = results[std::min(i, results.size() - 1)];
        if (!is_float(graph.type(node.results[i]).dtype)) value.tag = {};
      }
    }
    AbstractValues outputs;
    for (const ir::ValueId output : graph.outputs) outputs.push_back(values[output]);
    return outputs;
  }

  std::vector<bool> skips;

 private:
  static AbstractValue join(const AbstractValue& first, const AbstractValue& second) {
    const bool is_same = first.tag == second.tag;
    return {is_same ? first.tag : add_tags(AbstractValues{first, second}),
            first.varies || second.varies,
            first.constant == second.constant ? first.constant : std::nullopt};
  }

  /// One value may stand for all results.
  AbstractValues run_node(const ir::Graph& graph, const ir::Node& node,
                          const AbstractValues& operands) {
    if (node.is(ir::kConstant)) {
      return {{node.loss_scale, false, read_scalar(graph.type(node.result()), *node.data)}};
    }
    if (node.is(ops::kCond)) {
      const AbstractValues arguments(operands.begin() + 1, operands.end());
      AbstractValues results = run(*node.attributes.region("if_true"), arguments);
      const AbstractValues others = run(*node.attributes.region("if_false"), arguments);
      std::ranges::transform(results, others, results.begin(), join);
      return results;
    }
    if (node.op->name == "map_replicas") return run(*node.attributes.region("body"), operands);
    if (node.is(ops::kWhile)) return run_loop(node, operands, node.results.size());
    if (node.is(ops::kScan) || node.is(ops::kCountedScan)) {
      return run_loop(node, operands, node.attributes.integer("carries"));
    }
    if (node.is(ops::kUnscale)) skips.push_back(!needs_unscaling(operands[2].tag, node.attributes));
    if (node.results.empty()) return {};
    return {{transfer_tag(*node.op, operands, node.attributes, graph.type(node.result())),
             node.is(ir::kWatch) || std::ranges::any_of(operands, &AbstractValue::varies)}};
  }

  /// Iterates to a fixed point. The lattice is finite, and `join` only moves up in it.
  AbstractValues run_loop(const ir::Node& node, AbstractValues state, size_t carry_count) {
    const size_t first_skip = skips.size();
    while (true) {
      skips.resize(first_skip);
      AbstractValues results = run(*node.attributes.region("body"), state);
      bool has_changed = false;
      for (size_t i = 0; i < carry_count; ++i) {
        results[i] = join(state[i], results[i]);
        has_changed = has_changed || results[i].tag != state[i].tag ||
                      results[i].varies != state[i].varies ||
                      results[i].constant.has_value() != state[i].constant.has_value();
        state[i] = results[i];
      }
      if (!has_changed) return results;
    }
  }
};

/// Visits the regions in the order of `TagInterpreter`.
ir::Graph copy_with_skips(const ir::Graph& graph, std::vector<bool>::const_iterator& next_skip) {
  ir::Graph copy;
  for (ir::Node node : graph.nodes()) {
    if (node.is(ops::kUnscale)) {
      node.attributes = node.attributes.with("skips", int64_t{*next_skip++});
    }
    for (const char* name : {"if_true", "if_false", "body"}) {
      if (!node.attributes.has(name)) continue;
      node.attributes =
          node.attributes.with(name, std::make_shared<const ir::Graph>(copy_with_skips(
                                         *node.attributes.region(name), next_skip)));
    }
    const ir::Types result_types = graph.types(std::exchange(node.results, {}));
    copy.add(std::move(node), result_types);
  }
  copy.parameters = graph.parameters;
  copy.outputs = graph.outputs;
  copy.forward_nodes = graph.forward_nodes;
  return copy;
}

}  // namespace

LossScaleTag infer_loss_scale_tag(const ir::Op& op, const Tensors& operands,
                                  const ir::Attributes& attributes, const ir::Types& result_types) {
  const auto has_tag = [](const Tensor& operand) {
    return ir::TensorState::of(operand).loss_scale != LossScaleTag{};
  };
  if (!creates_tag(op) && std::ranges::none_of(operands, has_tag)) return {};
  AbstractValues values;
  values.reserve(operands.size());
  for (const Tensor& operand : operands) {
    const ir::TensorState& state = ir::TensorState::of(operand);
    values.push_back({state.loss_scale, state.varies,
                      state.varies ? std::nullopt : read_scalar(state.type, *state.buffer),
                      state.buffer.get()});
  }
  const LossScaleTag tag = transfer_tag(op, values, attributes, result_types[0]);
  if (!is_conflict(tag) || creates_tag(op)) return tag;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (is_zero_gradient(operands[i])) values[i].tag = {};
  }
  return transfer_tag(op, values, attributes, result_types[0]);
}

bool is_conflict(const LossScaleTag& tag) {
  return tag.gradient == GradientKind::kMixed || tag.gradient_scaler == kSeveralScalers;
}

bool is_zero_gradient(const Tensor& tensor) {
  const LossScaleTag& tag = ir::TensorState::of(tensor).loss_scale;
  if (tag.gradient == GradientKind::kNone || tag.exponent != 0) return false;
  const void* data = tensor.data();
  const int64_t count = tensor.size();
  for (int64_t i = 0; i < count; ++i) {
    if (read_element<double>(data, tensor.dtype(), i) != 0) return false;
  }
  return true;
}

bool needs_unscaling(const LossScaleTag& gradient, const ir::Attributes& attributes) {
  const bool is_scaled = gradient.gradient == GradientKind::kScaled;
  const int exponent = gradient.exponent + is_scaled;
  if (gradient.gradient == GradientKind::kMixed || exponent > 1) {
    throw ValueError(
        "LossScaleOptimizer: a gradient combines terms with different loss scales, so no division "
        "can unscale it. Scale the whole loss once, and do not add scaled and unscaled gradients.");
  }
  const int64_t scale_log2 = std::max<int64_t>(attributes.integer("scale_log2"), 1);
  if (exponent < 1) {
    const bool is_untracked = gradient.gradient == GradientKind::kNone && gradient.exponent == 0;
    return attributes.flag("expects_scaled") &&
           (is_untracked || gradient.constant_log2 >= scale_log2);
  }
  const ScalerId scaler = is_scaled ? gradient.gradient_scaler : gradient.factor_scaler;
  if (scaler.number != attributes.integer("scaler")) {
    throw ValueError(
        "LossScaleOptimizer: a gradient has the loss scale of another optimizer. Scale each loss "
        "with the optimizer that applies its gradients, or divide them by the other optimizer's "
        "`dynamic_scale` first.");
  }
  const bool was_divided_by_number = scaler.is_legacy && gradient.constant_log2 <= -scale_log2;
  return !(attributes.flag("is_final") && was_divided_by_number);
}

LossScaleAnalysis analyze_loss_scale(const ir::Graph& graph, const LossScaleTags& parameter_tags) {
  AbstractValues arguments;
  for (const LossScaleTag& tag : parameter_tags) arguments.push_back({tag, true});
  TagInterpreter interpreter;
  LossScaleAnalysis analysis;
  for (const AbstractValue& output : interpreter.run(graph, arguments)) {
    analysis.output_tags.push_back(output.tag);
  }
  analysis.skips = std::move(interpreter.skips);
  return analysis;
}

ir::Graph resolve_unscaling(const ir::Graph& graph, const std::vector<bool>& skips) {
  auto next_skip = skips.begin();
  return copy_with_skips(graph, next_skip);
}

}  // namespace demitasse::passes

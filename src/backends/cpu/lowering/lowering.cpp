// Deciding which values are stored. Elementwise ops and views only build formulas; a loop runs when
// a kernel, a reduction or an output needs one, or when repeating it would cost more than storing.
#include "backends/cpu/lowering/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "backends/cpu/lowering/rounding.h"
#include "backends/cpu/lowering/step_list.h"
#include "base/message.h"
#include "demitasse/transforms.h"
#include "ops/primitives.h"

namespace demitasse::cpu {
namespace {

using ir::Node;
using ir::OpKind;
using ir::ValueId;

constexpr size_t kMaxTerms = 40;
constexpr int64_t kMaxBrieflyRepeatedCost = 6;
/// A tensor at least this large is computed again, if that is cheap, once this much else has been
/// written since its last use. In training, that keeps one tensor per layer for the backward pass.
constexpr int64_t kMinRecomputedBytes = 256 << 10;
constexpr int64_t kMinRecomputedDistance = 16 << 20;

std::unordered_map<std::string_view, const LoweringRule*>& rules() {
  static std::unordered_map<std::string_view, const LoweringRule*> table;
  return table;
}

class GraphLowering final : public Lowering {
 public:
  GraphLowering(const ir::Graph& graph, const std::vector<int>& steady_parameters,
                const kernels::Target& target)
      : graph_(graph),
        steady_parameters_(steady_parameters),
        target_(target),
        live_(graph.live_nodes()),
        readers_(graph, live_),
        values_(graph.value_count()),
        bits_(graph.value_count(), Bits::kGiven) {
    for (ValueId value = 0; value < std::ssize(values_); ++value)
      types_.push_back(graph.type(value));
  }

  Lowered run() && {
    count_uses();
    for (size_t i = 0; i < graph_.parameters.size(); ++i) {
      const auto parameter = static_cast<int>(i);
      define(graph_.parameters[i],
             {.parameter = parameter,
              .steady = std::ranges::binary_search(steady_parameters_, parameter)});
    }
    for (size_t index = 0; index < live_.size(); ++index) {
      if (live_[index]) visit(graph_.nodes()[index]);
    }
    std::vector<BufferId> outputs;
    for (const ValueId value : graph_.outputs) {
      BufferId buffer = dense(value);
      const BufferInfo& info = list_.buffer(buffer);
      if (info.parameter >= 0 || info.constant || std::ranges::count(outputs, buffer) > 0) {
        const View source = View::dense(buffer, type(value));
        buffer = store(value, Formula::of(source), source).buffer;
      }
      outputs.push_back(buffer);
    }
    return std::move(list_).finish(std::move(outputs), BitsVerifier(graph_, bits_, contents_));
  }

  const TensorType& type(ValueId value) const override { return types_[value]; }
  ir::WorkAxes axes(const Node& node) const override { return ir::work_axes(graph_, node); }
  const kernels::Target& target() const override { return target_; }

  View view(ValueId operand) override {
    if (place(operand, false)) return *place(operand, true);
    return View::dense(dense(operand), type(operand));
  }

  View view_before_rounding(ValueId operand) override {
    const std::optional<View> master = unrounded_place(operand);
    return master && master->dtype == DType::kFloat32 ? *master : view(operand);
  }

  BufferId dense(ValueId operand) override {
    const std::optional<View> found = place(operand, false);
    if (found && found->is_dense() &&
        bytes_of(operand) == (found->buffer < 0 ? bytes_of(base_of(graph_, operand, false))
                                                : list_.buffer(found->buffer).bytes)) {
      return place(operand, true)->buffer;
    }
    const Node& node = graph_.producer(operand);
    if (node.is(ops::kReshape)) return dense(node.operands[0]);
    return store(operand, formula(operand), View::dense(-1, type(operand))).buffer;
  }

  BufferId result(ValueId value) override {
    return values_[value].stored ? values_[value].stored->buffer : define(value, {});
  }

  BufferId temporary(size_t bytes) override {
    return list_.add_buffer({.bytes = static_cast<int64_t>(bytes)});
  }

  BufferId adopt(BufferInfo info) override { return list_.add_buffer(std::move(info)); }

  bool is_steady(BufferId buffer) const override { return list_.buffer(buffer).steady; }

  int64_t steady_elements() const override {
    int64_t count = 0;
    for (const int at : steady_parameters_)
      count += element_count(type(graph_.parameters[at]).shape);
    return count;
  }

  bool splits_on_first_axis(const View& view) const override {
    return splits(operand_of(view), view.shape, list_.buffer(view.buffer));
  }

  void add(Step step) override {
    step.layer = current_layer();
    list_.add(std::move(step));
  }

 private:
  struct Value {
    /// What loops read. For a view it is worked out on demand.
    std::optional<Formula> formula;
    /// What kernels read.
    std::optional<View> stored;
    int64_t last_used = 0;
    /// Uses through views and widening casts count here too. All kernels together count as one.
    int loop_uses = 0;
    /// How much kernels write between its definition and the last of those uses.
    int64_t bytes_in_life = 0;
    bool has_kernel_use = false;
    bool is_output = false;
  };

  int64_t bytes_of(ValueId value) const { return static_cast<int64_t>(byte_count(type(value))); }

  void count_uses() {
    int64_t written = 0;
    std::vector<int64_t> written_before(values_.size());
    for (size_t index = 0; index < live_.size(); ++index) {
      const Node& node = graph_.nodes()[index];
      const OpKind kind = node.op->kind;
      if (!live_[index] || kind == OpKind::kView || only_widens(graph_, node)) continue;
      const bool is_kernel = kind != OpKind::kElementwise && kind != OpKind::kReduction;
      for (const ValueId result : node.results) {
        written_before[result] = written;
        if (is_kernel) written += bytes_of(result);
      }
      for (auto operand = node.operands.begin(); operand != node.operands.end(); ++operand) {
        const ValueId id = base_of(graph_, *operand, true);
        Value& base = values_[id];
        if (is_kernel) {
          base.has_kernel_use = true;
        } else if (std::find(node.operands.begin(), operand, *operand) == operand) {
          ++base.loop_uses;
          base.bytes_in_life = written - written_before[id];
        }
      }
    }
    for (ValueId output : graph_.outputs) {
      values_[base_of(graph_, output, true)].has_kernel_use = true;
      // What a scatter patches is in the output's memory already.
      while (graph_.producer(output).is(ops::kReshape) ||
             graph_.producer(output).is(ops::kScatter)) {
        output = graph_.producer(output).operands[0];
      }
      values_[output].is_output = true;
    }
  }

  BufferId buffer_for(ValueId value, BufferInfo info = {}) {
    info.bytes = bytes_of(value);
    info.dtype = type(value).dtype;
    const BufferId buffer = list_.add_buffer(std::move(info));
    contents_.resize(buffer + 1, -1);
    contents_[buffer] = value;
    return buffer;
  }

  BufferId define(ValueId value, BufferInfo info) {
    const View view = View::dense(buffer_for(value, std::move(info)), type(value));
    values_[value].stored = view;
    values_[value].formula = Formula::of(view);
    return view.buffer;
  }

  View store(ValueId value, const Formula& formula, View layout) {
    layout.buffer = buffer_for(value);
    if (bytes_of(value) > 0) list_.add(formula.stored_to(layout), graph_.producer(value).layer);
    values_[value].last_used = list_.bytes_so_far();
    return *(values_[value].stored = std::move(layout));
  }

  bool is_worth_recomputing(ValueId id) const {
    const Value& value = values_[id];
    const int64_t distance = list_.bytes_so_far() - value.last_used;
    return bytes_of(id) >= kMinRecomputedBytes && !value.is_output &&
           distance > std::max(kMinRecomputedDistance, 4 * bytes_of(id)) && value.formula &&
           !value.formula->as_view_before_rounding() && value.formula->is_cheap(type(id).dtype);
  }

  /// Where the value is, or would be after storing what it is a view of, which `commit` does.
  std::optional<View> place(ValueId id, bool commit) {
    Value& value = values_[id];
    if (value.stored && !is_worth_recomputing(id)) {
      if (commit) value.last_used = list_.bytes_so_far();
      return value.stored;
    }
    const Node& node = graph_.producer(id);
    if (node.op->kind == OpKind::kView) {
      const std::optional<View> source = place(node.operands[0], commit);
      return source ? source->after(node) : std::nullopt;
    }
    const View layout = value.formula->natural_layout(type(id).dtype);
    return commit ? store(id, *value.formula, layout) : layout;
  }

  std::optional<View> unrounded_place(ValueId id) const {
    const Node& node = graph_.producer(id);
    if (node.op->kind != OpKind::kView) return values_[id].formula->as_view_before_rounding();
    const std::optional<View> source = unrounded_place(node.operands[0]);
    return source ? source->after(node) : std::nullopt;
  }

  const Formula& formula(ValueId id) {
    std::optional<Formula>& known = values_[id].formula;
    if (known) return *known;
    const Node& node = graph_.producer(id);
    const ValueId source = node.operands[0];
    known = formula_for(source, element_count(type(id).shape)).after(node);
    if (!known) known = Formula::of(View::dense(dense(source), type(source))).after(node);
    return *known;
  }

  /// The formula to use in a loop over `count` elements, which must not repeat a smaller one's
  /// work.
  Formula formula_for(ValueId id, int64_t count) {
    const Formula& known = formula(id);
    const bool repeats = count > element_count(type(id).shape) && !known.as_view();
    return repeats ? Formula::of(view(id)) : known;
  }

  /// The operand of a sum that becomes a part of a multiply-add. A difference has none: it may be
  /// meant to cancel, as in mean(x * x) - mean(x) * mean(x), and does not if one side is unrounded.
  static std::optional<size_t> contracted_operand(const Node& node,
                                                  const std::vector<Formula>& operands) {
    for (size_t side = 0; node.is(ops::kAdd) && side < 2; ++side) {
      if (operands[side].lone_product >= 0) return side;
    }
    return std::nullopt;
  }

  Formula unrounded_formula(const Node& node) {
    const TensorType& result = type(node.result());
    std::vector<Formula> operands;
    operands.reserve(node.operands.size());
    for (const ValueId operand : node.operands) {
      operands.push_back(
          formula_for(operand, element_count(result.shape)).broadcast_to(result.shape));
    }
    const std::optional<size_t> contracted = contracted_operand(node, operands);
    if (contracted) bits_[operands[*contracted].lone_product] = Bits::kContracted;
    Formula formula = Formula::apply(node, result.dtype, operands, contracted);
    if (node.is(ops::kMultiply) && compute_type(result.dtype) == DType::kFloat32) {
      formula.lone_product = node.result();
    }
    if (!readers_.are_one(node.result())) formula.lone_product = -1;
    return formula;
  }

  void visit_elementwise(const Node& node) {
    const ValueId id = node.result();
    const TensorType result = type(id);
    Value& value = values_[id];
    const Formula computed = unrounded_formula(node);
    const bool shared = value.loop_uses + static_cast<int>(value.has_kernel_use) > 1;
    // An activation costs more than a store and a load, if those stay in cache.
    const bool is_brief = value.loop_uses > 1 && value.bytes_in_life < bytes_of(id);
    const bool costly = shared && (!computed.is_cheap(result.dtype) ||
                                   (is_brief && cost_of(computed.loop) > kMaxBrieflyRepeatedCost));
    bits_[id] = Bits::kRounded;
    if (value.is_output || costly || computed.loop.terms.size() > kMaxTerms) {
      const View layout =
          value.is_output ? View::dense(-1, result) : computed.natural_layout(result.dtype);
      value.formula = Formula::of(store(id, computed, layout));
    } else if (compute_type(result.dtype) == result.dtype) {
      value.formula = computed;
    } else if (readers_.need_rounding(id)) {
      value.formula = computed.rounded_to(result.dtype);
    } else {
      value.formula = computed;
      bits_[id] = Bits::kWide;
      types_[id].dtype = DType::kFloat32;
    }
  }

  void visit_reduction(const Node& node) {
    const ValueId id = node.result();
    const Formula& operand = formula(node.operands[0]);
    LoopSpec loop = operand.reduced_to(node, View::dense(result(id), type(id)));
    if (loop.sinks[0].second >= 0) bits_[operand.lone_product] = Bits::kContracted;
    list_.add(std::move(loop), node.layer);
  }

  void visit(const Node& node) {
    if (node.is(ir::kParameter)) return;
    const LayerScope layer(node.layer);
    const ValueId id = node.result();
    const auto is_empty = [&](ValueId value) { return bytes_of(value) == 0; };
    if (node.is(ir::kConstant)) {
      // Without variables, keeping anything is not worth the bookkeeping.
      define(id, {.constant = node.data, .steady = !steady_parameters_.empty()});
    } else if (std::ranges::all_of(node.results, is_empty)) {
      for (const ValueId value : node.results) result(value);
    } else if (node.is(ops::kIota)) {
      bits_[id] = Bits::kRounded;
      values_[id].formula = Formula::of({LoopOperand::kPositions, type(id).dtype, type(id).shape,
                                         node.attributes.integers("strides")});
    } else if (const LoweringRule* rule = LoweringRule::find(*node.op)) {
      rule->lower(*this, node);
      for (const ValueId value : node.results) result(value);
    } else if (node.op->kind == OpKind::kElementwise) {
      visit_elementwise(node);
    } else if (node.op->kind == OpKind::kReduction) {
      visit_reduction(node);
    } else if (node.op->kind == OpKind::kView) {
      types_[id].dtype = type(node.operands[0]).dtype;
      if (node.is(ops::kBarrier)) list_.fence();
    } else {
      fail<NotImplementedError>(node.op->name, "the CPU has no kernel for it");
    }
  }

  const ir::Graph& graph_;
  const std::vector<int>& steady_parameters_;
  kernels::Target target_;
  std::vector<bool> live_;
  Readers readers_;
  std::vector<Value> values_;
  std::vector<Bits> bits_;
  /// As the values are stored: float32 for a wide one, which no kernel reads.
  ir::Types types_;
  /// The value in each buffer, or -1.
  std::vector<ValueId> contents_;
  StepList list_;
};

}  // namespace

Step whole_step(Lowering& lowering, const Node& node) {
  Step step{.name = std::string(node.op->name),
            .subnormals = Subnormals::kCopied,
            .may_fail = node.op->may_fail,
            .is_opaque = true};
  for (const ValueId operand : node.operands) step.inputs.push_back({lowering.dense(operand)});
  for (const ValueId result : node.results) step.outputs.push_back({lowering.result(result)});
  return step;
}

LoweringRule::LoweringRule(std::string_view op_name, Function lower, ir::Supports accepts)
    : lower(lower), accepts(accepts) {
  rules()[op_name] = this;
}

const LoweringRule* LoweringRule::find(const ir::Op& op) {
  const auto found = rules().find(op.name);
  return found == rules().end() ? nullptr : found->second;
}

bool supports(const ir::Op& op, const ir::Types& operands, const ir::Attributes& attributes) {
  if (const LoweringRule* rule = LoweringRule::find(op)) {
    return rule->accepts == nullptr || rule->accepts(op, operands, attributes);
  }
  if (op.decompose == nullptr) return true;
  if (op.kind != OpKind::kElementwise) return false;
  const kernels::Lane lane = kernels::lane_of(operands.back().dtype);
  return kernels::find_instruction(Isa::kBaseline, op.name, lane) != nullptr;
}

Lowered lower(const ir::Graph& graph, const std::vector<int>& steady_parameters,
              const kernels::Target& target) {
  return GraphLowering(graph, steady_parameters, target).run();
}

}  // namespace demitasse::cpu

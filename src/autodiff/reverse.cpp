#include "autodiff/reverse.h"

#include <algorithm>
#include <optional>

#include "autodiff/recomputation.h"
#include "autodiff/widening.h"
#include "base/message.h"
#include "base/shape.h"
#include "demitasse/ops.h"
#include "demitasse/transforms.h"
#include "ir/observer.h"
#include "ops/primitives.h"

namespace demitasse::autodiff {
namespace {

using ir::Node;
using ir::ValueId;

Tensor widened(const Tensor& x) { return cast(x, compute_type(x.dtype())); }

bool only_rearranges(const ir::Op& op) { return &op == &ops::kReshape || &op == &ops::kTranspose; }

/// `gradient` straight from the accumulator, if it is a product that was rounded to 16 bits.
Tensor before_rounding(const Tensor& gradient) {
  if (size_of(gradient.dtype()) > 2) return gradient;
  const std::optional<ir::Call> call = ir::producer(gradient);
  if (!call) return gradient;
  if (only_rearranges(*call->op)) {
    return ir::apply(*call->op, {before_rounding(call->operands[0])}, call->attributes);
  }
  if (call->op != &ops::kMatmul && call->op != &ops::kConvKernelGrad) return gradient;
  return ir::apply(*call->op, call->operands, call->attributes.with("dtype", DType::kFloat32));
}

/// Undoes a broadcast from `shape`.
Tensor sum_to(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  const Shape full = broadcast_shapes("grad", gradient.shape(), shape);
  const int64_t lead = std::ssize(full) - std::ssize(shape);
  Axes axes;
  for (int64_t axis = 0; axis < std::ssize(full); ++axis) {
    if (full[axis] != (axis < lead ? 1 : shape[axis - lead])) axes.push_back(axis);
  }
  const Tensor spread = broadcast_to(gradient, full);
  return reshape(axes.empty() ? spread : sum(widened(spread), axes, true), shape);
}

DType gradient_type(DType dtype, Range range) {
  return range == Range::kWide ? without_float16(dtype) : dtype;
}

template <Range kRange>
Tensors pull_back(const ir::Graph& region, const Tensors& arguments, const Tensors& cotangents,
                  const std::vector<bool>& needs);

class Sweep {
 public:
  Sweep(const ir::Trace& trace, const Tensors& watched, Range range,
        const std::vector<bool>& skipped)
      : trace_(trace),
        range_(range),
        skipped_(skipped),
        graph_(trace.graph()),
        first_(graph_.nodes().size()),
        end_(first_),
        states_(graph_.value_count()) {
    for (const Tensor& tensor : watched) {
      const ValueId value = ir::TensorState::of(tensor).value;
      first_ = std::min(first_, graph_.producer_index(value));
      states_[value].varies = states_[value].is_watched = true;
      const Node& producer = graph_.producer(value);
      watches_results_ =
          watches_results_ || !(producer.is(ir::kWatch) || producer.is(ir::kParameter));
      states_[value].is_weight = compute_type(tensor.dtype()) == tensor.dtype();
    }
    for (size_t index = first_; index < end_; ++index) {
      if (!skips(index)) mark(graph_.nodes()[index]);
    }
  }

  void seed(const Tensor& output, const Tensor& cotangent) {
    if (trace_.owns(output)) contribute(ir::TensorState::of(output).value, cotangent);
  }

  void run() {
    Recomputation forward(trace_, first_);
    for (size_t index = end_; index-- > first_;) {
      if (!skips(index)) visit(index, forward);
    }
    if (observer_ != nullptr) observer_->differentiating(nullptr);
  }

  Tensor gradient_of(const Tensor& watched) const {
    const Tensor& total = states_[ir::TensorState::of(watched).value].cotangent;
    return total.defined() ? ops::loose_cast(total, gradient_type(watched.dtype(), range_)) : total;
  }

 private:
  struct State {
    /// Whether it depends on a watched tensor.
    bool varies = false;
    bool is_watched = false;
    /// A watched master weight, or a cast or rearranged copy, whose gradient is never rounded.
    bool is_weight = false;
    /// The sum so far, in any float type.
    Tensor cotangent;
  };

  bool skips(size_t node) const { return node < skipped_.size() && skipped_[node]; }

  void mark(const Node& node) {
    const auto varies = [&](ValueId value) { return states_[value].varies; };
    if (node.op->gradient == ir::no_gradient || std::ranges::none_of(node.operands, varies)) return;
    const bool copies = node.is(ops::kCast) || only_rearranges(*node.op);
    for (const ValueId result : node.results) {
      states_[result].varies = is_float(graph_.type(result).dtype);
      states_[result].is_weight |= copies && states_[node.operands[0]].is_weight;
    }
  }

  void contribute(ValueId value, const Tensor& gradient) {
    State& state = states_[value];
    if (!state.varies || !gradient.defined()) return;
    const Tensor part =
        sum_to(state.is_weight ? before_rounding(gradient) : gradient, graph_.type(value).shape);
    state.cotangent =
        state.cotangent.defined() ? add(widened(state.cotangent), widened(part)) : part;
  }

  Tensor take_cotangent(ValueId value) {
    State& state = states_[value];
    const TensorType& type = graph_.type(value);
    if (!is_float(type.dtype)) return {};
    const DType dtype = gradient_type(type.dtype, range_);
    if (!state.cotangent.defined()) return zeros(type.shape, dtype);
    const Tensor total = state.is_watched ? state.cotangent : std::move(state.cotangent);
    // What a cast has rounded gets a rounded cotangent too, compiled as it does eagerly.
    const auto narrow = graph_.producer(value).attributes.flag("rounds") ? cast : ops::loose_cast;
    return narrow(total, state.is_weight ? compute_type(dtype) : dtype);
  }

  void visit(size_t index, Recomputation& forward) {
    const Node& node = graph_.nodes()[index];
    const auto reached = [&](ValueId value) { return states_[value].cotangent.defined(); };
    if (std::ranges::none_of(node.results, reached)) return;
    std::vector<bool> needs;
    needs.reserve(node.operands.size());
    for (const ValueId operand : node.operands) needs.push_back(states_[operand].varies);
    if (std::ranges::find(needs, true) == needs.end()) return;

    if (watches_results_ && node.is(ops::kRecognised)) {
      return contribute(node.operands[1], take_cotangent(node.result()));
    }

    forward.move_to(index);
    const LayerScope layer(node.layer);
    if (observer_ != nullptr) observer_->differentiating(node.op);
    const bool wide = range_ == Range::kWide;
    // Control flow runs its regions again as they were, and `pull_back` widens what is in them.
    const bool widens = wide && node.op->kind != ir::OpKind::kStructural;
    const ir::Attributes attributes = widens ? without_float16(node.attributes) : node.attributes;
    ir::Backward backward{.attributes = attributes,
                          .inputs = forward.tensors_of(node.operands),
                          .outputs = forward.tensors_of(node.results),
                          .needs = std::move(needs),
                          .pull_back = wide ? pull_back<Range::kWide> : pull_back<Range::kNarrow>};
    if (widens) {
      backward.inputs = without_float16(backward.inputs);
      backward.outputs = without_float16(backward.outputs);
    }
    for (const ValueId result : node.results) {
      backward.cotangents.push_back(take_cotangent(result));
      if (observer_ != nullptr) {
        observer_->reached(trace_.tensor_of(result), backward.cotangents.back());
      }
    }
    if (node.op->kind == ir::OpKind::kElementwise) {
      for (Tensor& input : backward.inputs) input = widened(input);
      backward.cotangents[0] = widened(backward.cotangents[0]);
    }
    const Tensors gradients =
        attributes.has("callback")
            ? trace_.get_callback(attributes.integer("callback"))(backward.cotangents)
            : node.op->gradient(backward);
    for (size_t i = 0; i < gradients.size(); ++i) contribute(node.operands[i], gradients[i]);
  }

  const ir::Trace& trace_;
  Range range_;
  const std::vector<bool>& skipped_;
  const ir::Graph& graph_;
  size_t first_;
  size_t end_;
  std::vector<State> states_;
  /// Then a gradient may be wanted of what a fused op skips, such as attention weights.
  bool watches_results_ = false;
  ir::Observer* observer_ = ir::Observer::current();
};

template <Range kRange>
Tensors pull_back(const ir::Graph& region, const Tensors& arguments, const Tensors& cotangents,
                  const std::vector<bool>& needs) {
  // An eager backward pass has no trace, so the region needs a recording of its own.
  std::optional<ir::Trace> recording;
  ir::Trace* const enclosing = ir::Trace::current();
  ir::Trace& trace =
      enclosing != nullptr ? *enclosing : recording.emplace(ir::Trace::Mode::kRecording);
  Tensors inputs = arguments;
  Tensors watched;
  Tensors outputs;
  {
    const ir::Trace::Scope scope(&trace);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (needs[i]) watched.push_back(inputs[i] = ir::apply(ir::kWatch, {inputs[i]}));
    }
    outputs = ir::replay(region, inputs);
  }
  const Tensors found = backpropagate(trace, watched, outputs, cotangents, kRange);
  Tensors gradients(inputs.size());
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (!needs[i]) continue;
    const Tensor& gradient = found[next++];
    gradients[i] = gradient.defined()
                       ? gradient
                       : zeros(inputs[i].shape(), gradient_type(inputs[i].dtype(), kRange));
  }
  return gradients;
}

}  // namespace

Tensors backpropagate(const ir::Trace& trace, const Tensors& watched, const Tensors& outputs,
                      const Tensors& cotangents, Range range, const std::vector<bool>& skipped) {
  if (is_tracing()) ir::Trace::current()->note_backward_pass();
  Sweep sweep(trace, watched, range, skipped);
  for (size_t i = 0; i < outputs.size(); ++i) sweep.seed(outputs[i], cotangents[i]);
  sweep.run();
  Tensors gradients;
  for (const Tensor& tensor : watched) gradients.push_back(sweep.gradient_of(tensor));
  return gradients;
}

}  // namespace demitasse::autodiff

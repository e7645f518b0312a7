#include "ir/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/message.h"
#include "base/shape.h"
#include "demitasse/transforms.h"
#include "ir/observer.h"
#include "ir/variable_state.h"

namespace demitasse::ir {
namespace {

// Enough for arithmetic on shapes and settings, and too little to bloat a program with constants.
constexpr int64_t kMaxFoldedElements = 256;

thread_local Trace* current_trace = nullptr;
thread_local bool sizes_stand_in = false;
std::atomic<uint64_t> last_trace_id = 0;

/// The same value, as neither a weak scalar nor probabilities.
Tensor plain(const Tensor& tensor) {
  const TensorState& state = TensorState::of(tensor);
  if (!tensor.is_weak() && !state.logits) return tensor;
  TensorState copy = state;
  copy.weak = {};
  copy.logits.reset();
  return std::move(copy).into_tensor();
}

/// Lets the copy of a node stay in its checkpoint, if it has one.
class CheckpointScope {
 public:
  explicit CheckpointScope(const std::shared_ptr<const Checkpoint>& checkpoint)
      : trace_(checkpoint && is_tracing() ? current_trace : nullptr),
        outer_(trace_ != nullptr ? trace_->enter(checkpoint) : nullptr) {}
  ~CheckpointScope() {
    if (trace_ != nullptr) trace_->enter(std::move(outer_));
  }
  CheckpointScope(const CheckpointScope&) = delete;
  CheckpointScope& operator=(const CheckpointScope&) = delete;

 private:
  Trace* trace_;
  std::shared_ptr<const Checkpoint> outer_;
};

}  // namespace

Trace::Trace(Mode mode, Rewriter rewriter)
    : mode_(mode), id_(++last_trace_id), outer_(current_trace), rewriter_(std::move(rewriter)) {}

StandInScope::StandInScope() : outer_(std::exchange(sizes_stand_in, true)) {}
StandInScope::~StandInScope() { sizes_stand_in = outer_; }

Trace* Trace::current() { return current_trace; }
Trace* Trace::make_current(Trace* trace) { return std::exchange(current_trace, trace); }

Trace* Trace::reachable(uint64_t id) {
  Trace* trace = current_trace;
  while (trace != nullptr && trace->id_ != id) {
    trace = trace->mode_ == Mode::kRegion ? trace->outer_ : nullptr;
  }
  return trace;
}

Tensors Trace::tensors_of(const std::vector<ValueId>& values) const {
  Tensors tensors;
  tensors.reserve(values.size());
  for (const ValueId value : values) tensors.push_back(tensors_[value]);
  return tensors;
}

const Node& Trace::record(Node node, const Types& result_types, const Tensors& values) {
  if (!node.is(kParameter)) node.checkpoint = checkpoint_;
  const Node& added = graph_.add(std::move(node), result_types);
  const auto varies = [&](ValueId operand) { return TensorState::of(tensors_[operand]).varies; };
  const bool results_vary =
      added.is(kParameter) || added.is(kWatch) || std::ranges::any_of(added.operands, varies);
  for (size_t i = 0; i < result_types.size(); ++i) {
    TensorState state{
        .type = result_types[i], .trace = id_, .value = added.results[i], .varies = results_vary};
    if (!values.empty()) {
      state.buffer = TensorState::of(values[i]).buffer;
      state.loss_scale = TensorState::of(values[i]).loss_scale;
    }
    tensors_.push_back(std::move(state).into_tensor());
  }
  return added;
}

Tensor Trace::add_parameter(const TensorType& type) {
  check_shape("parameter", type.shape);
  graph_.parameters.push_back(record({.op = &kParameter}, {type}).result());
  return tensors_.back();
}

Tensors Trace::add_parameters(const Types& types) {
  Tensors parameters;
  for (const TensorType& type : types) parameters.push_back(add_parameter(type));
  return parameters;
}

ValueId Trace::constant(const Tensor& tensor) {
  const TensorState& state = TensorState::of(tensor);
  std::string key;
  append_key(key, reinterpret_cast<uintptr_t>(&kConstant));
  append_key(key, state.type.dtype);
  append_key(key, state.type.shape);
  append_key(key, state.loss_scale);
  // Each layer evaluates its own positions or frequencies. What it makes of them is shared then.
  if (mode_ != Mode::kRecording && element_count(state.type.shape) <= kMaxFoldedElements) {
    key.append(reinterpret_cast<const char*>(state.buffer->data()), byte_count(state.type));
  } else {
    append_key(key, reinterpret_cast<uintptr_t>(state.buffer.get()));
  }
  const Node*& node = known_[std::move(key)];
  if (node == nullptr) {
    node = &graph_.add({.op = &kConstant, .data = state.buffer, .loss_scale = state.loss_scale},
                       {state.type});
    tensors_.push_back(tensor_over(state.type, state.buffer, false, state.loss_scale));
  }
  return node->result();
}

ValueId Trace::capture(const Tensor& tensor) {
  const TensorState& state = TensorState::of(tensor);
  std::string key;
  append_key(key, reinterpret_cast<uintptr_t>(&kParameter));
  append_key(key, state.trace);
  append_key(key, state.value);
  const Node*& node = known_[std::move(key)];
  if (node == nullptr) {
    node = &record({.op = &kParameter}, {state.type});
    captures_.push_back(plain(tensor));
  }
  return node->result();
}

ValueId Trace::value_of(const Tensor& tensor) {
  if (owns(tensor)) {
    const ValueId value = TensorState::of(tensor).value;
    if (mode_ == Mode::kRecording && !tensors_[value].has_values()) tensors_[value] = plain(tensor);
    return value;
  }
  bool reachable = mode_ == Mode::kRegion;
  for (const Trace* outer = outer_; outer != nullptr; outer = outer->outer_) {
    if (outer->owns(tensor)) {
      if (reachable) return capture(tensor);
      if (outer->mode_ != Mode::kRecording && tensor.has_values()) break;
      fail<TraceError>("jit", "the function uses a ", tensor.type(),
                       " of an enclosing jit or grad; pass it as an argument");
    }
    reachable = reachable && outer->mode_ == Mode::kRegion;
  }
  if (!tensor.has_values()) {
    fail<TraceError>("jit", "a ", tensor.type(),
                     " was kept from a trace that has ended, so it has no values");
  }
  return constant(tensor);
}

bool Trace::runs_at_once(const Op& op, const Tensors& operands, const Types& result_types) const {
  if (&op == &kWatch) return false;
  if (mode_ == Mode::kRecording) {
    return std::ranges::none_of(operands, [&](const Tensor& operand) { return owns(operand); });
  }
  // Running an op without operands means rewriting a graph that holds just that op.
  if (rewriter_ && operands.empty()) return false;
  const auto small = [](const TensorType& type) {
    return element_count(type.shape) <= kMaxFoldedElements;
  };
  const auto known = [&](const Tensor& operand) {
    const bool is_watched = outer_ && outer_->mode_ == Mode::kRecording && outer_->owns(operand);
    return operand.has_values() && small(operand.type()) && !is_watched;
  };
  const bool has_regions = op.kind == OpKind::kStructural && &op != &kStopGradient;
  return !has_regions && std::ranges::all_of(operands, known) &&
         std::ranges::all_of(result_types, small);
}

/// For an op that could run at once: whether it spreads a shape, or reads what one did.
bool Trace::follows_sizes(const Tensors& operands, const Types& result_types) const {
  if (!sizes_stand_in || mode_ == Mode::kRecording) return false;
  int64_t read = 0;
  for (const Tensor& operand : operands) {
    if (reachable(TensorState::of(operand).trace) != nullptr) return true;
    read += operand.size();
  }
  return element_count(result_types[0].shape) > read;
}

Tensors Trace::apply(const Op& op, const Tensors& operands, const Attributes& attributes,
                     const Types& result_types) {
  const bool has_values = runs_at_once(op, operands, result_types);
  if (has_values && !follows_sizes(operands, result_types)) {
    return evaluate(op, operands, attributes, result_types);
  }
  if (rewriter_) {
    if (auto results = rewriter_({&op, operands, attributes}, result_types)) {
      if (types_of(*results) != result_types) {
        fail<Error>(op.name, "a rewrite changed its type from ", result_types.front(), " to ",
                    results->front().type());
      }
      return *std::move(results);
    }
  }
  Node node{.op = &op, .attributes = attributes, .layer = current_layer()};
  for (const Tensor& operand : operands) node.operands.push_back(value_of(operand));
  if (mode_ == Mode::kRecording) {
    const Tensors values = evaluate(op, operands, attributes, result_types);
    return tensors_of(record(std::move(node), result_types, values).results);
  }
  if (&op == &kWatch) return tensors_of(record(std::move(node), result_types).results);

  std::string key;
  append_key(key, reinterpret_cast<uintptr_t>(&op));
  append_key(key, node.operands.size());
  for (const ValueId operand : node.operands) append_key(key, operand);
  attributes.append_key(key);
  const Node*& known = known_[std::move(key)];
  const auto is_differentiable = [](const TensorType& type) { return is_float(type.dtype); };
  if (known == nullptr || (!known->results.empty() && is_sealed(known->result())) ||
      (has_open_tape() && std::ranges::any_of(result_types, is_differentiable))) {
    const bool may_be_read = has_values && !rewriter_;
    known = &record(std::move(node), result_types,
                    may_be_read ? evaluate(op, operands, attributes, result_types) : Tensors());
  }
  return tensors_of(known->results);
}

int64_t Trace::add_callback(GradientCallback callback) {
  callbacks_.push_back(std::move(callback));
  return std::ssize(callbacks_) - 1;
}

void Trace::open_tape() {
  ++open_tape_count_;
  has_had_tape_ = true;
}

Trace::Binding& Trace::binding_of(const Variable& variable) {
  return bindings_.try_emplace(&VariableState::of(variable), Binding{variable}).first->second;
}

Tensor Trace::read(const Variable& variable) {
  Binding& binding = binding_of(variable);
  if (mode_ == Mode::kRecording) {
    Tensor present = snapshot(variable);
    const bool watched = binding.value.defined() &&
                         TensorState::of(binding.value).buffer == TensorState::of(present).buffer;
    return watched ? binding.value : present;
  }
  if (binding.value.defined()) return binding.value;
  if (mode_ == Mode::kRegion && outer_ != nullptr) return outer_->read(variable);
  variables_read_.push_back(variable);
  return binding.value = add_parameter(variable.type());
}

void Trace::assign(const Variable& variable, const Tensor& value) {
  Binding& binding = binding_of(variable);
  if (mode_ == Mode::kRecording) {
    overwrite(variable, value);
    binding.value = {};
    return;
  }
  // A constant is stopped too, as a node: a variable's value is never known while tracing.
  const Node stop{.op = &kStopGradient, .operands = {value_of(value)}};
  binding.value = tensor_of(record(stop, {value.type()}).result());
  if (!std::exchange(binding.written, true)) variables_written_.push_back(variable);
}

void Trace::bind(const Variable& variable, const Tensor& value) {
  binding_of(variable).value = value;
}

std::shared_ptr<const Checkpoint> Trace::enter(std::shared_ptr<const Checkpoint> checkpoint) {
  return std::exchange(checkpoint_, std::move(checkpoint));
}

void Trace::forget_values(size_t first) {
  for (size_t index = first; mode_ == Mode::kRecording && index < graph_.nodes().size(); ++index) {
    const Node& node = graph_.nodes()[index];
    if (!can_repeat(node)) continue;
    for (const ValueId value : node.results) {
      TensorState state = TensorState::of(tensors_[value]);
      state.buffer.reset();
      tensors_[value] = std::move(state).into_tensor();
    }
  }
}

void Trace::note_backward_pass() {
  if (graph_.forward_nodes == 0) graph_.forward_nodes = graph_.nodes().size();
}

void Trace::set_outputs(const Tensors& outputs) {
  graph_.outputs.clear();
  for (const Tensor& output : outputs) graph_.outputs.push_back(value_of(output));
}

Graph Trace::finish(const Tensors& captured) {
  for (const Tensor& tensor : captured) graph_.parameters.push_back(capture(tensor));
  return std::move(graph_);
}

bool is_tape_open() { return current_trace != nullptr && current_trace->has_open_tape(); }

bool can_repeat(const Node& node) {
  // A tape watches a variable where it is first read, and a copy of that would be another source.
  return !node.is(kParameter) && !node.is(kConstant) && !node.is(kWatch) && !node.op->may_fail;
}

Tensors replay(const Graph& graph, const Tensors& arguments, const Applier& applier) {
  Tensors values(graph.value_count());
  for (size_t i = 0; i < arguments.size(); ++i) values[graph.parameters[i]] = plain(arguments[i]);
  const auto gather = [&](const std::vector<ValueId>& ids) {
    Tensors tensors;
    tensors.reserve(ids.size());
    for (const ValueId id : ids) tensors.push_back(values[id]);
    return tensors;
  };
  const std::vector<bool> live = graph.live_nodes();
  size_t index = 0;
  for (const Node& node : graph.nodes()) {
    if (!live[index++] || node.is(kParameter)) continue;
    if (node.is(kConstant)) {
      values[node.result()] =
          tensor_over(graph.type(node.result()), node.data, false, node.loss_scale);
      continue;
    }
    const LayerScope layer(node.layer.empty() ? current_layer() : node.layer);
    const CheckpointScope checkpoint(node.checkpoint);
    const Tensors operands = gather(node.operands);
    const Tensors results =
        applier ? applier(node, operands) : apply_multiple(*node.op, operands, node.attributes);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined()) values[node.results[i]] = plain(results[i]);
    }
  }
  return gather(graph.outputs);
}

Graph graph_of(const Function& function, const Types& parameters, Trace::Rewriter rewriter) {
  const Trace::Scope detached(nullptr);
  Trace trace(Trace::Mode::kProgram, std::move(rewriter));
  const Trace::Scope scope(&trace);
  trace.set_outputs(function(trace.add_parameters(parameters)));
  return trace.finish();
}

}  // namespace demitasse::ir

namespace demitasse {

bool is_tracing() {
  const ir::Trace* trace = ir::Trace::current();
  return trace != nullptr && trace->mode() != ir::Trace::Mode::kRecording;
}

EagerScope::EagerScope() : suspended_(ir::Trace::make_current(nullptr)) {}
EagerScope::~EagerScope() { ir::Trace::make_current(static_cast<ir::Trace*>(suspended_)); }

// An observer looks at every value of the forward pass.
RematScope::RematScope()
    : trace_(ir::Observer::current() == nullptr ? ir::Trace::current() : nullptr) {
  auto* const trace = static_cast<ir::Trace*>(trace_);
  if (trace == nullptr) return;
  first_node_ = trace->graph().nodes().size();
  trace->enter(std::make_shared<const ir::Checkpoint>(ir::Checkpoint{trace->checkpoint()}));
}

RematScope::~RematScope() {
  auto* const trace = static_cast<ir::Trace*>(trace_);
  if (trace == nullptr) return;
  trace->enter(trace->checkpoint()->parent);
  trace->forget_values(first_node_);
}

Tensor stop_gradient(const Tensor& x) {
  return x.is_weak() ? x : ir::apply(ir::kStopGradient, {x});
}

}  // namespace demitasse

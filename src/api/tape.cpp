#include "api/tape.h"

#include <algorithm>
#include <unordered_set>

#include "base/message.h"
#include "demitasse/ops/elementwise.h"
#include "demitasse/transforms.h"
#include "ops/loss_scale.h"
#include "ops/primitives.h"

namespace demitasse::api {

namespace {

/// Whether `value` is another tape's copy of one of `others`, whose gradient then includes its own.
bool is_copy_of_any(const ir::Graph& graph, const std::vector<bool>& skipped, ir::ValueId value,
                    const std::unordered_set<ir::ValueId>& others) {
  while (graph.producer(value).is(ir::kWatch) && !skipped[graph.producer_index(value)]) {
    value = graph.producer(value).operands[0];
    if (others.contains(value)) return true;
  }
  return false;
}

/// Whether the operand of the watch that gave `value`, or a view of it, was read before that watch
/// by an op that was recorded because of another operand.
bool has_recorded_use_before_watch(const ir::Graph& graph, const std::vector<bool>& skipped,
                                   const std::vector<bool>& on_tape, ir::ValueId value) {
  const ir::Node& watch = graph.producer(value);
  if (!watch.is(ir::kWatch) || on_tape[watch.operands[0]]) return false;
  std::unordered_set<ir::ValueId> views{watch.operands[0]};
  const auto is_view = [&](ir::ValueId operand) { return views.contains(operand); };
  for (size_t i = graph.producer_index(watch.operands[0]); i < graph.producer_index(value); ++i) {
    const ir::Node& node = graph.nodes()[i];
    if (skipped[i] || node.is(ir::kWatch) || std::ranges::none_of(node.operands, is_view)) continue;
    if (std::ranges::any_of(node.results, [&](ir::ValueId x) -> bool { return on_tape[x]; })) {
      return true;
    }
    if (node.op->kind == ir::OpKind::kView) views.insert(node.result());
  }
  return false;
}

}  // namespace

struct Tape::Recording {
  ir::Trace trace{ir::Trace::Mode::kRecording};

  /// The one that this thread made current last.
  static inline thread_local std::weak_ptr<Recording> latest;
};

ir::Trace* Tape::trace() const {
  return recording_ ? &recording_->trace : ir::Trace::reachable(trace_id_);
}

void Tape::open() {
  if (is_open_) fail("GradientTape", "it is recording already");
  ir::Trace* const current = ir::Trace::current();
  if (trace_id_ == 0) {
    const std::shared_ptr<Recording> latest = Recording::latest.lock();
    if (current == nullptr) recording_ = std::make_shared<Recording>();
    if (latest && current == &latest->trace) recording_ = latest;
    trace_id_ = recording_ ? recording_->trace.id() : current->id();
  }
  if (recording_ && current == nullptr) {
    ir::Trace::make_current(&recording_->trace);
    Recording::latest = recording_;
  } else if (current == nullptr || current->id() != trace_id_) {
    fail("GradientTape", "it cannot go on inside another tape, step or loop than it began in");
  }
  trace()->open_tape();
  is_open_ = true;
  unseen_.resize(trace()->graph().nodes().size(), true);
  seal();
  if (!start_.defined()) start_ = ir::apply(ir::kWatch, {Tensor(0.0)});
}

void Tape::close() {
  if (!std::exchange(is_open_, false) || trace() == nullptr) return;
  unseen_.resize(trace()->graph().nodes().size(), false);
  seal();
  trace()->close_tape();
  if (recording_ && !trace()->has_open_tape() && ir::Trace::current() == trace()) {
    ir::Trace::make_current(nullptr);
  }
}

bool Tape::records() const { return is_open_ && ir::Trace::reachable(trace_id_) != nullptr; }

void Tape::seal() const {
  if (ir::Trace* const host = trace()) host->seal();
}

Tensor Tape::watch(const Tensor& x, bool separates) {
  if (!records() || !is_float(x.dtype())) return {};
  ir::Trace& host = *trace();
  Tensor value = x;
  if (separates || !host.owns(x)) {
    // What a loop or a branch inside the tape has computed is not a value of the tape's trace.
    const ir::Trace::Scope scope(&host);
    if (!x.has_values() && ir::Trace::reachable(ir::TensorState::of(x).trace) == nullptr) return {};
    value = ir::apply(ir::kWatch, {x});
  }
  watched_.push_back(ir::TensorState::of(value).value);
  return value;
}

Tensors Tape::gradients(const Tensors& targets, const Tensors& cotangents,
                        const std::vector<Tensors>& sources, autodiff::Range range) const {
  if (trace_id_ == 0) return Tensors(sources.size());
  if (trace() == nullptr) fail("GradientTape", "the step or loop in which it recorded has ended");
  const ir::Trace& host = *trace();
  const ir::Graph& graph = host.graph();
  std::vector<bool> skipped = unseen_;
  skipped.resize(graph.nodes().size(), !is_open_);

  std::vector<bool> on_tape(graph.value_count());
  for (const ir::ValueId value : watched_) on_tape[value] = true;
  for (size_t i = 0; i < skipped.size(); ++i) {
    const ir::Node& node = graph.nodes()[i];
    const auto is_on_tape = [&](ir::ValueId value) -> bool { return on_tape[value]; };
    if (skipped[i] || node.is(ir::kStopGradient)) continue;
    if (std::ranges::none_of(node.operands, is_on_tape)) continue;
    for (const ir::ValueId result : node.results)
      on_tape[result] = is_float(graph.type(result).dtype);
  }

  Tensors watched;
  std::vector<size_t> source_of;
  for (size_t i = 0; i < sources.size(); ++i) {
    std::unordered_set<ir::ValueId> values, taken;
    for (const Tensor& x : sources[i]) {
      const ir::ValueId value = ir::TensorState::of(x).value;
      if (host.owns(x) && is_float(x.dtype()) && on_tape[value]) values.insert(value);
    }
    // A watched tensor lists its value on the tape, and then its value from before the watch.
    if (values.size() < sources[i].size() && host.owns(sources[i][0]) && !values.empty() &&
        has_recorded_use_before_watch(graph, skipped, on_tape,
                                      ir::TensorState::of(sources[i][0]).value)) {
      fail<NotImplementedError>("GradientTape", "the source ", sources[i][0].type(),
                                " was used before `watch`; call `watch` before its first use");
    }
    for (const Tensor& x : sources[i]) {
      const ir::ValueId value = ir::TensorState::of(x).value;
      if (!host.owns(x) || !values.contains(value) || !taken.insert(value).second) continue;
      if (is_copy_of_any(graph, skipped, value, values)) continue;
      watched.push_back(x);
      source_of.push_back(i);
    }
  }
  watched.push_back(start_);
  const Tensors parts = autodiff::backpropagate(host, watched, targets, cotangents, range, skipped);
  Tensors totals(sources.size());
  for (size_t i = 0; i < source_of.size(); ++i) {
    if (!parts[i].defined()) continue;
    Tensor& total = totals[source_of[i]];
    total = total.defined() ? add(total, parts[i]) : parts[i];
  }
  return ops::mark_gradients(std::move(totals), targets, cotangents, host);
}

Tensor make_alias(const Tensor& x) {
  const ir::TensorState& state = ir::TensorState::of(x);
  // A later tape separates what it watches, so other traces need no node that would hide a pattern.
  if (state.trace == 0 || !is_float(x.dtype()) ||
      (is_tracing() && !ir::Trace::current()->has_had_tape())) {
    return x;
  }
  const Tensor alias = ir::apply(ops::kReshape, {x}, {{"shape", x.shape()}});
  return state.logits ? ir::with_logits(alias, *state.logits) : alias;
}

}  // namespace demitasse::api

#include "backends/cpu/lowering/step_list.h"

#include <algorithm>
#include <set>

#include "backends/cpu/lowering/subnormals.h"

namespace demitasse::cpu {
namespace {

using kernels::LoopSink;

/// Longer loops would need tiles too small to pay for their dispatch.
constexpr size_t kMaxMergedTerms = 80;

/// Splits axes so that the loop has the shape `finer`.
void refine(LoopSpec& loop, const Shape& finer) {
  loop.for_each_strides([&](Strides& strides) {
    strides = operand_of(*View{.shape = loop.shape, .strides = strides}.reshaped(finer)).strides;
  });
  loop.shape = finer;
}

/// The coarsest shape that splits the axes of both.
std::optional<Shape> common_shape(const Shape& a, const Shape& b) {
  if (element_count(a) != element_count(b) || element_count(a) == 0) return std::nullopt;
  std::set<int64_t> bounds;
  for (const Shape* shape : {&a, &b}) {
    int64_t count = 1;
    for (const int64_t extent : *shape) bounds.insert(count *= extent);
  }
  Shape finer;
  int64_t count = 1;
  for (const int64_t bound : bounds) {
    if (bound % count != 0) return std::nullopt;
    finer.push_back(bound / count);
    count = bound;
  }
  return finer;
}

void copy_sinks(LoopSpec& loop, const LoopSpec& from, std::vector<int> copies) {
  for (LoopSink sink : from.sinks) {
    sink.term = copy_term(loop, from, sink.term, copies);
    sink.second = copy_term(loop, from, sink.second, copies);
    loop.sinks.push_back(std::move(sink));
  }
}

/// Without the terms that no sink needs, and with as few axes as possible.
LoopSpec tidied(const LoopSpec& loop) {
  LoopSpec result{.shape = loop.shape};
  copy_sinks(result, loop, std::vector<int>(loop.terms.size(), -1));
  kernels::simplify_axes(result);
  return result;
}

/// One loop that does both, if `second` reads of `first`'s results only the element just computed.
std::optional<LoopSpec> merged(LoopSpec first, LoopSpec second) {
  const std::optional<Shape> shape = common_shape(first.shape, second.shape);
  if (!shape || first.terms.size() + second.terms.size() > kMaxMergedTerms) return std::nullopt;
  refine(first, *shape);
  refine(second, *shape);
  std::vector<int> copies(second.terms.size(), -1);
  bool shares = false;
  for (size_t term = 0; term < second.terms.size(); ++term) {
    if (second.terms[term].kind != Term::Kind::kLoad) continue;
    const LoopOperand& load = second.loads[second.terms[term].operands[0]];
    shares = shares || std::ranges::count(first.loads, load) > 0;
    for (const LoopSink& sink : first.sinks) {
      if (sink.target.slot != load.slot) continue;
      if (sink.fold || sink.target != load) return std::nullopt;
      copies[term] = add_rounding(first, sink.term, load.dtype);
      shares = true;
    }
  }
  if (!shares) return std::nullopt;
  copy_sinks(first, second, std::move(copies));
  return first;
}

}  // namespace

BufferId StepList::add_buffer(BufferInfo info) {
  if (info.parameter < 0) bytes_so_far_ += info.bytes;
  buffers_.push_back(std::move(info));
  uses_.emplace_back();
  return static_cast<BufferId>(buffers_.size() - 1);
}

void StepList::note_uses(int position) {
  const Item& item = items_[position];
  const auto read = [&](BufferId id) {
    if (id >= 0) uses_[id].last_reader = std::max(uses_[id].last_reader, position);
  };
  for (const Access& input : item.step.inputs) read(input.buffer);
  for (const Access& output : item.step.outputs) uses_[output.buffer].writer = position;
  if (!item.loop) return;
  for (const LoopOperand& load : item.loop->loads) read(load.slot);
  for (const LoopSink& sink : item.loop->sinks) uses_[sink.target.slot].writer = position;
}

void StepList::add(Step step) {
  items_.push_back({.step = std::move(step)});
  last_kernel_ = static_cast<int>(items_.size() - 1);
  note_uses(last_kernel_);
}

/// `earliest` is the last item that `loop` depends on.
bool StepList::merge_into(int position, int earliest, const LoopSpec& loop) {
  if (position < 0 || !items_[position].loop || items_[position].loop->sinks.empty()) return false;
  const LoopSpec& host = *items_[position].loop;
  // A store that moved past a kernel would undo recomputation, or leave the cache before its use.
  const bool stores = std::ranges::any_of(loop.sinks, [](const LoopSink& s) { return !s.fold; });
  const bool host_moves = position < earliest;
  if ((stores || host_moves) && position < last_kernel_) return false;
  const auto is_read = [&](const LoopSink& sink) {
    return uses_[sink.target.slot].last_reader >= 0;
  };
  if (host_moves && std::ranges::any_of(host.sinks, is_read)) return false;

  std::optional<LoopSpec> both = merged(host, loop);
  if (!both) return false;
  if (host_moves) {
    items_[position].loop->sinks.clear();
    items_.push_back({.step = items_[position].step});
    position = static_cast<int>(items_.size() - 1);
  }
  items_[position].loop = std::move(both);
  note_uses(position);
  return true;
}

void StepList::add(LoopSpec loop, const std::string& layer) {
  loop = tidied(loop);
  int earliest = -1;
  std::set<int, std::greater<>> hosts;
  for (const LoopOperand& load : loop.loads) {
    if (load.slot < 0) continue;
    earliest = std::max(earliest, uses_[load.slot].writer);
    if (is_full(load, loop.shape)) {
      hosts.insert({uses_[load.slot].writer, uses_[load.slot].last_reader});
    }
  }
  for (const int host : hosts) {
    if (merge_into(host, earliest, loop)) return;
  }
  items_.push_back({std::move(loop), {.layer = layer}});
  note_uses(static_cast<int>(items_.size() - 1));
}

void StepList::drop_unneeded(const std::vector<BufferId>& outputs) {
  std::vector<bool> needed(buffers_.size());
  for (const BufferId output : outputs) needed[output] = true;
  for (size_t position = items_.size(); position-- > 0;) {
    auto& [loop, step] = items_[position];
    if (loop) {
      std::erase_if(loop->sinks, [&](const LoopSink& sink) { return !needed[sink.target.slot]; });
      if (loop->sinks.empty()) continue;
      loop = tidied(*loop);
      for (const LoopOperand& load : loop->loads) {
        if (load.slot >= 0) needed[load.slot] = true;
      }
    } else if (std::ranges::any_of(step.outputs, [&](Access one) { return needed[one.buffer]; })) {
      for (const Access& input : step.inputs) needed[input.buffer] = true;
    } else {
      step.outputs.clear();
    }
  }
  std::erase_if(items_, [](const Item& item) {
    return item.loop ? item.loop->sinks.empty() : item.step.outputs.empty();
  });
}

Lowered StepList::finish(std::vector<BufferId> outputs, const BitsVerifier& verifier) && {
  drop_unneeded(outputs);
  SubnormalTracker tracker(buffers_);
  std::vector<Step> steps;
  for (auto& [loop, step] : items_) {
    if (loop) verifier.check(*loop);
    const Subnormals subnormals = loop ? tracker.follow(*loop) : tracker.follow(step);
    if (loop) {
      std::string layer = std::move(step.layer);
      step = step_of(*std::move(loop), buffers_);
      step.layer = std::move(layer);
    }
    step.subnormals = subnormals;
    steps.push_back(std::move(step));
  }
  return {std::move(buffers_), std::move(steps), std::move(outputs)};
}

}  // namespace demitasse::cpu

// Describing a loop to the scheduler: its name, its slabs, and what it may overwrite.
#include <algorithm>
#include <bit>

#include "backends/cpu/lowering/step_list.h"
#include "base/element.h"
#include "base/message.h"

namespace demitasse::cpu {
namespace {

using kernels::Fold;
using kernels::LoopSink;

std::string_view name_of(Fold fold) {
  if (fold == Fold::kProduct) return "product";
  if (fold == Fold::kMax) return "max";
  if (fold == Fold::kMin) return "min";
  return fold == Fold::kSum || fold == Fold::kPreciseSum ? "sum" : "dot";
}

/// The ops that tell this loop from others, such as "multiply_add+silu+sum [32,3136,96]".
std::string name_of(const LoopSpec& loop) {
  constexpr size_t kMaxNames = 4;
  std::vector<std::string_view> names;
  const auto note = [&](std::string_view name) {
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for (const Term& term : loop.terms) note(term.name);
  if (names.size() > kMaxNames - 1) {
    std::erase_if(names, [](std::string_view name) {
      return name.starts_with("multiply") || name.starts_with("subtract") || name == "add";
    });
  }
  names.resize(std::min(names.size(), kMaxNames));
  for (const LoopSink& sink : loop.sinks) {
    if (sink.fold) note(name_of(*sink.fold));
  }
  std::string text = names.empty() ? "copy" : "";
  for (const std::string_view name : names) text += concat(text.empty() ? "" : "+", name);
  return concat(text, " ", loop.shape);
}

bool may_overwrite(const LoopSpec& loop, const LoopSink& sink, const LoopOperand& load) {
  const auto same_buffer = [&](const LoopOperand& other) { return other.slot == load.slot; };
  const auto copies_it = [&](const LoopSink& other) {
    const Term& term = loop.terms[other.term];
    return !other.fold && term.kind == Term::Kind::kLoad && loop.loads[term.operands[0]] == load;
  };
  return !sink.fold && load.offset == 0 && load.strides == sink.target.strides &&
         size_of(load.dtype) == size_of(sink.target.dtype) &&
         std::ranges::count_if(loop.loads, same_buffer) == 1 &&
         std::ranges::none_of(loop.sinks, copies_it);
}

std::optional<uint32_t> known_float(const LoopOperand& load, const BufferInfo& buffer) {
  if (!buffer.constant || kernels::lane_of(load.dtype) != kernels::Lane::kFloat ||
      buffer.bytes != static_cast<int64_t>(size_of(load.dtype))) {
    return std::nullopt;
  }
  return std::bit_cast<uint32_t>(read_element<float>(buffer.constant->data(), load.dtype, 0));
}

}  // namespace

bool splits(const LoopOperand& operand, const Shape& shape, const BufferInfo& buffer) {
  if (shape.empty()) return false;
  int64_t lowest = operand.offset;
  int64_t highest = operand.offset;
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    (operand.strides[axis] < 0 ? lowest : highest) += operand.strides[axis] * (shape[axis] - 1);
  }
  const int64_t share = operand.strides[0];
  return lowest >= 0 && highest < share &&
         share * shape[0] * static_cast<int64_t>(size_of(operand.dtype)) == buffer.bytes;
}

Step step_of(LoopSpec loop, const std::vector<BufferInfo>& buffers) {
  Step step{.name = name_of(loop)};
  const int64_t elements = element_count(loop.shape);
  step.flops =
      static_cast<double>(elements) * static_cast<double>(cost_of(loop) + loop.sinks.size());
  step.divisible_by = loop.shape.empty() || elements == 0 ? 1 : loop.shape[0];

  for (const LoopOperand& load : loop.loads) {
    if (load.slot == LoopOperand::kPositions) continue;
    for (size_t output = 0; output < loop.sinks.size(); ++output) {
      if (may_overwrite(loop, loop.sinks[output], load)) {
        step.in_place.emplace_back(output, step.inputs.size());
      }
    }
    const bool split = splits(load, loop.shape, buffers[load.slot]);
    step.inputs.push_back({load.slot, split ? Role::kSplit : Role::kShared});
  }
  for (LoopSink& sink : loop.sinks) {
    const bool adds_up = sink.fold && sink.fold <= Fold::kPreciseDot && is_float(sink.target.dtype);
    sink.summed_over_slabs = adds_up && !loop.shape.empty() && sink.target.strides[0] == 0;
    if (!sink.summed_over_slabs && !splits(sink.target, loop.shape, buffers[sink.target.slot])) {
      step.divisible_by = 1;
    }
    step.outputs.push_back(
        {sink.target.slot, sink.summed_over_slabs ? Role::kSummed : Role::kSplit});
    sink.target.slot = static_cast<int>(step.outputs.size() - 1);
  }
  std::vector<bool> split_loads;
  int slot = 0;
  for (LoopOperand& load : loop.loads) {
    const bool in_memory = load.slot != LoopOperand::kPositions;
    split_loads.push_back(in_memory && step.inputs[slot].role == Role::kSplit);
    if (!in_memory) continue;
    load.known = known_float(load, buffers[load.slot]);
    load.slot = slot++;
  }

  step.build = [loop = std::move(loop), split_loads](const kernels::Target& target, Share share) {
    LoopSpec slab = loop;
    if (!share.is_whole()) {
      slab.shape[0] = share.of(slab.shape[0]);
      for (size_t i = 0; i < slab.loads.size(); ++i) {
        if (!split_loads[i])
          slab.loads[i].unit_offset = loop.shape[0] / share.all * slab.loads[i].strides[0];
      }
    }
    return kernels::make_loop(std::move(slab), target);
  };
  return step;
}

}  // namespace demitasse::cpu

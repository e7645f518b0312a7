#include "backends/cpu/executable.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "backends/cpu/kernels/partial_sums.h"
#include "backends/cpu/threading/rehearsal.h"
#include "backends/cpu/threading/teams.h"
#include "base/message.h"
#include "base/shape.h"
#include "passes/row_blocks.h"
#include "passes/simplify.h"
#include "passes/unread_positions.h"
#include "platform/float_mode.h"

namespace demitasse::cpu {
namespace {

using Space = Location::Space;

/// Of all copies together.
constexpr int64_t kSummedBytesPerTask = 64 << 10;
/// Whole cache lines, so that tasks share none.
constexpr int64_t kSummedBlock = 64;

/// A kernel knows neither its op nor its layer.
template <typename Exception>
[[noreturn]] void rethrow_from(const PlannedStep& step, const Exception& error) {
  const std::string_view op = std::string_view(step.name).substr(0, step.name.find(' '));
  throw Exception(concat(op_in_layer(op, step.layer.empty() ? current_layer() : step.layer), ": ",
                         error.what()));
}

}  // namespace

kernels::Target active_target() { return {active_isa(), num_threads()}; }

ir::Graph rewritten(const ir::Graph& graph) {
  return passes::split_into_row_blocks(
      passes::skip_unread_positions(passes::simplify(graph, supports), supports), supports);
}

Lowered simplify_and_lower(const ir::Graph& graph, const Signature& signature,
                           const kernels::Target& target) {
  return lower(rewritten(graph), signature.steady_parameters, target);
}

Executable::Executable(const ir::Graph& graph, const Signature& signature,
                       const kernels::Target& target)
    : Executable(simplify_and_lower(graph, signature, target), signature, target) {}

Executable::Executable(const Lowered& lowered, const Signature& signature,
                       const kernels::Target& target)
    : plan_(make_plan(lowered, signature, target)),
      isa_(target.isa),
      profile_(Profile::start(plan_)) {}

std::byte* Executable::address(const Frame& frame, Location location, const Slab& slab) const {
  switch (location.space) {
    case Space::kArena:
      return frame.arena + location.at;
    case Space::kSlab:
      return slab.memory + location.at;
    case Space::kParameter:
      return static_cast<std::byte*>(const_cast<void*>(frame.parameters[location.at]));
    case Space::kOutput:
      return static_cast<std::byte*>(frame.outputs[location.at]);
    default:
      return plan_.constants[location.at]->data();
  }
}

void Executable::run_step(const Frame& frame, const PlannedStage& stage, size_t index,
                          const Slab& slab) const {
  const PlannedStep& step = plan_.steps[index];
  std::byte* scratch = address(frame, step.scratch, slab);
  auto** pointers = reinterpret_cast<void**>(scratch);
  bool has_sums = false;
  for (size_t i = 0; i < step.bindings.size(); ++i) {
    const Binding& binding = step.bindings[i];
    has_sums = has_sums || binding.sum >= 0;
    if (binding.sum >= 0 && slab.task > 0) {
      const PlannedStage::Sum& sum = stage.sums[binding.sum];
      pointers[i] = frame.arena + sum.copies_offset + (slab.task - 1) * sum.copy_stride;
    } else {
      pointers[i] =
          address(frame, binding.location, slab) + slab.first_unit * binding.bytes_per_unit;
    }
  }
  const int64_t start = profile_ ? Profile::now() : 0;
  std::optional<FloatMode> mode;
  if (step.sees_subnormals) mode.emplace(false);
  try {
    (slab.is_larger ? step.larger_kernel : step.kernel)
        ->run({pointers, pointers + step.input_count, scratch + step.pointer_bytes, slab.first_unit,
               slab.accumulate && has_sums});
  } catch (const IndexError& error) {
    rethrow_from(step, error);
  } catch (const ValueError& error) {
    rethrow_from(step, error);
  }
  if (profile_) profile_->add_step(index, slab.team, start);
}

void Executable::add_up(const Frame& frame, const PlannedStage& stage) const {
  const int64_t copies = stage.slabs.tasks - 1;
  int64_t bytes = 0;
  for (const PlannedStage::Sum& sum : stage.sums) bytes += sum.bytes * copies;
  const int64_t tasks = std::min<int64_t>(ceil_div(bytes, kSummedBytesPerTask), plan_.threads);
  parallel_for(tasks, plan_.threads, [&](int64_t task, int) {
    for (const PlannedStage::Sum& sum : stage.sums) {
      const FloatMode mode(sum.dtype != DType::kFloat64);
      const int64_t count = sum.bytes / static_cast<int64_t>(size_of(sum.dtype));
      const Range blocks = piece_of(ceil_div(count, kSummedBlock), tasks, task);
      if (blocks.begin == blocks.end) continue;
      kernels::add_terms(isa_, {frame.arena + sum.copies_offset, sum.copy_stride, copies},
                         {blocks.begin * kSummedBlock, std::min(blocks.end * kSummedBlock, count)},
                         address(frame, sum.location, {}), sum.dtype, true);
    }
  });
}

void Executable::run_slabs(const Frame& frame, const PlannedStage& stage) const {
  const Slabs& slabs = stage.slabs;
  const int teams = plan_.threads / slabs.team_size;
  parallel_teams(slabs.tasks, teams, slabs.team_size, [&](int64_t task, int team) {
    const Range own = piece_of(slabs.count, slabs.tasks, task);
    std::byte* memory = frame.arena + stage.slabs_offset + team * stage.slab_bytes;
    for (int64_t slab = own.begin; slab < own.end; ++slab) {
      const Range units = piece_of(slabs.units, slabs.count, slab);
      const bool is_larger = units.end - units.begin > slabs.units / slabs.count;
      for (size_t index = stage.first_step; index < stage.end_step; ++index) {
        run_step(frame, stage, index,
                 {memory, units.begin, is_larger, task, team, slab > own.begin});
      }
    }
  });
  add_up(frame, stage);
}

void Executable::run_wave(const Frame& frame, const PlannedStage& stage) const {
  // Every thread takes the longest step that is left.
  std::atomic<size_t> next = stage.first_step;
  const auto steps = static_cast<int64_t>(stage.end_step - stage.first_step);
  parallel_for(steps, plan_.threads, [&](int64_t, int thread) {
    std::byte* memory = frame.arena + stage.slabs_offset + thread * stage.slab_bytes;
    run_step(frame, stage, next++, {.memory = memory, .team = thread});
  });
}

void Executable::note_in_rehearsal(const PlannedStage& stage) const {
  std::string name = heading_of(stage);
  if (!stage.is_wave) name += " " + plan_.steps[stage.first_step].name;
  rehearsal::note(rehearsal::Event::Kind::kStage, stage.traffic, name);
}

void Executable::run(const Frame& frame, bool prepared) const {
  const FloatMode flushing(true);
  const int64_t start = profile_ ? profile_->begin_run() : 0;
  for (size_t index = prepared ? plan_.preparation : 0; index < plan_.stages.size(); ++index) {
    if (index < plan_.preparation && frame.is_done != nullptr && (*frame.is_done)[index]) continue;
    const PlannedStage& stage = plan_.stages[index];
    if (rehearsal::is_on()) note_in_rehearsal(stage);
    if (stage.is_wave) {
      run_wave(frame, stage);
    } else if (stage.slabs.count > 1) {
      run_slabs(frame, stage);
    } else {
      run_step(frame, stage, stage.first_step, {});
    }
  }
  if (rehearsal::is_on()) rehearsal::note(rehearsal::Event::Kind::kEnd, plan_.arena_bytes);
  for (const Plan::Copy& copy : plan_.final_copies) {
    std::memcpy(frame.outputs[copy.output], frame.arena + copy.offset, copy.bytes);
  }
  if (profile_) profile_->end_run(start);
}

}  // namespace demitasse::cpu

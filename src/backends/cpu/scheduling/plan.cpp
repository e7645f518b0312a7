#include "backends/cpu/scheduling/plan.h"

#include <algorithm>
#include <optional>
#include <set>

#include "backends/cpu/scheduling/hoisting.h"
#include "backends/cpu/scheduling/region_allocator.h"
#include "backends/cpu/scheduling/waves.h"
#include "base/message.h"
#include "base/shape.h"

namespace demitasse::cpu {
namespace {

using Space = Location::Space;

struct Order {
  std::vector<int> preparation;
  std::vector<int> rest;
};

/// Steps that can fail come as early as they may, so that states can be written in place later.
std::vector<bool> needed_by_checks(const Lowered& lowered) {
  std::vector<bool> steps(lowered.steps.size());
  std::vector<bool> buffers(lowered.buffers.size());
  for (size_t index = steps.size(); index-- > 0;) {
    const Step& step = lowered.steps[index];
    const bool comes_early = step.may_fail && !step.stays_in_order;
    steps[index] = comes_early || std::ranges::any_of(step.outputs, [&](const Access& output) {
                     return buffers[output.buffer];
                   });
    if (!steps[index]) continue;
    for (const Access& input : step.inputs) buffers[input.buffer] = true;
  }
  return steps;
}

Order order_steps(const Lowered& lowered) {
  const std::vector<bool> prepares = preparing_steps(lowered);
  Order order;
  for (int index = 0; index < std::ssize(lowered.steps); ++index) {
    (prepares[index] ? order.preparation : order.rest).push_back(index);
  }
  const std::vector<bool> early = needed_by_checks(lowered);
  std::ranges::stable_partition(order.rest, [&](int index) { return early[index]; });
  return order;
}

Share largest_share(const Slabs& slabs) {
  return {ceil_div(slabs.units, slabs.count), slabs.units};
}

/// One for each of the signature's states.
std::vector<Update> updates_of(const Lowered& lowered, const Signature& signature) {
  std::vector<BufferId> parameters;
  for (BufferId id = 0; id < std::ssize(lowered.buffers); ++id) {
    if (lowered.buffers[id].parameter >= 0) parameters.push_back(id);
  }
  std::vector<Update> updates;
  updates.reserve(signature.states.size());
  for (const auto [output, parameter] : signature.states) {
    updates.push_back({lowered.outputs[output], parameter < 0 ? -1 : parameters[parameter]});
  }
  return updates;
}

/// What is patched to make a variable's next value is to take its memory too.
std::vector<Update> with_patched(const Lowered& lowered, std::vector<Update> updates) {
  std::vector<BufferId> patched(lowered.buffers.size(), -1);
  for (const Step& step : lowered.steps) {
    if (step.patches) patched[step.outputs[0].buffer] = step.inputs[0].buffer;
  }
  for (size_t i = 0; i < updates.size(); ++i) {
    const auto [fresh, old] = updates[i];
    if (patched[fresh] >= 0 && patched[fresh] != old) updates.push_back({patched[fresh], old});
  }
  return updates;
}

class Planner {
 public:
  Planner(const Lowered& lowered, const Signature& signature, const kernels::Target& target)
      : lowered_(lowered), target_(target), lives_(lowered.buffers.size()) {
    const Order order = order_steps(lowered);
    for (const int step : order.preparation) stages_.push_back({{step}});
    plan_.preparation = stages_.size();
    const std::vector<Update> updates = updates_of(lowered, signature);
    for (Stage& stage : gather_waves(lowered, form_stages(lowered, order.rest, target.threads),
                                     with_patched(lowered, updates), target.threads)) {
      stages_.push_back(std::move(stage));
    }
    find_lifetimes();
    place_external_buffers(signature);
    place_states(signature, updates);
  }

  Plan run() && {
    plan_.threads = target_.threads;
    for (int index = 0; index < std::ssize(stages_); ++index) plan_stage(index);
    for (const size_t output : copied_outputs_) {
      const BufferId id = lowered_.outputs[output];
      plan_.final_copies.push_back({lives_[id].location->at, output, bytes_of(id)});
    }
    for (Plan::Kept& kept : plan_.kept) find_recipe(kept);
    plan_.arena_bytes = arena_.size();
    return std::move(plan_);
  }

 private:
  /// A step's place in the schedule.
  struct Moment {
    int stage = -1;
    int step = -1;
    bool operator==(const Moment&) const = default;
  };
  struct Life {
    Moment written;
    Moment last_used;
    /// The last stage in which every slab reads all of it, or several steps of a wave do.
    int last_read_whole = -1;
    bool summed = false;
    /// Whether it is needed after the last stage, or by the next run.
    bool lasts = false;
    std::optional<Location> location;
    /// False once it has been given back, or taken over by a buffer that overwrites it.
    bool owns_memory = false;
  };

  int64_t bytes_of(BufferId id) const { return lowered_.buffers[id].bytes; }

  void find_recipe(Plan::Kept& kept) const {
    const Step& step = lowered_.steps[stages_[kept.stage].steps[0]];
    for (const Access& input : step.inputs)
      kept.parameters.push_back(lowered_.buffers[input.buffer].parameter);
    if (step.outputs.size() > 1 || std::ranges::count(kept.parameters, -1) > 0) return;
    kept.recipe = plan_.steps[plan_.stages[kept.stage].first_step].kernel->recipe();
  }

  void find_lifetimes() {
    const auto preparation = static_cast<int>(plan_.preparation);
    for (int stage = 0; stage < std::ssize(stages_); ++stage) {
      const bool in_slabs = stages_[stage].slabs.count > 1;
      for (const int index : stages_[stage].steps) {
        const Step& step = lowered_.steps[index];
        if (step.may_fail) last_check_ = stage;
        for (const auto [id, role] : step.inputs) {
          Life& life = lives_[id];
          const bool by_another = life.last_used.stage == stage && life.last_used.step != index;
          if (stages_[stage].is_wave() ? by_another : role != Role::kSplit && in_slabs) {
            life.last_read_whole = stage;
          }
          life.last_used = {stage, index};
          if (life.written.stage < preparation && stage >= preparation) life.lasts = true;
        }
        for (const auto [id, role] : step.outputs) {
          lives_[id].written = lives_[id].last_used = {stage, index};
          lives_[id].summed = role == Role::kSummed && in_slabs;
        }
      }
    }
    plan_.may_fail = last_check_ >= 0;
  }

  /// Whether the step that writes `fresh` may put it where `old` is.
  bool may_replace(BufferId fresh, BufferId old) const {
    const Moment now = lives_[fresh].written;
    const Life& life = lives_[old];
    if (life.last_used.stage != now.stage) return life.last_used.stage < now.stage;
    if (life.last_read_whole == now.stage || lives_[fresh].summed) return false;
    const std::vector<int>& steps = stages_[now.stage].steps;
    if (life.last_used != now) {
      return !stages_[now.stage].is_wave() &&
             std::ranges::find(steps, life.last_used.step) < std::ranges::find(steps, now.step);
    }
    const Step& step = lowered_.steps[now.step];
    return std::ranges::any_of(step.in_place, [&](const auto& pair) {
      return step.outputs[pair.first].buffer == fresh && step.inputs[pair.second].buffer == old;
    });
  }

  void place_external_buffers(const Signature& signature) {
    for (BufferId id = 0; id < std::ssize(lives_); ++id) {
      const BufferInfo& buffer = lowered_.buffers[id];
      if (buffer.parameter >= 0) {
        lives_[id].location = {Space::kParameter, buffer.parameter};
      } else if (buffer.constant && lives_[id].last_used.stage >= 0) {
        lives_[id].location = {Space::kConstant, std::ssize(plan_.constants)};
        plan_.constants.push_back(buffer.constant);
      } else if (lives_[id].written.stage < 0) {
        lives_[id].location = Location{};
      } else if (lives_[id].lasts && signature.keeps_prepared) {
        lives_[id].location = {Space::kOutput,
                               std::ssize(lowered_.outputs) + std::ssize(plan_.kept)};
        plan_.kept.push_back({bytes_of(id), static_cast<size_t>(lives_[id].written.stage)});
      }
    }
    for (int64_t output = 0; output < std::ssize(lowered_.outputs); ++output) {
      lives_[lowered_.outputs[output]].location = {Space::kOutput, output};
      lives_[lowered_.outputs[output]].lasts = true;
    }
  }

  /// Places what is patched to make a state in that state's memory, and so on backwards.
  void place_patched(BufferId fresh, BufferId old, int last_check) {
    const Step& step = lowered_.steps[lives_[fresh].written.step];
    if (!step.patches) return;
    const BufferId earlier = step.inputs[0].buffer;
    Life& life = lives_[earlier];
    if (life.location || life.lasts || life.written.stage <= last_check ||
        !may_replace(fresh, earlier) || (old >= 0 && !may_replace(earlier, old))) {
      return;
    }
    life.location = lives_[fresh].location;
    place_patched(earlier, old, last_check);
  }

  void place_states(const Signature& signature, const std::vector<Update>& updates) {
    const int last_check = signature.states_are_private ? -1 : last_check_;
    for (size_t state = 0; state < updates.size(); ++state) {
      const auto [id, old] = updates[state];
      const bool in_place =
          lives_[id].written.stage > last_check && (old < 0 || may_replace(id, old));
      if (in_place) place_patched(id, old, last_check);
      if (in_place || bytes_of(id) == 0) continue;
      lives_[id].location.reset();
      copied_outputs_.push_back(signature.states[state].output);
    }
  }

  bool stays_in_slab(BufferId id) const {
    const Life& life = lives_[id];
    return !life.lasts && !life.summed && life.last_used.stage == life.written.stage &&
           stages_[life.written.stage].slabs.count > 1;
  }

  void place_output(const Step& step, size_t output, RegionAllocator& slab, Share share) {
    const BufferId id = step.outputs[output].buffer;
    Life& life = lives_[id];
    if (life.location) return;
    const Space space = stays_in_slab(id) ? Space::kSlab : Space::kArena;
    life.owns_memory = true;
    for (const auto& [position, input] : step.in_place) {
      const BufferId old = step.inputs[input].buffer;
      Life& other = lives_[old];
      if (position == output && other.owns_memory && !other.lasts &&
          other.location->space == space && bytes_of(old) == bytes_of(id) && may_replace(id, old)) {
        life.location = other.location;
        other.owns_memory = false;
        return;
      }
    }
    life.location = {space, space == Space::kSlab ? slab.take(share.of(bytes_of(id)))
                                                  : arena_.take(bytes_of(id))};
  }

  /// Gives back the step's buffers in `space` that nothing later uses.
  void release(Moment now, Space space, RegionAllocator& allocator, Share share) {
    const Step& step = lowered_.steps[now.step];
    for (const auto* accesses : {&step.inputs, &step.outputs}) {
      for (const Access& access : *accesses) {
        Life& life = lives_[access.buffer];
        if (life.owns_memory && !life.lasts && life.last_used == now &&
            life.location->space == space) {
          allocator.give_back(life.location->at, share.of(bytes_of(access.buffer)));
          life.owns_memory = false;
        }
      }
    }
  }

  PlannedStep plan_step(const Step& step, PlannedStage& stage, RegionAllocator& slab) {
    const Slabs& slabs = stage.slabs;
    const bool alone = slabs.count == 1 && !stage.is_wave;
    const kernels::Target target = {target_.isa, alone ? target_.threads : slabs.team_size};
    const bool ragged = slabs.units % slabs.count != 0;
    PlannedStep planned{
        .kernel = step.build(target, {slabs.units / slabs.count, slabs.units}),
        .larger_kernel = ragged ? step.build(target, largest_share(slabs)) : nullptr,
        .input_count = step.inputs.size(),
        .name = step.name,
        .layer = step.layer,
        .flops = step.flops,
        .sees_subnormals = step.subnormals == Subnormals::kSeen};
    for (size_t i = 0; i < step.outputs.size(); ++i)
      place_output(step, i, slab, largest_share(slabs));
    for (const auto* accesses : {&step.inputs, &step.outputs}) {
      for (const auto [id, role] : *accesses) {
        Binding binding{*lives_[id].location};
        if (role == Role::kSplit && binding.location.space != Space::kSlab) {
          binding.bytes_per_unit = bytes_of(id) / slabs.units;
        } else if (role == Role::kSummed && slabs.count > 1) {
          binding.sum = static_cast<int>(stage.sums.size());
          const int64_t stride = round_up(bytes_of(id), Buffer::kAlignment);
          stage.sums.push_back({binding.location, bytes_of(id), lowered_.buffers[id].dtype,
                                arena_.take(stride * (slabs.tasks - 1)), stride});
        }
        planned.bindings.push_back(binding);
        planned.bytes += bytes_of(id);
      }
    }
    planned.pointer_bytes = round_up(std::ssize(planned.bindings) * 8, Buffer::kAlignment);
    const size_t own = std::max(planned.kernel->scratch_bytes(),
                                ragged ? planned.larger_kernel->scratch_bytes() : 0);
    const int64_t scratch = planned.pointer_bytes + static_cast<int64_t>(own);
    RegionAllocator& allocator = alone ? arena_ : slab;
    planned.scratch = {alone ? Space::kArena : Space::kSlab, allocator.take(scratch)};
    allocator.give_back(planned.scratch.at, scratch);
    return planned;
  }

  int64_t traffic_of(const Stage& stage) const {
    std::set<BufferId> seen;
    int64_t bytes = 0;
    for (const int index : stage.steps) {
      for (const auto* accesses : {&lowered_.steps[index].inputs, &lowered_.steps[index].outputs}) {
        for (const auto [id, role] : *accesses) {
          if (lives_[id].location->space != Space::kSlab && seen.insert(id).second) {
            bytes += bytes_of(id);
          }
        }
      }
    }
    return bytes;
  }

  void plan_stage(int index) {
    const Stage& stage = stages_[index];
    PlannedStage planned{
        .first_step = plan_.steps.size(), .slabs = stage.slabs, .is_wave = stage.is_wave()};
    RegionAllocator slab;
    for (const int step : stage.steps) {
      plan_.steps.push_back(plan_step(lowered_.steps[step], planned, slab));
      release({index, step}, Space::kSlab, slab, largest_share(stage.slabs));
    }
    planned.end_step = plan_.steps.size();
    planned.traffic = traffic_of(stage);
    // A gap keeps one thread's prefetches and overreads out of the next one's lines.
    planned.slab_bytes = slab.size() == 0 ? 0 : slab.size() + 4096;
    const int64_t tasks = planned.is_wave ? std::ssize(stage.steps) : stage.slabs.tasks;
    const int64_t bytes =
        planned.slab_bytes * std::min<int64_t>(tasks, target_.threads / stage.slabs.team_size);
    planned.slabs_offset = arena_.take(bytes);
    arena_.give_back(planned.slabs_offset, bytes);
    for (const PlannedStage::Sum& sum : planned.sums) {
      arena_.give_back(sum.copies_offset, sum.copy_stride * (tasks - 1));
    }
    for (const int step : stage.steps) release({index, step}, Space::kArena, arena_, {});
    plan_.stages.push_back(std::move(planned));
  }

  const Lowered& lowered_;
  kernels::Target target_;
  std::vector<Stage> stages_;
  std::vector<Life> lives_;
  int last_check_ = -1;
  std::vector<size_t> copied_outputs_;
  RegionAllocator arena_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Lowered& lowered, const Signature& signature, const kernels::Target& target) {
  return Planner(lowered, signature, target).run();
}

std::string heading_of(const PlannedStage& stage) {
  if (stage.is_wave) return "wave";
  const auto [count, units, tasks, team_size] = stage.slabs;
  if (count == 1) return "";
  return concat("stage of ", count, units == count ? "" : " ragged", " slabs in ", tasks, " tasks",
                team_size > 1 ? concat(", for teams of ", team_size) : "");
}

std::string to_string(const Plan& plan) {
  std::string text = concat("arena of ", plan.arena_bytes, " bytes, ", plan.final_copies.size(),
                            " states copied at the end\n");
  for (size_t index = 0; index < plan.stages.size(); ++index) {
    const PlannedStage& stage = plan.stages[index];
    const std::string heading = heading_of(stage);
    if (!heading.empty()) text += concat(heading, ", ", stage.slab_bytes, " bytes each:\n");
    const char* indent = heading.empty() ? "" : "  ";
    for (size_t i = stage.first_step; i < stage.end_step; ++i) {
      const PlannedStep& step = plan.steps[i];
      text += concat(index < plan.preparation ? "prepare " : indent, step.name, " by ",
                     step.kernel->implementation(), ", ", step.kernel->task_count(), " tasks",
                     step.layer.empty() ? "" : "  # ", step.layer, "\n");
    }
  }
  return text;
}

}  // namespace demitasse::cpu

#include "backends/cpu/scheduling/stages.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>

#include "backends/cpu/scheduling/stage_cost.h"

namespace demitasse::cpu {
namespace {

/// A step on fewer bytes than this is not worth ending a chain for, or starting one.
constexpr int64_t kSmallStepBytes = 128 << 10;
constexpr int64_t kSmallestSlabBytes = 16 << 10;
constexpr int64_t kMaxSlabs = 2048;
constexpr size_t kLongestStage = 64;

std::atomic<Staging> chosen_staging = Staging::kWhereFaster;

std::vector<int> last_readers(const Lowered& lowered, const std::vector<int>& steps) {
  std::vector<int> readers(lowered.buffers.size(), -1);
  for (const int step : steps) {
    for (const Access& input : lowered.steps[step].inputs) readers[input.buffer] = step;
  }
  for (const BufferId output : lowered.outputs) readers[output] = -1;
  return readers;
}

/// Gathers chains, in which a slab of each step needs only the same slab of those before it, and
/// divides each into the cheapest stages.
class Scheduler {
 public:
  Scheduler(const Lowered& lowered, const std::vector<int>& steps, int threads)
      : lowered_(lowered),
        threads_(threads),
        forced_(staging() == Staging::kWhereLegal),
        cost_(lowered, last_readers(lowered, steps), threads),
        readiness_(lowered.buffers.size(), Ready::kWhole),
        read_whole_(lowered.buffers.size()) {
    for (const int step : steps) {
      for (const Access& input : lowered.steps[step].inputs) {
        if (input.role == Role::kShared) read_whole_[input.buffer] = true;
      }
    }
  }

  void add(int index) {
    const Step& step = lowered_.steps[index];
    // To work in place, it must follow all that read what it patches.
    if (step.patches && lowered_.buffers[step.outputs[0].buffer].bytes >= kSmallStepBytes &&
        !forced_ && readiness_[step.inputs[0].buffer] != Ready::kBySlab) {
      flush();
      return stages_.push_back({{index}});
    }
    const bool splits = step.divisible_by > 1 && staging() != Staging::kNever;
    bool follows = false;
    bool blocked = false;
    for (const auto [buffer, role] : step.inputs) {
      if (readiness_[buffer] == Ready::kWhole) continue;
      follows = true;
      blocked = blocked || readiness_[buffer] == Ready::kLater || role != Role::kSplit || !splits;
    }
    const bool small = bytes_of(step, lowered_) < kSmallStepBytes && !forced_;
    // An update that overtook a check could not be made in place.
    if (blocked && small && !step.stays_in_order) return append(deferred_, index, Ready::kLater);
    if (blocked) flush();
    // Such as packing weights, which would block the step that wants them.
    const bool prepares = std::ranges::any_of(step.outputs, [&](const Access& output) {
      return output.role == Role::kSplit && read_whole_[output.buffer];
    });
    if ((follows && !blocked) || (splits && !small && !prepares)) {
      append(chain_, index, Ready::kBySlab);
    } else {
      stages_.push_back({{index}});
    }
  }

  std::vector<Stage> finish() && {
    flush();
    return std::move(stages_);
  }

 private:
  /// When a buffer is ready, as seen from the open chain.
  enum class Ready : uint8_t { kWhole, kBySlab, kLater };

  void append(std::vector<int>& list, int index, Ready ready) {
    list.push_back(index);
    for (const auto [buffer, role] : lowered_.steps[index].outputs) {
      readiness_[buffer] = role == Role::kSplit ? ready : Ready::kLater;
    }
  }

  void flush() {
    divide_chain();
    for (const int index : deferred_) stages_.push_back({{index}});
    for (auto* list : {&chain_, &deferred_}) {
      for (const int index : *list) {
        for (const Access& output : lowered_.steps[index].outputs) {
          readiness_[output.buffer] = Ready::kWhole;
        }
      }
      list->clear();
    }
  }

  /// The numbers of slabs and the team sizes to try for a stage that begins with `first`.
  std::vector<std::pair<int64_t, int>> divisions(const Step& first) const {
    const int64_t bytes = split_bytes(first, lowered_);
    const int64_t by_size = std::max<int64_t>(bytes / kSmallestSlabBytes, threads_);
    const int64_t most = std::min({forced_ ? kMaxSlabs : by_size, first.divisible_by, kMaxSlabs});
    std::vector<std::pair<int64_t, int>> found;
    for (int64_t count = most; count >= 2; --count) {
      const int min_team = std::max(static_cast<int>(threads_ / count), 1);
      const bool suits_threads =
          count < threads_
              ? threads_ / min_team == count
              : count % threads_ == 0 && std::has_single_bit<uint64_t>(count / threads_);
      if (!suits_threads && first.divisible_by % count != 0) continue;
      found.emplace_back(count, min_team);
      // A larger team has more cache for a slab that cannot be any finer.
      for (int team = 2 * min_team; count <= 4 * threads_ && 2 * team <= threads_; team *= 2) {
        found.emplace_back(count, team);
      }
    }
    // So that tests meet ragged slabs and teams, as well as the finest slabs.
    if (forced_ && threads_ > 2) std::ranges::reverse(found);
    return found;
  }

  void divide_chain() {
    // The cheapest way to run each prefix of the chain, by its last stage.
    struct Choice {
      double cost = HUGE_VAL;
      size_t begin = 0;
      Slabs slabs;
    };
    std::vector<Choice> best(chain_.size() + 1);
    best[0].cost = 0;
    for (size_t begin = 0; begin < chain_.size(); ++begin) {
      const auto offer = [&](size_t end, double cost, bool in_slabs) {
        if (forced_) cost = in_slabs ? 1 : 2;
        cost += best[begin].cost;
        if (cost < best[end].cost) best[end] = {cost, begin, in_slabs ? cost_.slabs() : Slabs()};
      };
      const Step& first = lowered_.steps[chain_[begin]];
      offer(begin + 1, cost_.alone(first), false);
      for (const auto& [count, team_size] : divisions(first)) {
        cost_.start(count, team_size);
        for (size_t end = begin; end < std::min(chain_.size(), begin + kLongestStage); ++end) {
          const double cost = cost_.add(chain_[end]);
          if (std::isinf(cost)) break;
          if (end > begin || forced_) offer(end + 1, cost, true);
        }
      }
    }
    const auto first_stage = std::ssize(stages_);
    for (size_t end = chain_.size(); end > 0; end = best[end].begin) {
      stages_.push_back({{chain_.data() + best[end].begin, chain_.data() + end}, best[end].slabs});
    }
    std::reverse(stages_.begin() + first_stage, stages_.end());
  }

  const Lowered& lowered_;
  int threads_;
  bool forced_;
  StageCost cost_;
  std::vector<Ready> readiness_;
  std::vector<bool> read_whole_;
  std::vector<int> chain_;
  /// Small steps that must wait for the whole chain, but need not end it.
  std::vector<int> deferred_;
  std::vector<Stage> stages_;
};

/// Weights are packed just before the stage that reads them, not before its whole chain. So few
/// packed copies take memory at a time, and each is read while it is still in cache.
std::vector<Stage> delay_packing(const Lowered& lowered, std::vector<Stage> stages,
                                 const std::vector<int>& readers) {
  std::vector<bool> patched(lowered.buffers.size());
  for (const Step& step : lowered.steps) {
    if (step.patches) patched[step.inputs[0].buffer] = true;
  }
  const auto is_parameter = [&](Access input) {
    return lowered.buffers[input.buffer].parameter >= 0 && !patched[input.buffer];
  };
  std::vector<Stage> ordered;
  std::vector<int> delayed_writers(lowered.buffers.size(), -1);
  for (Stage& stage : stages) {
    const Step& first = lowered.steps[stage.steps[0]];
    if (stage.steps.size() == 1 && !first.may_fail && !first.is_opaque &&
        first.outputs.size() == 1 && readers[first.outputs[0].buffer] >= 0 &&
        std::ranges::all_of(first.inputs, is_parameter)) {
      delayed_writers[first.outputs[0].buffer] = stage.steps[0];
      continue;
    }
    for (const int step : stage.steps) {
      for (const Access& input : lowered.steps[step].inputs) {
        const int writer = std::exchange(delayed_writers[input.buffer], -1);
        if (writer >= 0) ordered.push_back({{writer}});
      }
    }
    ordered.push_back(std::move(stage));
  }
  return ordered;
}

}  // namespace

void set_staging(Staging choice) { chosen_staging = choice; }
Staging staging() { return chosen_staging; }

std::vector<Stage> form_stages(const Lowered& lowered, const std::vector<int>& steps, int threads) {
  if (steps.size() == 1 && staging() != Staging::kWhereLegal) return {{steps}};
  Scheduler scheduler(lowered, steps, threads);
  for (const int step : steps) scheduler.add(step);
  return delay_packing(lowered, std::move(scheduler).finish(), last_readers(lowered, steps));
}

}  // namespace demitasse::cpu

#include "backends/cpu/scheduling/waves.h"

#include <algorithm>
#include <set>

#include "backends/cpu/scheduling/stage_cost.h"
#include "platform/machine.h"

namespace demitasse::cpu {
namespace {

/// Keeps planning linear in the number of steps.
constexpr size_t kMaxCandidates = 256;
/// What is made early may add about this share of all that the program writes to its memory.
constexpr int64_t kEarlyShare = 64;
/// By how much a step may outlast its estimate, while the rest of its wave has nothing left to do.
constexpr double kMisjudgedShare = 0.25;

class WaveGatherer {
 public:
  WaveGatherer(const Lowered& lowered, std::vector<Stage> stages,
               const std::vector<Update>& updates, int threads)
      : lowered_(lowered), stages_(std::move(stages)), nodes_(stages_.size()), threads_(threads) {
    link(updates);
    int64_t written = 0;
    for (const Node& node : nodes_) written += node.new_bytes;
    allowance_ =
        std::min(written / kEarlyShare, threads * static_cast<int64_t>(l2_cache_size()) / 2);
    for (size_t index = 0; index < nodes_.size(); ++index) {
      if (!can_move(stages_[index])) continue;
      nodes_[index].seconds =
          seconds_on_one_thread(lowered.steps[stages_[index].steps[0]], lowered);
      if (nodes_[index].awaited == 0) ready_.insert(index);
    }
  }

  std::vector<Stage> run() && {
    std::vector<Stage> gathered;
    for (size_t index = 0; index < stages_.size(); ++index) {
      if (nodes_[index].done) {
        allowance_ += nodes_[index].new_bytes;
        continue;
      }
      std::vector<size_t> members = {index};
      waive_next_in_line(index);
      if (ready_.contains(index)) members = wave_led_by(index);
      Stage& stage = gathered.emplace_back(Stage{{}, stages_[index].slabs});
      for (const size_t member : members) {
        stage.steps.insert(stage.steps.end(), stages_[member].steps.begin(),
                           stages_[member].steps.end());
        if (member != index) allowance_ -= nodes_[member].new_bytes;
        finish(member);
      }
    }
    return gathered;
  }

 private:
  struct Node {
    std::vector<size_t> followers;
    int awaited = 0;
    /// Zero for a stage that stays as it is.
    double seconds = 0;
    int64_t new_bytes = 0;
    bool done = false;
  };

  bool can_move(const Stage& stage) const {
    const Step& step = lowered_.steps[stage.steps[0]];
    return stage.slabs.count == 1 && !step.may_fail && !step.is_opaque;
  }

  void link(const std::vector<Update>& updates) {
    std::vector<int64_t> writer(lowered_.buffers.size(), -1);
    std::vector<std::vector<size_t>> readers(lowered_.buffers.size());
    std::vector<const Update*> update_of(lowered_.buffers.size());
    for (const Update& update : updates) update_of[update.fresh] = &update;
    int64_t last_check = -1;
    for (size_t index = 0; index < stages_.size(); ++index) {
      const auto await = [&](int64_t earlier) {
        if (earlier < 0 || std::cmp_equal(earlier, index)) return;
        nodes_[earlier].followers.push_back(index);
        ++nodes_[index].awaited;
      };
      for (const int position : stages_[index].steps) {
        const Step& step = lowered_.steps[position];
        if (step.may_fail) last_check = static_cast<int64_t>(index);
        if (step.patches) {
          for (const size_t reader : readers[step.inputs[0].buffer])
            await(static_cast<int64_t>(reader));
        }
        for (const Access& input : step.inputs) {
          await(writer[input.buffer]);
          readers[input.buffer].push_back(index);
        }
        for (const Access& output : step.outputs) {
          writer[output.buffer] = static_cast<int64_t>(index);
          const Update* update = update_of[output.buffer];
          if (update == nullptr) {
            nodes_[index].new_bytes += lowered_.buffers[output.buffer].bytes;
            continue;
          }
          await(last_check);
          if (update->old < 0) continue;
          for (const size_t reader : readers[update->old]) await(static_cast<int64_t>(reader));
        }
      }
    }
  }

  void finish(size_t index) {
    nodes_[index].done = true;
    ready_.erase(index);
    for (const size_t follower : nodes_[index].followers) {
      if (--nodes_[follower].awaited == 0 && nodes_[follower].seconds > 0) ready_.insert(follower);
    }
  }

  /// Steps that are ready, and next anyway, write nothing sooner than they would have.
  void waive_next_in_line(size_t leader) {
    for (waived_ = std::max(waived_, leader); waived_ < nodes_.size(); ++waived_) {
      if (nodes_[waived_].done) continue;
      if (!ready_.contains(waived_)) break;
      nodes_[waived_].new_bytes = 0;
    }
  }

  /// The steps to run with `leader`, the longest first.
  std::vector<size_t> wave_led_by(size_t leader) const {
    std::vector<size_t> others;
    int64_t allowance = allowance_;
    size_t seen = 0;
    for (const size_t index : ready_) {
      if (++seen > kMaxCandidates) break;
      if (index == leader || nodes_[index].new_bytes > allowance) continue;
      allowance -= nodes_[index].new_bytes;
      others.push_back(index);
    }
    const auto seconds_of = [&](size_t index) { return nodes_[index].seconds; };
    std::ranges::stable_sort(others, {}, seconds_of);
    if (staging() != Staging::kWhereLegal) others.resize(worthwhile_count(leader, others));
    others.push_back(leader);
    std::ranges::stable_sort(others, std::greater(), seconds_of);
    return others;
  }

  /// How many of `others`, the shortest first, save most time by running beside `leader`.
  size_t worthwhile_count(size_t leader, const std::vector<size_t>& others) const {
    const double fork = fork_seconds(threads_);
    const auto alone = [&](double seconds) {
      return std::min(seconds, 2 * fork + seconds / threads_);
    };
    double total = nodes_[leader].seconds, longest = total, apart = alone(total);
    // A wave that saves less is better left to grow.
    double best = 2 * fork;
    size_t count = 0;
    for (size_t i = 0; i < others.size(); ++i) {
      const double seconds = nodes_[others[i]].seconds;
      total += seconds;
      longest = std::max(longest, seconds);
      apart += alone(seconds);
      const double span = std::max(longest, total / threads_) + kMisjudgedShare * longest;
      const double saved = apart - fork - span;
      if (saved < best) continue;
      best = saved;
      count = i + 1;
    }
    return count;
  }

  const Lowered& lowered_;
  std::vector<Stage> stages_;
  std::vector<Node> nodes_;
  int threads_;
  /// Stages that can move, and await nothing.
  std::set<size_t> ready_;
  /// How many more bytes may be written before their turn.
  int64_t allowance_;
  size_t waived_ = 0;
};

}  // namespace

std::vector<Stage> gather_waves(const Lowered& lowered, std::vector<Stage> stages,
                                const std::vector<Update>& updates, int threads) {
  if (threads == 1 || stages.size() < 2 || staging() == Staging::kNever) return stages;
  return WaveGatherer(lowered, std::move(stages), updates, threads).run();
}

}  // namespace demitasse::cpu

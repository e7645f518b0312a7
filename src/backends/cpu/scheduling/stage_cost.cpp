#include "backends/cpu/scheduling/stage_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/shape.h"
#include "platform/machine.h"

namespace demitasse::cpu {
namespace {

// Typical of one server core. Only their ratios matter, and only roughly.
constexpr double kSecondsPerFlop = 1 / 60e9;
constexpr double kSecondsPerNearByte = 1 / 100e9;
constexpr double kSecondsPerSharedCacheByte = 1 / 40e9;
constexpr double kSecondsPerMemoryByte = 1 / 8e9;
constexpr double kSecondsPerCall = 0.3e-6;
constexpr double kSecondsPerColdCall = 1.5e-6;
/// The share of its time that a kernel loses when it runs as `max_slabs`.
constexpr double kLossAtMostSlabs = 0.04;
/// A write to memory also reads the line first.
constexpr double kWriteFactor = 1.5;
constexpr double kSummedBytesPerThread = 512 << 10;
constexpr double kSmallSharedBytes = 4 << 20;
/// The share of a slab that a team's threads read from one another's caches.
constexpr double kShareAcrossTeam = 0.25;
/// The share of its time that a kernel's threads are idle, each time that their number doubles.
constexpr double kIdlePerDoubling = 0.025;

double between(double x, double low, double high) {
  return std::clamp((x - low) / (high - low), 0.0, 1.0);
}

/// What a byte costs, beyond a hit in the second-level cache, when this many are in use.
double miss_cost(double bytes) {
  static const auto l2 = static_cast<double>(l2_cache_size());
  static const auto shared = static_cast<double>(shared_cache_per_thread());
  if (bytes <= std::min(l2 / 2, shared)) return 0;
  return kSecondsPerSharedCacheByte * between(bytes, l2 / 2, 2 * l2) +
         kSecondsPerMemoryByte * between(bytes, shared, 6 * shared);
}

double work_of(const Step& step, double split_bytes) {
  return step.flops * kSecondsPerFlop + split_bytes * kSecondsPerSharedCacheByte;
}

/// The thread-seconds that a kernel loses, beyond those it would on two threads, when it divides
/// its work among `threads`.
double division_loss(double work, int threads) {
  return work * kIdlePerDoubling * std::log2(std::max(threads, 2) / 2.0);
}

}  // namespace

double fork_seconds(int threads) { return 1.6e-6 + 0.4e-6 * std::log2(threads); }

double seconds_on_one_thread(const Step& step, const Lowered& lowered) {
  return kSecondsPerColdCall + step.flops * kSecondsPerFlop +
         static_cast<double>(bytes_of(step, lowered)) * kSecondsPerMemoryByte / 2;
}

int64_t bytes_of(const Step& step, const Lowered& lowered) {
  int64_t bytes = 0;
  for (const Access& input : step.inputs) bytes += lowered.buffers[input.buffer].bytes;
  for (const Access& output : step.outputs) bytes += lowered.buffers[output.buffer].bytes;
  return bytes;
}

int64_t split_bytes(const Step& step, const Lowered& lowered) {
  int64_t bytes = 0;
  for (const auto* accesses : {&step.inputs, &step.outputs}) {
    for (const Access& access : *accesses) {
      if (access.role == Role::kSplit) bytes += lowered.buffers[access.buffer].bytes;
    }
  }
  return bytes;
}

StageCost::StageCost(const Lowered& lowered, std::vector<int> last_readers, int threads)
    : lowered_(lowered),
      last_readers_(std::move(last_readers)),
      threads_(threads),
      touched_in_(lowered.buffers.size()),
      written_in_(lowered.buffers.size()) {}

double StageCost::alone(const Step& step) const {
  const auto total = static_cast<double>(split_bytes(step, lowered_));
  const double miss = miss_cost(total / threads_);
  double cost = fork_seconds(threads_) * threads_ + division_loss(work_of(step, total), threads_);
  for (const Access& input : step.inputs) {
    if (input.role == Role::kSplit) cost += miss * lowered_.buffers[input.buffer].bytes;
  }
  for (const Access& output : step.outputs) {
    if (output.role == Role::kSplit) {
      cost += kWriteFactor * miss * lowered_.buffers[output.buffer].bytes;
    }
  }
  return cost;
}

void StageCost::start(int64_t slabs, int team_size) {
  ++stage_;
  slabs_ = slabs;
  units_ = 0;
  team_size_ = team_size;
  teams_ = std::min<int64_t>(threads_ / team_size, slabs);
  overhead_ = fork_seconds(threads_) * threads_;
  work_ = shared_bytes_ = summed_bytes_ = max_split_bytes_ = 0;
}

double StageCost::add(int index) {
  const Step& step = lowered_.steps[index];
  units_ = std::gcd(units_, step.divisible_by);
  if (units_ < slabs_) return HUGE_VAL;
  const auto slabs = static_cast<double>(slabs_);
  const auto total = static_cast<double>(split_bytes(step, lowered_));
  const auto near_cost = [&](double bytes) {
    const double across = team_size_ > 1 ? kShareAcrossTeam * kSecondsPerSharedCacheByte : 0;
    return std::min(miss_cost(bytes / slabs / team_size_) + across, miss_cost(bytes / threads_));
  };
  const double near = near_cost(total);
  const double far = miss_cost(total / threads_);
  const auto repeated = [&](double bytes) {
    return static_cast<double>(slabs_ - teams_) * bytes * (kSecondsPerNearByte + miss_cost(bytes));
  };
  const double earlier_shared_bytes = shared_bytes_;
  for (const auto [buffer, role] : step.inputs) {
    const auto bytes = static_cast<double>(lowered_.buffers[buffer].bytes);
    if (role == Role::kShared) {
      overhead_ += repeated(bytes);
      shared_bytes_ += bytes;
      continue;
    }
    overhead_ += bytes * (touched_in_[buffer] == stage_ ? near : far);
    touched_in_[buffer] = stage_;
    // It will never leave the slab's scratch, so its write was charged too much.
    if (written_in_[buffer] == stage_ && last_readers_[buffer] == index) {
      overhead_ -= kWriteFactor * bytes * (miss_cost(bytes / threads_) - near_cost(bytes));
      written_in_[buffer] = 0;
    }
  }
  for (const auto [buffer, role] : step.outputs) {
    const auto bytes = static_cast<double>(lowered_.buffers[buffer].bytes);
    if (role == Role::kSummed) {
      summed_bytes_ += bytes;
      const double copies = static_cast<double>(teams_ - 1) * bytes;
      overhead_ += 2 * repeated(bytes) + 3 * copies * kSecondsPerSharedCacheByte;
    } else {
      overhead_ += kWriteFactor * bytes * far;
      touched_in_[buffer] = written_in_[buffer] = stage_;
    }
  }
  // Copies of the sums may take no more memory than a step's activations do.
  max_split_bytes_ = std::max(max_split_bytes_, total);
  if (static_cast<double>(teams_ - 2) * summed_bytes_ > max_split_bytes_) return HUGE_VAL;
  // A stage holds all its packed weights at once. Ending it there costs only a fork.
  if (earlier_shared_bytes > std::max(kSmallSharedBytes, 2 * max_split_bytes_)) return HUGE_VAL;

  const double work = work_of(step, total);
  work_ += work;
  overhead_ +=
      slabs * (kSecondsPerCall + work * kLossAtMostSlabs / static_cast<double>(step.max_slabs));
  if (team_size_ > 1) {
    overhead_ +=
        fork_seconds(team_size_) * slabs * team_size_ / 2 + division_loss(work, 2 * team_size_);
  }
  return overhead_ + work_ * idle_share();
}

double StageCost::idle_share() const {
  const int64_t longest = ceil_div(ceil_div(slabs_, teams_) * units_, slabs_);
  const double span =
      static_cast<double>(longest * threads_) / static_cast<double>(team_size_ * units_);
  // Threads wait for the last slab, even when the slabs divide evenly, since cores vary in speed.
  const double drift = 0.04 * static_cast<double>(teams_ - 1) / static_cast<double>(slabs_);
  // Ragged slabs need each kernel in two sizes.
  return span - 1 + drift + (units_ % slabs_ == 0 ? 0 : 0.01);
}

int64_t StageCost::tasks() const {
  if (summed_bytes_ == 0) return slabs_;
  const auto affordable = static_cast<int64_t>(kSummedBytesPerThread / summed_bytes_);
  for (int64_t each = std::min<int64_t>(affordable, 16); each > 1; --each) {
    const int64_t tasks = each * teams_;
    if (threads_ > 1 && (slabs_ % tasks == 0 || slabs_ >= 8 * tasks)) return tasks;
  }
  return teams_;
}

Slabs StageCost::slabs() const {
  return {slabs_, units_ % slabs_ == 0 ? slabs_ : units_, tasks(), team_size_};
}

}  // namespace demitasse::cpu

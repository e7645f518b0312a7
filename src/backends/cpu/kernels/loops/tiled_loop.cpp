#include "backends/cpu/kernels/loops/tiled_loop.h"

#include <algorithm>

namespace demitasse::kernels {
namespace {

/// Instruction-elements that make a task worth waking another thread for.
constexpr int64_t kTaskWork = 1 << 16;
constexpr int64_t kMaxTasks = 64;
constexpr int64_t kTotalsBytesPerTask = 32 << 10;

}  // namespace

int64_t TiledLoop::wanted_tasks(const LoopSpec& spec, const Target& target) {
  const int64_t work = element_count(spec.shape) * std::ssize(spec.terms);
  const int64_t most = target.threads == 1 ? 1 : std::max<int64_t>(kMaxTasks, 4 * target.threads);
  return std::clamp<int64_t>(work / kTaskWork, 1, most);
}

TiledLoop::TiledLoop(const LoopSpec& spec, Tiling tiling, const Target& target)
    : tiling_(std::move(tiling)), tasks_(std::min(wanted_tasks(spec, target), tiling_.count())) {
  // Merging the tasks' totals is scalar work, so they must be few beside the elements.
  const int64_t elements = element_count(spec.shape);
  const auto affordable = [&] { return elements / (tasks_ > target.threads ? 128 : 4); };
  while (plan_reductions(spec) > affordable() && tasks_ > 1) {
    tasks_ = tasks_ > target.threads ? std::max<int64_t>(tasks_ / 2, target.threads) : tasks_ / 2;
  }
  if (tasks_ > 1) threads_ = target.threads;
}

int64_t TiledLoop::plan_reductions(const LoopSpec& spec) {
  reductions_.clear();
  totals_bytes_ = 0;
  int64_t surplus = 0;
  for (const LoopSink& sink : spec.sinks) {
    if (!sink.fold) continue;
    Totals totals(sink, lane_of(spec.terms[sink.term].dtype), spec.shape, tiling_, tasks_);
    surplus = std::max(surplus, totals.surplus());
    const auto bytes = static_cast<int64_t>(totals.bytes());
    reductions_.push_back({std::move(totals), totals_bytes_});
    totals_bytes_ += bytes;
  }
  return surplus;
}

void TiledLoop::run(const Arguments& arguments) const {
  parallel_for(tasks_, threads_, [&](int64_t task, int thread) {
    for (const auto& [totals, offset] : reductions_) totals.clear(arguments.scratch + offset, task);
    run_tiles(arguments, task, piece_of(tiling_.count(), tasks_, task),
              arguments.scratch + totals_bytes_ + thread * thread_bytes());
  });
  const int64_t tasks = std::min<int64_t>(1 + totals_bytes_ / kTotalsBytesPerTask, threads_);
  parallel_for(tasks, threads_, [&](int64_t task, int) {
    for (const auto& [totals, offset] : reductions_) {
      totals.finish(arguments.scratch + offset, arguments, task, tasks);
    }
  });
}

}  // namespace demitasse::kernels

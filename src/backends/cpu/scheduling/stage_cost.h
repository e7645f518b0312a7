// Estimating what a run of steps costs, in thread-seconds beyond its arithmetic.
#pragma once

#include <vector>

#include "backends/cpu/scheduling/stages.h"

namespace demitasse::cpu {

class StageCost {
 public:
  /// `last_readers` gives each buffer's last step; a buffer that outlives all steps has none.
  StageCost(const Lowered& lowered, std::vector<int> last_readers, int threads);

  double alone(const Step& step) const;

  /// Begins an empty stage.
  void start(int64_t slabs, int team_size);
  /// Extends it, and gives its whole cost: infinity if the step does not fit in.
  double add(int step);
  Slabs slabs() const;

 private:
  int64_t tasks() const;
  double idle_share() const;

  const Lowered& lowered_;
  std::vector<int> last_readers_;
  int threads_;
  /// The number of the last stage that read each buffer, and that wrote it.
  std::vector<int> touched_in_;
  std::vector<int> written_in_;
  int stage_ = 0;
  int64_t slabs_ = 1;
  int64_t units_ = 0;
  int team_size_ = 1;
  int64_t teams_ = 1;
  double overhead_ = 0;
  double work_ = 0;
  double shared_bytes_ = 0;
  double summed_bytes_ = 0;
  double max_split_bytes_ = 0;
};

/// Of handing out tasks to this many threads, and waiting for them.
double fork_seconds(int threads);
/// For a step whose buffers are not in the thread's cache.
double seconds_on_one_thread(const Step& step, const Lowered& lowered);

int64_t bytes_of(const Step& step, const Lowered& lowered);
/// The bytes of the step's buffers that are divided into slabs.
int64_t split_bytes(const Step& step, const Lowered& lowered);

}  // namespace demitasse::cpu

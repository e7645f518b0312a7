// Grouping steps so that their intermediate tensors stay in cache.
//
// A stage is a run of steps in slabs, usually of the batch. A thread takes one slab through
// every step before it starts the next, so kernels need no prologues or epilogues. Where slabs are
// fewer than threads, each goes to a team, among which every kernel divides it further.
#pragma once

#include <vector>

#include "backends/cpu/lowering/lowered.h"

namespace demitasse::cpu {

/// How a stage's work is divided. With one slab, it is not.
struct Slabs {
  int64_t count = 1;
  /// Slab i has the ith piece of this many equal units, so slabs may differ by one.
  int64_t units = 1;
  /// A task is a run of slabs, and has its own copy of the summed outputs.
  int64_t tasks = 1;
  int team_size = 1;
};

struct Stage {
  /// Positions in `Lowered::steps`. Without slabs, one step uses the threads by itself, and several
  /// are a wave: see waves.h.
  std::vector<int> steps;
  Slabs slabs;

  bool is_wave() const { return slabs.count == 1 && steps.size() > 1; }
};

/// Keeps the order of `steps` as far as it matters.
std::vector<Stage> form_stages(const Lowered& lowered, const std::vector<int>& steps, int threads);

enum class Staging : uint8_t { kWhereFaster, kNever, kWhereLegal };
/// For tests. Affects programs compiled from now on.
void set_staging(Staging staging);
Staging staging();

}  // namespace demitasse::cpu

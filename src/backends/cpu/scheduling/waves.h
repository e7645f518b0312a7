// Running steps side by side that are too short to share out among the threads one by one.
//
// A wave is a stage of steps that do not depend on one another. Each is one task.
#pragma once

#include <utility>
#include <vector>

#include "backends/cpu/scheduling/stages.h"

namespace demitasse::cpu {

/// A variable's next value, and the parameter whose memory it is to take, or -1.
struct Update {
  BufferId fresh;
  BufferId old;
};

/// Brings short steps forward, to join the first that they can. No update moves ahead of a check,
/// or of a step that reads the old value.
std::vector<Stage> gather_waves(const Lowered& lowered, std::vector<Stage> stages,
                                const std::vector<Update>& updates, int threads);

}  // namespace demitasse::cpu

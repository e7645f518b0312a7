// A graph compiled for the CPU.
#pragma once

#include <memory>
#include <string>

#include "backends/cpu/profile.h"
#include "backends/cpu/scheduling/plan.h"

namespace demitasse::cpu {

/// The memory of one run.
struct Frame {
  const void* const* parameters;
  void* const* outputs;
  /// `arena_bytes()` of memory, aligned as a `Buffer` is.
  std::byte* arena;
  /// If given: for each stage of the preparation, whether what it writes is there already.
  const std::vector<bool>* is_done = nullptr;
};

class Executable {
 public:
  Executable(const ir::Graph& graph, const Signature& signature, const kernels::Target& target);
  Executable(const Lowered& lowered, const Signature& signature, const kernels::Target& target);

  size_t arena_bytes() const { return plan_.arena_bytes; }
  bool may_fail() const { return plan_.may_fail; }
  const Plan& plan() const { return plan_; }

  /// `prepared` says that the arena and the steady parameters are as the last run left them.
  /// Several threads may be in here at once, each with its own frame.
  void run(const Frame& frame, bool prepared = false) const;

 private:
  /// Which slab of a stage a step is run on.
  struct Slab {
    std::byte* memory = nullptr;
    int64_t first_unit = 0;
    bool is_larger = false;
    int64_t task = 0;
    int team = -1;
    bool accumulate = false;
  };

  std::byte* address(const Frame& frame, Location location, const Slab& slab) const;
  void run_step(const Frame& frame, const PlannedStage& stage, size_t index,
                const Slab& slab) const;
  void run_slabs(const Frame& frame, const PlannedStage& stage) const;
  void run_wave(const Frame& frame, const PlannedStage& stage) const;
  void add_up(const Frame& frame, const PlannedStage& stage) const;
  void note_in_rehearsal(const PlannedStage& stage) const;

  Plan plan_;
  Isa isa_;
  std::shared_ptr<Profile> profile_;
};

/// The steps of a graph as it was traced.
Lowered simplify_and_lower(const ir::Graph& graph, const Signature& signature,
                           const kernels::Target& target);

/// The instruction set and the threads that are in use.
kernels::Target active_target();

/// The graph as it is lowered.
ir::Graph rewritten(const ir::Graph& graph);

}  // namespace demitasse::cpu

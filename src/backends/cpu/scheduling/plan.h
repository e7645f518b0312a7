// Kernels, in their order, with a place for every buffer. Running a plan allocates nothing.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/scheduling/stages.h"

namespace demitasse::cpu {

/// What the caller promises about a graph's parameters and outputs.
struct Signature {
  struct State {
    size_t output;
    /// The parameter that will be the same memory as the output, or -1.
    int parameter;
  };
  /// Outputs that may be written only when nothing can fail any more.
  std::vector<State> states;
  /// Parameters that seldom change between runs, such as frozen weights. What depends on them
  /// alone is worked out in preparation, and kept in the arena.
  std::vector<int> steady_parameters;
  /// The caller keeps it instead, in further outputs of `Plan::kept`.
  bool keeps_prepared = false;
  /// The states are a loop's, which nobody sees after a failure: any step may write them.
  bool states_are_private = false;
};

struct Location {
  enum class Space : uint8_t { kArena, kSlab, kParameter, kOutput, kConstant };

  Space space = Space::kArena;
  /// An offset in the arena or the team's slab memory; in the other spaces, an index.
  int64_t at = 0;
};

struct Binding {
  Location location;
  int64_t bytes_per_unit = 0;
  /// For an output that is summed over slabs, its position in the stage's sums.
  int sum = -1;
};

struct PlannedStep {
  kernels::KernelPointer kernel;
  /// Among ragged slabs, for those that have one unit more.
  kernels::KernelPointer larger_kernel;
  /// The inputs, then the outputs.
  std::vector<Binding> bindings;
  size_t input_count = 0;
  /// Room for the pointers that the kernel is handed, then for its own use.
  Location scratch;
  int64_t pointer_bytes = 0;
  std::string name;
  std::string layer;
  double flops = 0;
  int64_t bytes = 0;
  /// Any other step runs with the processor set to flush them.
  bool sees_subnormals = false;
};

struct PlannedStage {
  /// The first task writes to the output itself, and the others to copies in the arena.
  struct Sum {
    Location location;
    int64_t bytes;
    DType dtype;
    int64_t copies_offset;
    int64_t copy_stride;
  };

  size_t first_step = 0;
  size_t end_step = 0;
  Slabs slabs;
  bool is_wave = false;
  /// Where in the arena the teams' slab memories are, and the size of each.
  int64_t slabs_offset = 0;
  int64_t slab_bytes = 0;
  std::vector<Sum> sums;
  /// The bytes of the buffers that it uses outside its slabs.
  int64_t traffic = 0;
};

struct Plan {
  /// A state that could not be written in place.
  struct Copy {
    int64_t offset;
    size_t output;
    int64_t bytes;
  };

  /// Something prepared that the caller keeps.
  struct Kept {
    int64_t bytes;
    size_t stage;
    /// That stage's `Kernel::recipe`, if it writes only this and reads only these parameters.
    std::string recipe;
    std::vector<int> parameters;
  };

  std::vector<PlannedStep> steps;
  std::vector<PlannedStage> stages;
  /// How many of the first stages are preparation.
  size_t preparation = 0;
  std::vector<Kept> kept;
  std::vector<Copy> final_copies;
  std::vector<std::shared_ptr<Buffer>> constants;
  int64_t arena_bytes = 0;
  int threads = 1;
  bool may_fail = false;
};

Plan make_plan(const Lowered& lowered, const Signature& signature, const kernels::Target& target);

/// How the stage's steps share the threads. Empty for a step that runs alone.
std::string heading_of(const PlannedStage& stage);
/// One line for each step.
std::string to_string(const Plan& plan);

}  // namespace demitasse::cpu

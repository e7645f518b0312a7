// A graph lowered for the CPU: steps that read and write numbered buffers.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/kernel.h"

namespace demitasse::cpu {

using BufferId = int32_t;

/// How much of a step's work one slab is: `units` of `all` equal units.
struct Share {
  int64_t units = 1;
  int64_t all = 1;

  bool is_whole() const { return units == all; }
  int64_t of(int64_t extent) const { return extent / all * units; }
};

/// What becomes of a buffer when a step's work is divided into slabs.
enum class Role : uint8_t {
  /// An input that every slab reads whole.
  kShared,
  /// A slab touches only its share of the buffer's bytes, and is handed a pointer to that.
  kSplit,
  /// A float32 or float64 output that is the sum of the slabs' results.
  kSummed,
};

/// What a step does with subnormals. See subnormals.h.
enum class Subnormals : uint8_t {
  /// Its results are all computed, so none is subnormal.
  kFlushed,
  /// Its arithmetic flushes them, but it may copy some.
  kCopied,
  /// It compares or copies them, or works in float64.
  kSeen,
};

struct Access {
  BufferId buffer = -1;
  Role role = Role::kShared;
};

struct Step {
  /// The op and its shapes, for profiles.
  std::string name;
  std::string layer;
  std::vector<Access> inputs;
  std::vector<Access> outputs;
  /// Prepares the kernel for a slab. It may be called after the graph is gone.
  std::function<kernels::KernelPointer(const kernels::Target& target, Share share)> build;

  /// The work can be counted in any number of units that divides this, such as the batch size.
  int64_t divisible_by = 1;
  /// With more slabs than this, each would be too small to run efficiently.
  int64_t max_slabs = INT64_MAX;
  double flops = 0;
  Subnormals subnormals = Subnormals::kFlushed;
  /// Whether the kernel checks its data and may throw. Such steps run before any variable changes.
  bool may_fail = false;
  /// A check that stays where it was traced, so that the steps before it keep their order.
  bool stays_in_order = false;
  /// Its cost is unknown, and it may need the calling thread.
  bool is_opaque = false;
  /// Pairs of an output and an input, by position, that may be the same memory.
  std::vector<std::pair<size_t, size_t>> in_place;
  /// It changes only a part of its first input, and must copy the rest unless it works in place.
  bool patches = false;
};

}  // namespace demitasse::cpu

// Collecting steps, and merging loops that walk the same memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cpu/lowering/bits_verifier.h"
#include "backends/cpu/lowering/formula.h"
#include "backends/cpu/lowering/lowered.h"

namespace demitasse::cpu {

class StepList {
 public:
  BufferId add_buffer(BufferInfo info);
  const BufferInfo& buffer(BufferId id) const { return buffers_[id]; }
  /// The size of all the buffers so far: a clock that tells what may still be in cache.
  int64_t bytes_so_far() const { return bytes_so_far_; }

  void add(Step step);
  void add(LoopSpec loop, const std::string& layer);
  /// No later store joins an earlier loop.
  void fence() { last_kernel_ = static_cast<int>(items_.size()); }

  /// Drops the steps and stores that no output needs, and verifies the loops that are left.
  Lowered finish(std::vector<BufferId> outputs, const BitsVerifier& verifier) &&;

 private:
  struct Item {
    /// Set for a loop, of whose step only the layer is known yet. Without sinks, it has moved.
    std::optional<LoopSpec> loop;
    Step step;
  };
  /// Positions of items, or -1.
  struct Use {
    int writer = -1;
    int last_reader = -1;
  };

  void note_uses(int position);
  bool merge_into(int position, int earliest, const LoopSpec& loop);
  void drop_unneeded(const std::vector<BufferId>& outputs);

  std::vector<BufferInfo> buffers_;
  std::vector<Use> uses_;
  std::vector<Item> items_;
  int last_kernel_ = -1;
  int64_t bytes_so_far_ = 0;
};

/// Whether each index of the first axis has its own share of the buffer, and they fill it.
bool splits(const LoopOperand& operand, const Shape& shape, const BufferInfo& buffer);
/// The step that runs a loop.
Step step_of(LoopSpec loop, const std::vector<BufferInfo>& buffers);

}  // namespace demitasse::cpu

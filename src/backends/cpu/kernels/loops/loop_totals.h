// The partial results of a loop's reduction: one run of wide totals for each task.
//
// They are combined in the order of the tasks, so a result does not depend on which thread ran
// what.
#pragma once

#include <vector>

#include "backends/cpu/kernels/loops/loop_tiling.h"

namespace demitasse::kernels {

class Totals {
 public:
  /// `lane` is that of the term that is folded.
  Totals(const LoopSink& sink, Lane lane, const Shape& shape, const Tiling& tiling, int64_t tasks);

  size_t bytes() const;
  /// How many more totals there are than results.
  int64_t surplus() const { return starts_.back() - count_; }

  void clear(std::byte* memory, int64_t task) const;
  /// Where a tile's values go. The values themselves are left for the caller to fill in.
  FoldOperands operands(std::byte* memory, int64_t task, const Tile& tile) const;
  /// Writes one of `tasks` pieces of the result.
  void finish(const std::byte* memory, const Arguments& arguments, int64_t task,
              int64_t tasks) const;

 private:
  template <typename Total>
  void finish_range(const Total* totals, Range range, void* result, bool accumulate) const;

  LoopSink sink_;
  Lane lane_;
  int64_t count_ = 1;
  /// The bits of a total that nothing has been folded into.
  uint64_t identity_;
  /// For each task, the results that it may touch and where its totals start; then their end.
  std::vector<Range> reaches_;
  std::vector<int64_t> starts_;
};

}  // namespace demitasse::kernels

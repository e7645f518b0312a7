// What interpreted and compiled loops share: tiles dealt out to tasks, and the reductions' totals.
#pragma once

#include <vector>

#include "backends/cpu/kernels/loops/loop_totals.h"

namespace demitasse::kernels {

class TiledLoop : public Kernel {
 public:
  /// How many tasks the loop is worth, if it has that many tiles.
  static int64_t wanted_tasks(const LoopSpec& spec, const Target& target);

  void run(const Arguments& arguments) const final;
  size_t scratch_bytes() const final { return totals_bytes_ + threads_ * thread_bytes(); }
  int64_t task_count() const final { return tasks_; }

 protected:
  /// `spec` is as `tiling` rearranged it.
  TiledLoop(const LoopSpec& spec, Tiling tiling, const Target& target);

  const Tiling& tiling() const { return tiling_; }
  /// Where a tile goes in a reduction. These are numbered in the order of the sinks that fold.
  FoldOperands fold_operands(size_t reduction, const Arguments& arguments, int64_t task,
                             const Tile& tile) const {
    const auto& [totals, offset] = reductions_[reduction];
    return totals.operands(arguments.scratch + offset, task, tile);
  }

  /// A multiple of 64.
  virtual int64_t thread_bytes() const = 0;
  virtual void run_tiles(const Arguments& arguments, int64_t task, Range tiles,
                         std::byte* memory) const = 0;

 private:
  struct Reduction {
    Totals totals;
    int64_t offset;
  };

  /// Gives the most surplus totals of any reduction.
  int64_t plan_reductions(const LoopSpec& spec);

  Tiling tiling_;
  std::vector<Reduction> reductions_;
  int64_t tasks_;
  int threads_ = 1;
  int64_t totals_bytes_ = 0;
};

}  // namespace demitasse::kernels

// Arithmetic takes float32 subnormals as zero, since many CPUs are a hundred times slower on them.
// Comparisons, copies and float64 do not.
//
// The processor has one switch for all of these. But only what comes from outside a program can be
// subnormal, so nearly every step of a model may run with that switch on.
#pragma once

#include <vector>

#include "backends/cpu/lowering/formula.h"
#include "backends/cpu/lowering/lowered.h"

namespace demitasse::cpu {

/// Follows which buffers may hold float32 subnormals. It must be shown the steps in their order.
class SubnormalTracker {
 public:
  explicit SubnormalTracker(const std::vector<BufferInfo>& buffers);

  /// How a kernel's step must run.
  Subnormals follow(const Step& step);
  /// How a loop must run. If it has to see subnormals, it gets terms that flush its arithmetic, so
  /// that a formula has the same bits in every loop.
  Subnormals follow(LoopSpec& loop);

 private:
  std::vector<bool> terms_that_may_be_subnormal(const LoopSpec& loop) const;

  const std::vector<BufferInfo>& buffers_;
  std::vector<bool> may_hold_;
};

}  // namespace demitasse::cpu

// Splitting a kernel into tasks, and adding up what tasks have summed apart.
#pragma once

#include <algorithm>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/threading/threads.h"
#include "base/shape.h"
#include "demitasse/dtype.h"

namespace demitasse::kernels {

/// How many tasks to aim at for about this many vector instructions: a few for each thread, so that
/// a slow core can be helped, but none so short that handing it out would show.
inline int64_t wanted_tasks(const Target& target, double instructions) {
  if (target.threads == 1) return 1;
  return static_cast<int64_t>(std::clamp(instructions / 16384, 1.0, 4.0 * target.threads));
}

/// Arrays that tasks have summed apart, `stride` bytes from one another.
struct SumTerms {
  const std::byte* first;
  int64_t stride;
  int64_t count;
};

/// Adds some `elements` of the terms, which have the compute type of `dtype`, in their order.
void add_terms(Isa isa, const SumTerms& terms, Range elements, std::byte* total, DType dtype,
               bool accumulate);

/// A result that is the sum of `terms` arrays of its compute type, kept at the start of scratch.
/// They are added in a fixed order. A single term that needs no rounding is written in place.
class PartialSums {
 public:
  PartialSums(const Target& target, DType result, int64_t count, int64_t terms,
              bool terms_can_accumulate = true);

  /// A multiple of 64.
  int64_t scratch_bytes() const { return in_place_ ? 0 : terms_ * term_bytes_; }
  std::byte* term(const Arguments& arguments, int64_t index) const {
    return in_place_ ? arguments.output(0) : arguments.scratch + index * term_bytes_;
  }
  /// Whether a term is to be added to what it holds at the start.
  bool accumulates(const Arguments& arguments) const { return in_place_ && arguments.accumulate; }
  void finish(const Arguments& arguments) const;

 private:
  Target target_;
  DType result_;
  int64_t count_;
  int64_t terms_;
  int64_t term_bytes_;
  bool in_place_;
};

}  // namespace demitasse::kernels

// The traversal that all scatters share.
#pragma once

#include <cstring>

#include "backends/cpu/kernels/ranged_kernel.h"

namespace demitasse::kernels {

/// Following an index costs about as much as copying this many bytes.
inline constexpr int64_t kCostOfIndex = 16;

/// A task owns rows of the output and meets their updates in order, so the result does not depend
/// on the threads. Inputs: x, int64 indices and updates.
class ScatterRows : public RangedKernel {
 protected:
  /// `destination.inner` counts bytes.
  ScatterRows(const Target& target, const AroundAxis& destination, int64_t count)
      : RangedKernel("scatter", target, destination.outer * destination.extent,
                     destination.outer * (destination.extent + count) * destination.inner),
        destination_(destination),
        count_(count) {}

  /// Copies `rows` of x, then calls `combine(row, update, bytes)` for each update of one of them.
  template <typename Combine>
  void for_each_update(const Arguments& arguments, Range rows, Combine combine) const {
    const auto [outer, extent, bytes] = destination_;
    const auto* indices = arguments.input<int64_t>(1);
    std::byte* output = arguments.output(0);
    if (output != arguments.input(0)) {
      std::memcpy(output + rows.begin * bytes, arguments.input(0) + rows.begin * bytes,
                  (rows.end - rows.begin) * bytes);
    }
    for (int64_t block = rows.begin / extent; block * extent < rows.end; ++block) {
      const int64_t first = std::max<int64_t>(rows.begin - block * extent, 0);
      const int64_t end = std::min(rows.end - block * extent, extent);
      const std::byte* update = arguments.input(2) + block * count_ * bytes;
      for (int64_t turn = 0; turn < count_; ++turn, update += bytes) {
        const int64_t index = indices[turn];
        if (index >= first && index < end) {
          combine(output + (block * extent + index) * bytes, update, bytes);
        }
      }
    }
  }

 private:
  bool is_brief(const Arguments& arguments) const final {
    return arguments.output(0) == arguments.input(0) &&
           destination_.outer * count_ * (destination_.inner + kCostOfIndex) < 2 * kMinCost;
  }

  AroundAxis destination_;
  int64_t count_;
};

}  // namespace demitasse::kernels

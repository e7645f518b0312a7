#include "backends/cpu/kernels/loops/loop_totals.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/kernels/loops/scalar_math.h"
#include "base/element.h"

namespace demitasse::kernels {
namespace {

constexpr int64_t kMergedAtOnce = 512;
/// Tasks do not write to one cache line.
constexpr int64_t kResultsPerLine = 16;

uint64_t identity_of(Fold fold, DType dtype) {
  const bool is_bound = fold == Fold::kMax || fold == Fold::kMin;
  const int neutral = fold == Fold::kProduct ? 1 : 0;
  return visit_dtype(dtype, [&]<typename T>(T) -> uint64_t {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      if (!is_bound) return neutral;
      return static_cast<uint64_t>(fold == Fold::kMax ? Limits::min() : Limits::max());
    } else {
      const double infinity = std::numeric_limits<double>::infinity();
      const double bound = fold == Fold::kMax ? -infinity : infinity;
      return std::bit_cast<uint64_t>(is_bound ? bound : neutral);
    }
  });
}

template <typename T>
void combine(Fold fold, T* __restrict totals, const T* __restrict more, int64_t count) {
  using scalar::wrapping;
  const auto each = [&](auto merge) {
    // Runs of a fixed length are vectorised.
    constexpr int64_t kRun = 8;
    int64_t i = 0;
    for (; i + kRun <= count; i += kRun) {
      for (int64_t j = 0; j < kRun; ++j)
        totals[i + j] = static_cast<T>(merge(totals[i + j], more[i + j]));
    }
    for (; i < count; ++i) totals[i] = static_cast<T>(merge(totals[i], more[i]));
  };
  if (fold == Fold::kMax) return each(scalar::maximum<T>);
  if (fold == Fold::kMin) return each(scalar::minimum<T>);
  if (fold == Fold::kProduct) return each([](T a, T b) { return wrapping(a) * wrapping(b); });
  each([](T a, T b) { return wrapping(a) + wrapping(b); });
}

}  // namespace

Totals::Totals(const LoopSink& sink, Lane lane, const Shape& shape, const Tiling& tiling,
               int64_t tasks)
    : sink_(sink), lane_(lane), identity_(identity_of(*sink.fold, sink.target.dtype)), starts_{0} {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (sink.target.strides[axis] != 0) count_ *= shape[axis];
  }
  for (int64_t task = 0; task < tasks; ++task) {
    const Range reach = tiling.reach(piece_of(tiling.count(), tasks, task), sink.target.strides);
    reaches_.push_back(reach);
    starts_.push_back(starts_.back() + round_up(reach.end - reach.begin, 8) + kBlock);
  }
}

size_t Totals::bytes() const { return starts_.back() * sizeof(uint64_t); }

void Totals::clear(std::byte* memory, int64_t task) const {
  for (int64_t i = starts_[task]; i < starts_[task + 1]; ++i) {
    std::memcpy(memory + i * sizeof(identity_), &identity_, sizeof(identity_));
  }
}

FoldOperands Totals::operands(std::byte* memory, int64_t task, const Tile& tile) const {
  const Strides& strides = sink_.target.strides;
  const int64_t index = starts_[task] + offset_of(tile, sink_.target) - reaches_[task].begin;
  return {nullptr,
          nullptr,
          tile.rows,
          tile.columns,
          memory + index * sizeof(identity_),
          strides[strides.size() - 2],
          strides.back()};
}

template <typename Total>
void Totals::finish_range(const Total* totals, Range range, void* result, bool accumulate) const {
  const int64_t count = range.end - range.begin;
  std::array<Total, kMergedAtOnce> merged;  // NOLINT(*-member-init): only `count` are used.
  const Total* values = totals + range.begin;
  if (reaches_.size() != 1) {
    values = merged.data();
    std::fill_n(merged.begin(), count, std::bit_cast<Total>(identity_));
    for (size_t task = 0; task < reaches_.size(); ++task) {
      const int64_t begin = std::max(range.begin, reaches_[task].begin);
      const int64_t end = std::min(range.end, reaches_[task].end);
      if (begin >= end) continue;
      combine(*sink_.fold, merged.data() + (begin - range.begin),
              totals + starts_[task] + (begin - reaches_[task].begin), end - begin);
    }
  }
  visit_dtype(sink_.target.dtype, [&]<typename T>(T) {
    T* to = static_cast<T*>(result) + range.begin;
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_floating_point_v<T> && std::is_floating_point_v<Total>) {
        to[i] = static_cast<T>(accumulate ? to[i] + values[i] : values[i]);
      } else {
        to[i] = convert<T>(values[i]);
      }
    }
  });
}

void Totals::finish(const std::byte* memory, const Arguments& arguments, int64_t task,
                    int64_t tasks) const {
  void* result = arguments.outputs[sink_.target.slot];
  const bool accumulate = arguments.accumulate && sink_.summed_over_slabs;
  const Range lines = piece_of(ceil_div(count_, kResultsPerLine), tasks, task);
  const int64_t end = std::min(lines.end * kResultsPerLine, count_);
  for (int64_t first = lines.begin * kResultsPerLine; first < end; first += kMergedAtOnce) {
    const Range range{first, std::min(first + kMergedAtOnce, end)};
    if (lane_ == Lane::kFloat || lane_ == Lane::kDouble) {
      finish_range(reinterpret_cast<const double*>(memory), range, result, accumulate);
    } else if (lane_ == Lane::kUnsignedLong) {
      finish_range(reinterpret_cast<const uint64_t*>(memory), range, result, accumulate);
    } else {
      finish_range(reinterpret_cast<const int64_t*>(memory), range, result, accumulate);
    }
  }
}

}  // namespace demitasse::kernels

#include "backends/cpu/kernels/indexing.h"

#include <cmath>

#include "backends/cpu/kernels/movement.h"
#include "backends/cpu/kernels/scatter_rows.h"
#include "base/message.h"

namespace demitasse::kernels {
namespace {

template <typename T>
class Scatter final : public ScatterRows {
 public:
  Scatter(const Target& target, const AroundAxis& destination, int64_t count, Combine combine)
      : ScatterRows(target, destination, count), combine_(combine) {}

 private:
  void run_items(const Arguments& arguments, Range rows) const override {
    using Wide = Wrapping<T>;
    switch (combine_) {
      case Combine::kAdd:
        return apply(arguments, rows, [](Wide a, Wide b) { return a + b; });
      case Combine::kMultiply:
        return apply(arguments, rows, [](Wide a, Wide b) { return a * b; });
      case Combine::kMax:
        return apply(arguments, rows, [](T a, T b) { return b > a || std::isnan(b) ? b : a; });
      default:
        return apply(arguments, rows, [](T a, T b) { return b < a || std::isnan(b) ? b : a; });
    }
  }

  template <typename Function>
  void apply(const Arguments& arguments, Range rows, Function function) const {
    for_each_update(arguments, rows, [&](std::byte* row, const std::byte* update, int64_t bytes) {
      T* __restrict to = reinterpret_cast<T*>(row);
      const T* __restrict from = reinterpret_cast<const T*>(update);
      const int64_t count = bytes / static_cast<int64_t>(sizeof(T));
      int64_t i = 0;
      // At -O2 only loops of a known length are vectorised.
      for (constexpr int64_t kBlock = 8; i + kBlock <= count; i += kBlock) {
        for (int64_t j = 0; j < kBlock; ++j) to[i + j] = function(to[i + j], from[i + j]);
      }
      for (; i < count; ++i) to[i] = function(to[i], from[i]);
    });
  }

  Combine combine_;
};

template <typename T>
class CheckIndices final : public RangedKernel {
 public:
  CheckIndices(const Target& target, int64_t count, int64_t extent, IndexKind kind)
      : RangedKernel("check_indices", target, count, count * kCostOfIndex),
        extent_(extent),
        kind_(kind) {}

 private:
  void run_items(const Arguments& arguments, Range items) const override {
    const T* numbers = arguments.input<T>(0);
    auto* indices = arguments.output<int64_t>(0);
    const auto least = static_cast<T>(kind_ == IndexKind::kSigned ? -extent_ : 0),
               end = static_cast<T>(extent_);
    for (int64_t i = items.begin; i < items.end; ++i) {
      const T number = numbers[i];
      if (!(number >= least && number < end)) reject(number);
      const auto index = static_cast<int64_t>(number);
      if (static_cast<T>(index) != number) reject(number);
      indices[i] = index < 0 ? index + extent_ : index;
    }
  }

  [[noreturn, gnu::cold]] void reject(T number) const {
    if (kind_ == IndexKind::kNonNegative) {
      throw IndexError(concat("the value ", number, " is not in [0, ", extent_, ")."));
    }
    const bool is_label = kind_ == IndexKind::kLabel;
    const std::string subject = concat(is_label ? "the label " : "the index ", number);
    if (std::is_floating_point_v<T> && std::trunc(number) != number) {
      throw ValueError(subject + " is not a whole number.");
    }
    throw IndexError(
        is_label ? concat(subject, " is out of range for ", extent_,
                          " classes, which are numbered from 0 to ", extent_ - 1, ".")
                 : concat(subject, " is out of range for an axis of extent ", extent_, "."));
  }

  int64_t extent_;
  IndexKind kind_;
};

}  // namespace

KernelPointer make_scatter(const Target& target, DType dtype, const AroundAxis& destination,
                           int64_t count, Combine combine) {
  AroundAxis in_bytes = destination;
  in_bytes.inner *= static_cast<int64_t>(size_of(dtype));
  if (combine == Combine::kReplace) return make_overwrite(target, in_bytes, count);
  return make_for_kernel_type<Scatter>(dtype, target, in_bytes, count, combine);
}

KernelPointer make_check_indices(const Target& target, DType dtype, int64_t count, int64_t extent,
                                 IndexKind kind) {
  if (is_float(dtype)) return std::make_unique<CheckIndices<double>>(target, count, extent, kind);
  return std::make_unique<CheckIndices<int64_t>>(target, count, extent, kind);
}

}  // namespace demitasse::kernels

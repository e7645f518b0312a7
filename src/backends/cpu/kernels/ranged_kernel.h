// The base of kernels whose work is a list of independent items.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/threading/threads.h"
#include "demitasse/dtype.h"

namespace demitasse::kernels {

/// A dense tensor seen around one axis.
struct AroundAxis {
  int64_t outer;
  int64_t extent;
  int64_t inner;
};

class RangedKernel : public Kernel {
 public:
  void run(const Arguments& arguments) const final {
    if (is_brief(arguments)) return run_items(arguments, {0, items_});
    parallel_for(tasks_, threads_, [&](int64_t task, int thread) {
      Arguments own = arguments;
      own.scratch += thread * thread_scratch_;
      run_items(own, piece_of(items_, tasks_, task));
    });
  }
  size_t scratch_bytes() const final { return threads_ * thread_scratch_; }
  std::string implementation() const final { return std::string(name_); }
  int64_t task_count() const final { return tasks_; }

 protected:
  /// `cost` is that of the whole, in bytes copied.
  RangedKernel(std::string_view name, const Target& target, int64_t items, int64_t cost,
               size_t thread_scratch = 0)
      : name_(name),
        items_(items),
        tasks_(std::max<int64_t>(1, std::min({items, cost / kMinCost, max_tasks(target)}))),
        threads_(static_cast<int>(std::min<int64_t>(target.threads, tasks_))),
        thread_scratch_((thread_scratch + 63) / 64 * 64) {}

  /// The scratch memory in `arguments` is this thread's own.
  virtual void run_items(const Arguments& arguments, Range items) const = 0;
  /// Whether this run costs less than `kMinCost` after all.
  virtual bool is_brief(const Arguments& /*arguments*/) const { return false; }

  /// Less than this is done sooner than another thread wakes.
  static constexpr int64_t kMinCost = 1 << 16;

 private:
  static int64_t max_tasks(const Target& target) {
    return target.threads == 1 ? 1 : 2 * target.threads;
  }

  std::string_view name_;
  int64_t items_;
  int64_t tasks_;
  int threads_;
  size_t thread_scratch_;
};

/// Makes `Typed<T>` for one of the kernel types: float32, float64, int64 and uint64.
template <template <typename> class Typed, typename... Parameters>
KernelPointer make_for_kernel_type(DType dtype, const Parameters&... parameters) {
  if (dtype == DType::kFloat32) return std::make_unique<Typed<float>>(parameters...);
  if (dtype == DType::kFloat64) return std::make_unique<Typed<double>>(parameters...);
  if (dtype == DType::kInt64) return std::make_unique<Typed<int64_t>>(parameters...);
  return std::make_unique<Typed<uint64_t>>(parameters...);
}

/// The type whose sums and products have the bits of T's, but wrap instead of overflowing.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

}  // namespace demitasse::kernels

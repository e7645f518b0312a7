// Running a kernel on random arrays, and comparing its result with float64.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "demitasse/dtype.h"
#include "platform/buffer.h"

namespace demitasse::kernels::test {

using Values = std::vector<double>;

/// Elements followed by slack that is filled with NaN, which no result may pick up.
class Array {
 public:
  /// All NaN.
  Array(DType dtype, int64_t count);
  Array(DType dtype, const Values& values);

  DType dtype() const { return dtype_; }
  std::byte* at(int64_t index) const { return buffer_->data() + index * size_of(dtype_); }
  Values values() const;
  bool slack_is_intact() const;

 private:
  DType dtype_;
  int64_t count_;
  std::unique_ptr<Buffer> buffer_;
};

/// Uniform in (-1, 1).
Values random_values(int64_t count, uint32_t seed);
Values rounded(const Values& values, DType dtype);

/// Gives the kernel scratch that is full of NaN, and checks that it stays inside it.
void run(const Kernel& kernel, const std::vector<const void*>& inputs, void* output,
         bool accumulate = false);

/// Each element may be off by one rounding to the array's type, and by `noise` times the root mean
/// square of `expected` for the float32 arithmetic; float64 gets far less.
void expect_close(const Array& actual, const Values& expected, double noise = 4e-6);

/// Every supported instruction set, with one thread and with three.
std::vector<Target> all_targets();
std::string describe(const Target& target, DType dtype);

inline constexpr DType kFloatTypes[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                        DType::kFloat64};

}  // namespace demitasse::kernels::test

#include "backends/cpu/kernels/conv/pooling.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "arrays.h"
#include "base/message.h"
#include "windows.h"

namespace demitasse::kernels::test {
namespace {

/// The five passes, in the order of `PoolPass`.
std::array<Values, 5> reference(const Pooling& pooling, const Values& x, const Values& t,
                                const Values& dy) {
  std::array<Values, 5> results = {Values(dy.size(), -INFINITY), Values(dy.size()),
                                   Values(dy.size()), Values(x.size()), Values(x.size())};
  auto& [maxima, selected, averages, max_grad, average_grad] = results;
  for (int64_t output = 0; output < pooling.images * pooling.window.output_pixels(); ++output) {
    std::vector<int64_t> inputs;
    for (int64_t tap = 0; tap < pooling.window.taps(); ++tap) {
      const int64_t input = pixel_read(pooling.window, output, tap);
      if (input >= 0) inputs.push_back(input * pooling.channels);
    }
    for (int64_t c = 0; !inputs.empty() && c < pooling.channels; ++c) {
      const int64_t at = output * pooling.channels + c;
      int64_t best = inputs.front() + c;
      for (const int64_t input : inputs) {
        if (!std::isnan(x[best]) && (x[input + c] > x[best] || std::isnan(x[input + c])))
          best = input + c;
        averages[at] += x[input + c] / inputs.size();
        average_grad[input + c] += dy[at] / inputs.size();
      }
      maxima[at] = x[best];
      selected[at] = t[best];
      max_grad[best] += dy[at];
    }
  }
  return results;
}

void check(Pooling pooling) {
  const DType dtype = pooling.dtype;
  const int64_t inputs = pooling.images * pooling.window.input_pixels() * pooling.channels;
  // Few distinct values, so that windows hold ties.
  Values coarse = random_values(inputs, 1);
  for (double& value : coarse) value = std::round(value * 3);
  coarse[inputs / 2] = NAN;
  coarse[0] = -INFINITY;
  const Array x(dtype, coarse);
  const Array t(dtype, random_values(inputs, 2));
  const Array dy(
      dtype, random_values(pooling.images * pooling.window.output_pixels() * pooling.channels, 3));
  const auto expected = reference(pooling, coarse, t.values(), dy.values());
  const std::vector<const void*> operands[] = {
      {x.at(0)}, {x.at(0), t.at(0)}, {x.at(0)}, {x.at(0), dy.at(0)}, {dy.at(0)}};
  for (const Target& target : all_targets()) {
    for (size_t pass = 0; pass < expected.size(); ++pass) {
      SCOPED_TRACE(concat("pass ", pass, ", ", describe(target, dtype)));
      pooling.pass = static_cast<PoolPass>(pass);
      const Array result(dtype, std::ssize(expected[pass]));
      run(*make_pooling(target, pooling), operands[pass], result.at(0));
      expect_close(result, expected[pass]);
    }
  }
}

TEST(PoolingKernel, RandomGeometry) {
  std::mt19937 bits(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(bits() % end); };
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    std::vector<AxisSpec> axes(1 + below(3));
    for (AxisSpec& axis : axes) {
      axis = {1 + below(15 / std::ssize(axes)), 1 + below(3), 1 + below(3), below(3), below(3)};
      axis.after = std::max(axis.after, axis.size - axis.input - axis.before);
    }
    check({.dtype = kFloatTypes[trial % 4],
           .images = 2,
           .channels = 1 + below(40),
           .window = window_from(axes)});
  }
}

TEST(PoolingKernel, CommonWindowsAcrossTasks) {
  for (const AxisSpec axis : {AxisSpec{14, 2, 2}, AxisSpec{15, 2, 2}, AxisSpec{14, 3, 2, 1, 1}}) {
    for (const DType dtype : kFloatTypes) {
      check({.dtype = dtype, .images = 3, .channels = 72, .window = window_from({axis, axis})});
    }
  }
}

}  // namespace
}  // namespace demitasse::kernels::test

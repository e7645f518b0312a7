// Rows for loops. The cases are those in which a scan's gradient takes different routes.
#include <cmath>

#include "ops/rows.h"

namespace demitasse::op_tests {
namespace {

using X = const Tensors&;
using A = const Arrays&;

/// Eager loops are unrolled, and round after each step. This is neither.
Tensors compiled_in_float64(const Function& function, X x) {
  Tensors wide;
  for (const Tensor& operand : x) wide.push_back(cast(operand, DType::kFloat64));
  std::vector<TensorType> types;
  for (const Tensor& operand : wide) types.push_back(operand.type());
  Tensors results = Program(function, types)(wide);
  for (Tensor& result : results) result = cast(result, x[0].dtype());
  return results;
}

/// h = tanh(x + h w + bias) * gain, over x[steps, rows, width].
template <bool kReverse>
Tensors recurrence(X operands) {
  return compiled_in_float64(
      [](X x) {
        const auto step = [&](X carry, X slices) {
          const Tensor h = tanh(slices[0] + matmul(carry[0], x[2]) + x[3]) * x[4];
          return Scanned{{h}, {h}};
        };
        const Scanned result = scan(step, {x[1]}, {x[0]}, x[0].dim(0), kReverse);
        return Tensors{result.carry[0], result.outputs[0]};
      },
      operands);
}

template <bool kReverse>
Arrays recurrence_reference(A x) {
  Array h = x[1], all = x[0];
  const int64_t steps = all.shape[0];
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t at = kReverse ? steps - 1 - step : step;
    h = Array::generate(h.shape, [&](const Index& i) {
      double total = x[0][{at, i[0], i[1]}] + x[3][{i[1]}];
      for (int64_t k = 0; k < h.shape[1]; ++k) total += h[{i[0], k}] * x[2][{k, i[1]}];
      return all[{at, i[0], i[1]}] = std::tanh(total) * x[4][i];
    });
  }
  return {h, all};
}

Tensors squared_twice(X operands) {
  return compiled_in_float64(
      [](X x) {
        const Tensors last =
            while_loop([](X state) { return state[0] < 2; },
                       [&](X state) { return Tensors{state[0] + 1, square(state[1]) + x[1]}; },
                       {zeros({}, DType::kInt32), x[0]}, 5);
        return Tensors{last[1]};
      },
      operands);
}

}  // namespace

void add_loop_rows(Rows& rows) {
  const std::vector<Input> inputs = {floats({4, 2, 3}), floats({2, 3}, -1, 1),
                                     floats({3, 3}, -1, 1), floats({3}), floats({2, 3}, 0.5, 1.5)};
  rows.add_multiple("scan", inputs, recurrence<false>, recurrence_reference<false>);
  rows.add_multiple("scan/reverse", inputs, recurrence<true>, recurrence_reference<true>);
  rows.add_multiple("while/bounded", {floats({5}, -1, 1), floats({5}, 0, 1)}, squared_twice,
                    [](A x) {
                      return Arrays{Array::generate({5}, [&](const Index& i) {
                        return std::pow(x[0][i] * x[0][i] + x[1][i], 2) + x[1][i];
                      })};
                    });
}

}  // namespace demitasse::op_tests

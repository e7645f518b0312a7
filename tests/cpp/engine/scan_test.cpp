#include <gtest/gtest.h>

#include "demitasse/demitasse.h"
#include "engine/throws.h"

namespace demitasse::engine_tests {
namespace {

size_t occurrences(const std::string& text, const std::string& word) {
  size_t count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

Tensors recurrent_loss(const Tensors& x) {
  const auto step = [&](const Tensors& carry, const Tensors& slices) {
    return Scanned{{tanh(slices[0] + matmul(carry[0], x[1]))}};
  };
  return {sum(scan(step, {zeros({4, 32})}, {x[0]}, 100).carry[0])};
}

const std::vector<TensorType> kScanTypes = {{DType::kFloat32, {100, 4, 32}},
                                            {DType::kFloat32, {32, 32}}};

TEST(Scan, KeepsProductsAndSumsWeightGradientsAfterTheLoop) {
  const std::string text = Program(grad(recurrent_loss), kScanTypes).stablehlo();
  // One in each loop, and one over all 400 rows.
  EXPECT_EQ(occurrences(text, "stablehlo.dot_general"), 3);
  EXPECT_EQ(occurrences(text, "(tensor<32x400xf32>, tensor<400x32xf32>)"), 1);
}

TEST(Scan, StacksNothingThatIsNotUsed) {
  EXPECT_EQ(occurrences(Program(recurrent_loss, kScanTypes).stablehlo(), "dynamic_update_slice"),
            0);
}

TEST(Scan, CarriesTheVariablesThatItsBodyAssigns) {
  const Variable total(zeros({}));
  const Function running_totals = [&](const Tensors& x) {
    const auto step = [&](const Tensors& /*carry*/, const Tensors& slices) {
      total.assign(total.read() + slices[0]);
      return Scanned{{}, {total.read()}};
    };
    return scan(step, {}, x, 3, true).outputs;
  };
  const Tensor x = Tensor::from_values({1, 2, 4}, {3});
  EXPECT_EQ(jit(running_totals)({x})[0].to_vector(), (std::vector<double>{7, 6, 4}));
  EXPECT_EQ(running_totals({x})[0].to_vector(), (std::vector<double>{14, 13, 11}));
}

TEST(Scan, ACheckThatFailsInsideChangesNoVariable) {
  const Variable total(zeros({}));
  const Function look_up = jit([&](const Tensors& x) {
    const auto step = [&](const Tensors& /*carry*/, const Tensors& slices) {
      total.assign(total.read() + take(x[0], slices[0]));
      return Scanned{};
    };
    return scan(step, {}, {x[1]}, 3).outputs;
  });
  const Tensor rows = Tensor::from_values({0, 5, 1}, {3}, DType::kInt32);
  EXPECT_TRUE(throws<IndexError>("the index 5", [&] { look_up({ones({2}), rows}); }));
  EXPECT_EQ(total.read().item(), 0);
}

TEST(Scan, RefusesSequencesOfAnotherLength) {
  const auto step = [](const Tensors& carry, const Tensors& /*slices*/) { return Scanned{carry}; };
  EXPECT_TRUE(
      throws<ValueError>("does not have 4 slices", [&] { scan(step, {}, {ones({3})}, 4); }));
}

}  // namespace
}  // namespace demitasse::engine_tests

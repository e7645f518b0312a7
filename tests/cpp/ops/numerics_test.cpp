// The numerics contract, promotion, and the values at the edges of each op's domain.
#include <cmath>
#include <numbers>

#include "ops/expect.h"

namespace demitasse::op_tests {
namespace {

using X = const Tensors&;

constexpr double kInf = HUGE_VAL;
const double kNaN = std::nan("");

Tensor matrix(const Numbers& values, int64_t columns, DType dtype = kF32) {
  return reshape(vec(values, dtype), {-1, columns});
}

TEST(Promotion, TensorsMeetOnTheLattice) {
  const auto sum_type = [](DType a, DType b) { return (vec({1}, a) + vec({1}, b)).dtype(); };
  EXPECT_EQ(sum_type(kF16, kF32), kF32);
  EXPECT_EQ(sum_type(kF16, kBF16), kF32);
  EXPECT_EQ(sum_type(kBF16, kF64), kF64);
  EXPECT_EQ(sum_type(kI64, kF16), kF16);
  EXPECT_EQ(sum_type(kU8, DType::kInt8), DType::kInt16);
  EXPECT_EQ(sum_type(DType::kBool, kU8), kU8);
  EXPECT_EQ(matmul(vec({1}, kF16), vec({1}, kF32)).dtype(), kF32);
  EXPECT_EQ(concatenate({vec({1}, kBF16), vec({1}, kI32)}).dtype(), kBF16);
  EXPECT_EQ(conv(ones({1, 2, 1}, kF16), ones({2, 1, 1}, kBF16)).dtype(), kF32);
}

TEST(Promotion, PlainNumbersYield) {
  EXPECT_EQ((vec({1}, kF16) * 2.5).dtype(), kF16);
  EXPECT_EQ((vec({1}, kU8) + 1).dtype(), kU8);
  EXPECT_EQ((vec({1}, kU8) * 0.5).dtype(), kF32);
  EXPECT_EQ((vec({1}, DType::kBool) + 1).dtype(), kI32);
  EXPECT_EQ(where(vec({1}), 1, 0.5).dtype(), kF32);
  expect_close(vec({1}, kF64) * 0.1, {0.1});
}

TEST(Promotion, IntegersBecomeFloatsOrWiderTotals) {
  EXPECT_EQ(sqrt(vec({4}, kU8)).dtype(), kF32);
  EXPECT_EQ(sqrt(vec({4}, kI64)).dtype(), kF64);
  expect_close(vec({7}, kI32) / 2, {3.5});
  expect_close(sum(vec({200, 200}, kU8)), {400});
  expect_close(mean(vec({200, 201}, kU8)), {200.5});
  expect_close(cumsum(vec({1, 1, 0, 1}, DType::kBool), 0), {1, 2, 2, 3});
  expect_close(matmul(vec({100, -100}, DType::kInt8), vec({100, 7}, DType::kInt8), kI32), {9300});
  expect_close(matmul(vec({16777217, 1}, kI32), vec({3, 2}, kI32)), {50331653});
  expect_close(matmul(matrix({1, 0, 0, 0}, 2, DType::kBool), vec({1, 1}, DType::kBool)), {1, 0});
}

TEST(Promotion, NumbersOutsideAnIntegerTypeAreNotWrapped) {
  const Tensor x = vec({0, 44, 255}, kU8);
  expect_close(x == -1, {0, 0, 0});
  expect_close(x < 300, {1, 1, 1});
  expect_close(clip(x, -5, 300), {0, 44, 255});
}

TEST(Promotion, CountsKeepTheirValueBesideSixteenBits) {
  expect_result([](X x) { return x[0] / x[1]; }, {vec({35000}, kF16), vec({70000}, kI32)}, {0.5},
                1);
  expect_result([](X x) { return x[0] - x[1]; }, {vec({257}, kI32), vec({256}, kBF16)}, {1});
}

TEST(Contract, MasksLeaveNoNaN) {
  const Tensor mask = matrix({1, 0, 0, 0}, 2, kF16), scores = matrix({1, 1, 1, 1}, 2, kF16);
  const Numbers want = {1, 0, 0.5, 0.5};
  expect_result([](X x) { return softmax(x[0] + (1 - x[1]) * -1e9); }, {scores, mask}, want);
  expect_result([](X x) { return softmax(where(x[1], x[0], -1e9)); }, {scores, mask}, want);
}

TEST(Contract, BoundsSaturateButValuesOverflow) {
  const Tensor x = vec({kInf, -kInf, 1}, kF16);
  expect_close(clip(x, -1e9, 1e9), {65504, -65504, 1});
  expect_close(minimum(x, kInf), {kInf, -kInf, 1});
  expect_result([](X t) { return t[0] * 1e5; }, {x}, {kInf, -kInf, kInf});
  expect_result([](X t) { return sum(t[0]); }, {vec({6e4, 6e4}, kF16)}, {kInf});
  expect_close(var(vec({-1000, 1000}, kF16)), {kInf});
  expect_close(moments(vec({-1000, 1000}, kF16), 0).variance, {65504});
}

TEST(Contract, AMarkerIsFoundInSixteenBits) {
  for (const DType dtype : kHalfTypes) {
    expect_result([](X x) { return cast(x[0], x[1].dtype()) != -999.9; },
                  {vec({-999.9, 3}), vec({0}, dtype)}, {0, 1});
    expect_close(0.1 == vec({0.1, 0.2}, dtype), {1, 0});
  }
}

TEST(Contract, TotalsAccumulateWide) {
  constexpr int64_t kCount = 6000;
  for (const DType dtype : kHalfTypes) {
    const Tensor x = stored({kCount}, 1, dtype), ids = stored({kCount}, 1, kI32);
    expect_result([](X t) { return sum(t[0]); }, {x}, {kCount}, 1);
    expect_result([](X t) { return mean(t[0] * 512); }, {x}, {512});
    expect_result([](X t) { return slice_axis(cumsum(t[0], 0), 0, {-1}); }, {x}, {kCount}, 1);
    expect_result([](X t) { return einsum("i->", t); }, {x}, {kCount}, 1);
    expect_result([](X t) { return segment_sum(t[0], t[1], 2); }, {x, ids}, {0, kCount}, 1);
    expect_result([](X t) { return slice_axis(rfft(t[0]).real, 0, {0, 1}); }, {x}, {kCount}, 1);
    expect_gradient([](X t) { return take(t[0], t[1]); }, {vec({1, 1}, dtype), ids}, {0, kCount},
                    1);
    expect_gradient([](X t) { return repeat(t[0], kCount, 0); }, {vec({1}, dtype)}, {kCount}, 1);
  }
}

TEST(Contract, IntermediatesDoNotOverflow) {
  const Tensor x = vec({3000, -4000}, kF16);
  expect_result([](X t) { return normalize(t[0]); }, {x}, {0.6, -0.8}, 1);
  expect_result([](X t) { return layer_norm(t[0]); }, {x}, {1, -1}, 1);
  expect_result([](X t) { return stddev(t[0]); }, {x}, {3500}, 1);
  expect_result([](X t) { return logsumexp(t[0]); }, {x}, {3000});
  expect_result([](X t) { return softplus(t[0]); }, {x}, {3000, 0});
  expect_result([](X t) { return gelu(t[0], true); }, {x}, {3000, 0});
  expect_gradient([](X t) { return gelu(t[0], true); }, {x}, {1, 0});
  expect_gradient([](X t) { return mish(t[0]); }, {x}, {1, 0});
  expect_gradient([](X t) { return selu(t[0]); }, {x}, {1.0507009873554805, 0}, 1);
  expect_result([](X t) { return rms_norm(t[0]); }, {x},
                {0.6 * std::numbers::sqrt2, -0.8 * std::numbers::sqrt2}, 1);
  expect_result([](X t) { return hypot(t[0], t[1]); }, {vec({3e30}), vec({4e30})}, {5e30}, 4);
}

TEST(Contract, VarianceSurvivesALargeMean) {
  for (const DType dtype : {kF32, kF64}) {
    expect_result([](X t) { return var(t[0]); }, {vec({30000, 30001, 30002, 30003}, dtype)},
                  {1.25});
  }
}

TEST(Contract, AttentionScoresAreNeverHeldInSixteenBits) {
  for (const DType dtype : kHalfTypes) {
    Numbers keys(128, 40);
    keys[64] = 40.25;
    const Tensors arguments = {stored({1, 1, 1, 64}, 40, dtype),
                               Tensor::from_values(keys, {1, 2, 1, 64}, dtype),
                               Tensor::from_values({0, 1}, {1, 2, 1, 1}, dtype)};
    expect_result([](X t) { return dot_product_attention(t[0], t[1], t[2]); }, arguments,
                  {1 / (1 + std::exp(-1.25))}, 2);
    expect_result([](X t) { return dot_product_attention(t[0], t[1], t[2], {.mask = false}); },
                  arguments, {0.5});
  }
}

TEST(Contract, ZeroRowsNormalizeToZero) {
  for (const DType dtype : kFloatTypes) {
    const Tensor x = vec({0, 0}, dtype);
    expect_result([](X t) { return normalize(t[0]); }, {x}, {0, 0});
    expect_result([](X t) { return normalize(t[0], -1, 3); }, {x}, {0, 0});
    expect_result([](X t) { return layer_norm(t[0], -1, {}, {}, 1e-12); }, {x + 3}, {0, 0});
    expect_gradient([](X t) { return normalize(t[0], -1, 2, 0.25); }, {x}, {4, 4}, 2);
  }
}

TEST(Contract, AConfidentMistakeKeepsItsLossAndGradient) {
  const auto binary = [](X t) {
    return binary_crossentropy(zeros({1}), squeeze(cast(sigmoid(t[0]), kF32), {1}));
  };
  const auto sparse = [](X t) {
    return sparse_categorical_crossentropy(vec({1}), cast(softmax(t[0]), kF32));
  };
  for (const DType dtype : kHalfTypes) {
    expect_result(binary, {matrix({40}, 1, dtype)}, {40}, 2);
    expect_gradient(binary, {matrix({40}, 1, dtype)}, {1});
    expect_result(sparse, {matrix({40, 0}, 2, dtype)}, {40}, 2);
    expect_gradient(sparse, {matrix({40, 0}, 2, dtype)}, {1, -1});
  }
}

TEST(Contract, LossesBoundBareProbabilitiesAndIgnoreMaskedClasses) {
  expect_close(binary_crossentropy(vec({1}, kF16), vec({0}, kF16)), {-std::log(1e-7)}, 1e-3);
  const Tensor logits = vec({0, -kInf, 0});
  expect_close(categorical_crossentropy(vec({1, 0, 0}), logits, true), {std::numbers::ln2}, 1e-6);
  expect_close(sparse_categorical_crossentropy(2, logits, true), {std::numbers::ln2}, 1e-6);
  // Logits along another axis are not those of these classes.
  expect_close(sparse_categorical_crossentropy(vec({0, 0}), softmax(matrix({5, 0, 5, 0}, 2), 0)),
               {std::numbers::ln2, std::numbers::ln2}, 1e-6);
}

TEST(OpValues, InfinitiesAndNaN) {
  const Tensor x = vec({1, kNaN, -kInf, kNaN, kInf});
  expect_close(relu(x), {1, kNaN, 0, kNaN, kInf});
  expect_close(relu6(x), {1, kNaN, 0, kNaN, 6});
  expect_close(max(x), {kNaN});
  expect_close(argmax(x), {1});
  expect_close(argmin(x), {1});
  expect_close(argsort(x), {2, 0, 4, 1, 3});
  expect_close(argsort(x, 0, true), {1, 3, 4, 0, 2});
  expect_close(argsort(vec({0.0, -0.0, 0.0})), {0, 1, 2});
  expect_close(logaddexp(x, x), {1 + std::numbers::ln2, kNaN, -kInf, kNaN, kInf}, 1e-6);
  expect_close(hypot(vec({kInf, 0}), vec({kNaN, 0})), {kInf, 0});
  expect_close(logsumexp(vec({-kInf, -kInf})), {-kInf});
  expect_close(segment_reduce(x, vec({0, 0, 2, 9, 2}, kI32), 3, Combine::kMax),
               {kNaN, -kInf, kInf});
  expect_close(segment_reduce(vec({7}, kU8), vec({1}, kI32), 2, Combine::kMin), {255, 7});
}

TEST(OpValues, EmptyTensors) {
  const Tensor x = zeros({2, 0});
  expect_close(sum(x, 1), {0, 0});
  expect_close(prod(x, 1), {1, 1});
  expect_close(mean(x, 1), {kNaN, kNaN});
  expect_close(all(x, 1), {1, 1});
  expect_close(any(x, 1), {0, 0});
  expect_close(matmul(x, transpose(x)), {0, 0, 0, 0});
  expect_close(pad(x, {0, 1}, {0, 0}, PadMode::kConstant, 7), {7, 7});
  expect_close(scatter(vec({1, 2}), {vec({}, kI32)}, 5), {1, 2});
  expect_gradient([](X t) { return take(t[0], t[1]); }, {vec({1, 2}), vec({}, kI32)}, {0, 0});
  EXPECT_EQ(softmax(x).shape(), x.shape());
  EXPECT_EQ(sort(x).shape(), x.shape());
  EXPECT_EQ(cumsum(x, 1).shape(), x.shape());
  EXPECT_EQ(conv(zeros({0, 5, 2}), zeros({3, 2, 4})).shape(), (Shape{0, 3, 4}));
  EXPECT_EQ(max_pool(zeros({0, 5, 2}), {2}).shape(), (Shape{0, 2, 2}));
}

TEST(OpValues, Patterns) {
  expect_close(arange(5, -1, -2), {5, 3, 1});
  expect_close(arange(0, 1, 0.25, kF16), {0, 0.25, 0.5, 0.75});
  expect_close(arange(3, 1), {});
  expect_close(linspace(0, 1, 5), {0, 0.25, 0.5, 0.75, 1});
  expect_close(linspace(0, 1, 4, false), {0, 0.25, 0.5, 0.75});
  expect_close(linspace(2, 9, 1), {2});
  expect_close(eye(2, 3, 1), {0, 1, 0, 0, 0, 1});
  expect_close(tri(2, 3), {1, 0, 0, 1, 1, 0});
  expect_close(one_hot(vec({2, -1, 3}, kI32), 3), {0, 0, 1, 0, 0, 0, 0, 0, 0});
  expect_close(one_hot(vec({1, 0}, kU8), 3, 0), {0, 1, 1, 0, 0, 0});
  expect_close(argmax(one_hot(vec({3001}, kI32), 4000, -1, kBF16)), {3001});
  expect_close(log2(vec({8, 8192})), {3, 13});
  expect_close(log10(vec({1000})), {3});
  expect_close(split_at(vec({1, 2, 3}), {2, 1})[2], {2, 3});
}

TEST(OpGradients, StopGradientKeepsTheValueAndDropsTheSlope) {
  const auto function = [](X t) { return t[0] * stop_gradient(t[0]); };
  for (const DType dtype : kFloatTypes) {
    expect_result(function, {vec({3}, dtype)}, {9});
    expect_gradient(function, {vec({3}, dtype)}, {3});
  }
}

TEST(OpGradients, NormalisingNothingGivesTheScaleNoGradient) {
  for (const DType dtype : kFloatTypes) {
    expect_gradient([](X t) { return layer_norm(t[1], 0, {}, t[0], 0.5); },
                    {vec({2, 3}, dtype), zeros({0, 2}, dtype)}, {0, 0});
  }
}

TEST(OpGradients, AtKinksAndTies) {
  const Tensor x = vec({0, 6, 6});
  expect_gradient([](X t) { return relu(t[0]); }, {x}, {0, 1, 1});
  expect_gradient([](X t) { return relu6(t[0]); }, {x}, {0, 0, 0});
  expect_gradient([](X t) { return elu(t[0], 0.5); }, {x}, {0.5, 1, 1});
  expect_gradient([](X t) { return clip(t[0], 0, 6); }, {x}, {1, 1, 1});
  expect_gradient([](X t) { return maximum(t[0], 6); }, {x}, {0, 0.5, 0.5});
  expect_gradient([](X t) { return max(t[0]); }, {x}, {0, 0.5, 0.5});
  expect_gradient([](X t) { return power(t[0], 0); }, {x}, {0, 0, 0});
  expect_gradient([](X t) { return power(0, t[0] + 1); }, {x}, {0, 0, 0});
  expect_gradient([](X t) { return hypot(t[0], 0); }, {x}, {0, 1, 1});
  expect_gradient([](X t) { return max_pool(reshape(t[0], {1, 3, 1}), {3}); }, {x}, {0, 1, 0});
}

TEST(OpGradients, AMaximumOfUnroundedValuesStillFindsItsElement) {
  for (const DType dtype : kHalfTypes) {
    for (const int64_t rows : {1, 5000}) {
      const Tensor x = tile(matrix({1.25, 3.75, 2.5}, 3, dtype), {rows, 1});
      const Numbers want = tile(vec({0, 1.1, 0}, kF64), {rows}).to_vector();
      expect_gradient([](X t) { return max(t[0] * 1.1, 1); }, {x}, want, 1);
    }
  }
}

}  // namespace
}  // namespace demitasse::op_tests

// The transform itself, against closed forms. The rules of single ops are tested with the ops.
#include <cmath>

#include "engine/throws.h"
#include "ops/expect.h"

namespace demitasse::engine_tests {
namespace {

using namespace op_tests;

/// The parameter says whether to compile.
class Autodiff : public testing::TestWithParam<bool> {
 protected:
  static Tensors call(const Function& function, const Tensors& arguments = {}) {
    return (GetParam() ? jit(function) : function)(arguments);
  }
};

TEST_P(Autodiff, AddsUpEveryPathAndUndoesBroadcasts) {
  const auto f = [](const Tensors& x) { return Tensors{sum(x[0] * x[1] + x[0] * x[0])}; };
  const Tensors slopes = call(grad(f), {reshape(vec({1, 2}), {2, 1}), vec({3, 4, 5})});
  EXPECT_EQ(slopes[0].shape(), (Shape{2, 1}));
  expect_close(slopes[0], {12 + 6, 12 + 12});
  expect_close(slopes[1], {3, 3, 3});
}

TEST_P(Autodiff, TellsApartTwoUsesOfOneTensor) {
  const auto twice = [](const Tensors& x) {
    return grad([&](const Tensors& y) { return Tensors{sum(y[0] * y[1] * y[1] * x[0])}; })(
        {x[0], x[0]});
  };
  const Tensors slopes = call(twice, {vec({2})});
  expect_close(slopes[0], {8});
  expect_close(slopes[1], {16});
}

TEST_P(Autodiff, GivesZerosForWhatTheLossIgnores) {
  const Tensors x = {vec({2, 3}), vec({4}, kF16)};
  const Tensors slopes = call(grad([](const Tensors& y) { return Tensors{sum(y[0]), y[1]}; }), x);
  EXPECT_EQ(slopes[1].dtype(), kF16);
  expect_close(slopes[1], {0});
  expect_close(call(grad([](const Tensors&) { return Tensors{ones({})}; }), x)[0], {0, 0});
  expect_close(call(grad([](const Tensors& y) { return y; }), {x[1]})[0], {1});
}

TEST_P(Autodiff, NestsToAnyOrder) {
  Function f = [](const Tensors& x) { return Tensors{x[0] * sin(x[0])}; };
  const double x = 0.75;
  for (const double want : {std::sin(x) + x * std::cos(x), 2 * std::cos(x) - x * std::sin(x),
                            -3 * std::sin(x) - x * std::cos(x)}) {
    f = grad(f);
    expect_close(call(f, {vec({x}, kF64)})[0], {want}, 1e-14);
  }
}

TEST_P(Autodiff, AnInnerGradientHoldsTheOuterArgumentFixed) {
  // d/dx (x * d/dy (x * y * y) at y = x) = d/dx (2 x^3)
  const auto outer = [](const Tensors& x) {
    const auto inner = [&](const Tensors& y) { return Tensors{x[0] * y[0] * y[0]}; };
    return Tensors{x[0] * grad(inner)(x)[0]};
  };
  expect_close(call(grad(outer), {vec({3})})[0], {54});
}

TEST_P(Autodiff, ReachesVariablesAndSaysWhichItDidNot) {
  const Variable weight(vec({2, 3})), unused(vec({1})), other(vec({5, 7}));
  const auto step = [&](const Tensors& x) {
    const auto loss = [&](const Tensors& y) {
      return Tensors{sum(weight.read() * weight.read() * y[0] * other.read()), y[0] + 1};
    };
    const ValueAndGrad found = value_and_grad(loss, x, {weight, unused});
    EXPECT_FALSE(found.variable_grads[1].defined());
    return Tensors{found.outputs[0], found.outputs[1], found.argument_grads[0],
                   found.variable_grads[0]};
  };
  const Tensors y = call(step, {vec({1, -1})});
  expect_close(y[0], {20 - 63});
  expect_close(y[1], {2, 0});
  expect_close(y[2], {20, 63});
  expect_close(y[3], {20, -42});
}

TEST_P(Autodiff, APenaltyOnAGradientTrainsTheVariable) {
  const Variable w(vec({3}));
  // The inner gradient, of w^2 x with respect to w, is 2 w x; its square has the slope 8 w x^2.
  const auto step = [&](const Tensors& x) {
    const auto loss = [&](const Tensors&) { return Tensors{square(w.read()) * x[0]}; };
    const auto penalty = [&](const Tensors&) {
      return Tensors{square(value_and_grad(loss, {}, {w}).variable_grads[0]) + w.read()};
    };
    return value_and_grad(penalty, {}, {w}).variable_grads;
  };
  expect_close(call(step, {vec({2})})[0], {8 * 3 * 4 + 1});
}

TEST_P(Autodiff, NoGradientFlowsThroughAnAssignment) {
  const Variable w(vec({3})), copy(vec({0}));
  const auto loss = [&](const Tensors&) {
    const Tensor before = w.read();
    copy.assign(before * 2);
    w.assign(before + 1);
    return Tensors{before * copy.read() * w.read()};
  };
  const auto step = [&](const Tensors&) { return value_and_grad(loss, {}, {w}).variable_grads; };
  expect_close(call(step)[0], {6 * 4});
  expect_close(w.read(), {4});
}

TEST_P(Autodiff, TwoGradientsInOneStepEachSeeThePresentWeights) {
  const Variable w(vec({8}));
  const auto loss = [&](const Tensors&) { return Tensors{square(w.read())}; };
  call([&](const Tensors&) {
    for (int i = 0; i < 2; ++i) {
      w.assign(w.read() - 0.25 * value_and_grad(loss, {}, {w}).variable_grads[0]);
    }
    return Tensors{};
  });
  expect_close(w.read(), {2});
}

TEST_P(Autodiff, PassesThroughACompiledProgram) {
  const Variable w(vec({3}));
  const Program scaled([&](const Tensors& x) { return Tensors{x[0] * x[0] * w.read()}; },
                       {w.type()});
  const auto step = [&](const Tensors& x) {
    const ValueAndGrad found = value_and_grad(scaled, x, {w});
    return Tensors{found.argument_grads[0], found.variable_grads[0]};
  };
  const Tensors slopes = call(step, {vec({2})});
  expect_close(slopes[0], {12});
  expect_close(slopes[1], {4});
}

TEST_P(Autodiff, AMasterWeightsGradientIsNeverRoundedToSixteenBits) {
  for (const DType dtype : kHalfTypes) {
    // 70001 is beyond the range of one type and the precision of the other.
    const Tensor x = ones({70001, 1}, dtype);
    const auto loss = [&](const Tensors& w) {
      return Tensors{sum(cast(matmul(x, cast(w[0], dtype)) + cast(w[1], dtype), kF32))};
    };
    const Tensors slopes = call(grad(loss), {ones({1, 1}), ones({1})});
    expect_close(slopes[0], {70001});
    expect_close(slopes[1], {70001});
  }
}

TEST_P(Autodiff, ManySmallContributionsAreSummedWide) {
  // Added one at a time in bfloat16, ones stop counting at 256.
  const auto loss = [](const Tensors& x) {
    Tensors uses;
    for (int i = 0; i < 300; ++i) uses.push_back(x[0] + i);
    return Tensors{sum(concatenate(uses))};
  };
  expect_close(call(grad(loss), {vec({1}, kBF16)})[0], {300});
}

TEST_P(Autodiff, RefusesWhatHasNoGradient) {
  const auto attempt = [](Tensors (*function)(const Tensors&), const Tensor& x) {
    return [=] { call(grad(function), {x}); };
  };
  const auto same = [](const Tensors& x) { return x; };
  EXPECT_TRUE(throws<TypeError>("int32[1] has no gradient", attempt(same, vec({1}, kI32))));
  EXPECT_TRUE(throws<ValueError>("not a float32[2]", attempt(same, vec({1, 2}))));
  EXPECT_TRUE(throws<ValueError>(
      "not a bool[1]", attempt([](const Tensors& x) { return Tensors{x[0] > 0}; }, vec({1}))));
  EXPECT_TRUE(throws<ValueError>("returned nothing",
                                 attempt([](const Tensors&) { return Tensors{}; }, vec({1}))));
}

INSTANTIATE_TEST_SUITE_P(Engine, Autodiff, testing::Bool(),
                         [](const auto& info) { return info.param ? "Compiled" : "Eager"; });

TEST(EagerAutodiff, ValuesCanBeReadAndBranchedOn) {
  const auto doubled_past_ten = [](const Tensors& x) {
    EXPECT_FALSE(is_tracing());
    Tensor y = x[0];
    while (y.item() < 10) y = y * 2;
    return Tensors{y};
  };
  expect_close(grad(doubled_past_ten)({vec({3})})[0], {4});
  expect_close(grad(doubled_past_ten)({vec({1})})[0], {16});
}

TEST(EagerAutodiff, ResultsOutliveTheirRecordingAsConstants) {
  const auto squared = [](const Tensors& x) { return Tensors{x[0] * x[0]}; };
  const Tensor nine = value_and_grad(squared, {vec({3})}).outputs[0];
  const Function scaled = grad([&](const Tensors& x) { return Tensors{x[0] * nine}; });
  expect_close(scaled({nine})[0], {9});
  expect_close(jit(scaled)({nine})[0], {9});
}

}  // namespace
}  // namespace demitasse::engine_tests

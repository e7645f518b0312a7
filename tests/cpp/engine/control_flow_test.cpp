// Branches and loops, which must mean the same compiled as they do eagerly.
#include <cmath>

#include "engine/throws.h"
#include "ops/expect.h"

namespace demitasse::engine_tests {
namespace {

using namespace op_tests;

/// The parameter says whether to compile.
class ControlFlow : public testing::TestWithParam<bool> {
 protected:
  static Function prepare(const Function& function) {
    return GetParam() ? jit(function) : function;
  }
};

Tensor scalar(double value, DType dtype = kF32) { return Tensor::from_values({value}, {}, dtype); }

/// The same values, by a kernel, which keeps a branch from being turned into selects.
Tensor through_kernel(const Tensor& x) { return squeeze(cumsum(expand_dims(x, {0}), 0), {0}); }

Tensor unchanged(const Tensor& x) { return x; }

Tensor root_or_cube(const Tensor& x, Tensor (*pass)(const Tensor&)) {
  return cond(
      x > 0, [&] { return Tensors{sqrt(pass(x))}; }, [&] { return Tensors{x * x * pass(x)}; })[0];
}

TEST_P(ControlFlow, OnlyTheChosenBranchGivesValuesAndGradients) {
  for (const auto pass : {unchanged, through_kernel}) {
    const Function f = [&](const Tensors& x) { return Tensors{root_or_cube(x[0], pass)}; };
    const Function value = prepare(f), slope = prepare(grad(f)), bend = prepare(grad(grad(f)));
    expect_close(value({scalar(4)})[0], {2});
    expect_close(slope({scalar(4)})[0], {0.25});
    expect_close(bend({scalar(4)})[0], {-1.0 / 32});
    // The other branch would give NaN here.
    expect_close(value({scalar(-2)})[0], {-8});
    expect_close(slope({scalar(-2)})[0], {12});
    expect_close(bend({scalar(-2)})[0], {-12});
  }
}

TEST_P(ControlFlow, ABranchInsideAProgramHasAGradient) {
  const Program program([](const Tensors& x) { return Tensors{root_or_cube(x[0], unchanged)}; },
                        {{kF32, {}}});
  expect_close(prepare(grad(program))({scalar(4)})[0], {0.25});
  expect_close(prepare(grad(grad(program)))({scalar(-2)})[0], {-12});
}

TEST_P(ControlFlow, OnlyTheChosenBranchAssigns) {
  for (const auto pass : {unchanged, through_kernel}) {
    const Variable evens(vec({0, 0})), odds(vec({0, 0}));
    const Function tally = prepare([&](const Tensors& x) {
      const auto add_to = [&](const Variable& total) {
        return [&] {
          total.assign(pass(total.read() + x[1]));
          return Tensors{total.read()};
        };
      };
      return cond(x[0] % 2 == 0, add_to(evens), add_to(odds));
    });
    for (const double n : {1, 2, 3}) tally({scalar(n), vec({n, 10 * n})});
    expect_close(tally({scalar(4), vec({4, 40})})[0], {6, 60});
    expect_close(evens.read(), {6, 60});
    expect_close(odds.read(), {4, 40});
  }
}

TEST_P(ControlFlow, ABranchCarriesGradientsToVariablesAndOuterTensors) {
  const Variable w(vec({3}));
  const auto loss = [&](const Tensors& x) {
    const Tensor doubled = 2 * x[0];
    const auto inner = [&] {
      return cond(
          x[0] > 1, [&] { return Tensors{through_kernel(doubled * w.read())}; },
          [&] { return Tensors{doubled}; });
    };
    return cond(x[0] > 0, inner, [&] { return Tensors{w.read()}; });
  };
  const Function slopes = prepare([&](const Tensors& x) {
    const ValueAndGrad found = value_and_grad(loss, x, {w});
    const Tensor& of_w = found.variable_grads[0];
    return Tensors{concatenate({found.argument_grads[0], of_w.defined() ? of_w : vec({0})})};
  });
  expect_close(slopes({vec({5})})[0], {6, 10});
  expect_close(slopes({vec({0.5})})[0], {2, 0});
  expect_close(slopes({vec({-1})})[0], {0, 1});
}

TEST_P(ControlFlow, ABranchNotTakenCannotFail) {
  const Function guarded = prepare([](const Tensors& x) {
    return cond(
        x[1] < 3, [&] { return Tensors{take(x[0], x[1])}; }, [] { return Tensors{scalar(-1)}; });
  });
  const Tensor table = vec({5, 6, 7});
  expect_close(guarded({table, scalar(1, kI32)})[0], {6});
  expect_close(guarded({table, scalar(9, kI32)})[0], {-1});
  EXPECT_TRUE(throws<IndexError>("-9", [&] { guarded({table, scalar(-9, kI32)}); }));
}

TEST_P(ControlFlow, ALoopsStateMayChangePlaces) {
  const Function fibonacci = prepare([](const Tensors& x) {
    return while_loop([&](const Tensors& s) { return s[0] < x[0]; },
                      [](const Tensors& s) {
                        return Tensors{s[0] + 1, s[2], s[1] + s[2], flip(s[3], {0}), s[5], s[4]};
                      },
                      {scalar(0, kI32), scalar(0), scalar(1), x[1], x[1], -x[1]});
  });
  const Tensor given = vec({1, 2, 3});
  const Tensors after_eleven = fibonacci({scalar(11, kI32), given});
  expect_close(after_eleven[1], {89});
  expect_close(after_eleven[3], {3, 2, 1});
  expect_close(after_eleven[4], {-1, -2, -3});
  expect_close(after_eleven[5], {1, 2, 3});
  expect_close(fibonacci({scalar(0, kI32), given})[3], {1, 2, 3});
  expect_close(given, {1, 2, 3});
}

TEST_P(ControlFlow, LoopsAndBranchesNestAndAssign) {
  const Variable steps(scalar(0, kI32));
  const Function collatz = [&](const Tensors& n) {
    steps.assign(steps.read() + 1);
    return cond(
        n[0] % 2 == 0, [&] { return Tensors{floor_divide(n[0], 2)}; },
        [&] { return Tensors{3 * n[0] + 1}; });
  };
  const Function count_all = prepare([&](const Tensors& x) {
    const auto next = [&](const Tensors& start) {
      while_loop([](const Tensors& n) { return n[0] != 1; }, collatz, start);
      return Tensors{start[0] - 1};
    };
    return while_loop([](const Tensors& start) { return start[0] > 0; }, next, x);
  });
  count_all({scalar(7, kI32)});
  expect_close(steps.read(), {0 + 1 + 7 + 2 + 5 + 8 + 16});
}

TEST_P(ControlFlow, ALoopsConditionSeesWhatItsBodyAssigned) {
  const Variable size(scalar(1));
  prepare([&](const Tensors& limit) {
    return while_loop([&](const Tensors&) { return size.read() < limit[0]; },
                      [&](const Tensors&) {
                        size.assign(size.read() * 3);
                        return Tensors{};
                      },
                      {});
  })({scalar(100)});
  expect_close(size.read(), {243});
}

TEST_P(ControlFlow, ALoopMayTakeGradientsInside) {
  const Function slope = grad([](const Tensors& x) { return Tensors{square(x[0] - 3)}; });
  const Function descend = prepare([&](const Tensors& x) {
    return while_loop([&](const Tensors& s) { return abs(slope(s)[0]) > 1; },
                      [&](const Tensors& s) { return Tensors{s[0] - 0.25 * slope(s)[0]}; }, x);
  });
  expect_close(descend({scalar(11)})[0], {3.5});
}

TEST_P(ControlFlow, AConditionMustBeOneValue) {
  const auto nothing = [] { return Tensors{}; };
  const Function branch = prepare([&](const Tensors& x) { return cond(x[0], nothing, nothing); });
  EXPECT_TRUE(throws<ValueError>("not a float32[2]", [&] { branch({vec({1, 0})}); }));
}

INSTANTIATE_TEST_SUITE_P(Engine, ControlFlow, testing::Bool(),
                         [](const auto& info) { return info.param ? "Compiled" : "Eager"; });

TEST(ControlFlowLimits, ALoopHasAGradientOnlyEagerly) {
  const Function slope = grad([](const Tensors& x) {
    return while_loop([](const Tensors& s) { return s[0] < 50; },
                      [&](const Tensors& s) { return Tensors{s[0] * x[0]}; }, x);
  });
  expect_close(slope({scalar(3)})[0], {4 * 27});
  EXPECT_TRUE(throws<TraceError>("has no gradient", [&] { jit(slope)({scalar(3)}); }));
}

TEST(ControlFlowLimits, CompiledRegionsKeepTheirTypes) {
  const Function branch = jit([](const Tensors& x) {
    return cond(x[0] > 0, [&] { return x; }, [&] { return Tensors{cast(x[0], kF16)}; });
  });
  EXPECT_TRUE(throws<TypeError>("(float32[1]) and (float16[1])", [&] { branch({vec({1})}); }));
  const Function loop = jit([](const Tensors& x) {
    return while_loop([](const Tensors& s) { return sum(s[0]) < 4; },
                      [](const Tensors& s) { return Tensors{tile(s[0], {2})}; }, x);
  });
  EXPECT_TRUE(throws<TypeError>("(float32[1]) and (float32[2])", [&] { loop({vec({1})}); }));
}

}  // namespace
}  // namespace demitasse::engine_tests

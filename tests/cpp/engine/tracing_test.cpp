// What a function sees while it is traced, and when it is traced again.
#include <thread>

#include "engine/compilation.h"
#include "engine/throws.h"
#include "ops/expect.h"

namespace demitasse::engine_tests {
namespace {

using namespace op_tests;

TEST(Tracing, ArgumentsHaveTypesButNoValues) {
  const Function doubled = jit([](const Tensors& x) {
    EXPECT_TRUE(is_tracing());
    EXPECT_FALSE(x[0].has_values());
    EXPECT_EQ(to_string(x[0].type()), "bfloat16[2]");
    EXPECT_TRUE(throws<TraceError>("bfloat16[2]", [&] { x[0].to_vector(); }));
    return Tensors{x[0] * 2};
  });
  expect_close(doubled({vec({1, 3}, kBF16)})[0], {2, 6});
  EXPECT_FALSE(is_tracing());
}

TEST(Tracing, HappensOnceForEachListOfTypes) {
  int traces = 0;
  const Function total = jit([&](const Tensors& x) {
    ++traces;
    return Tensors{sum(x[0])};
  });
  for (const double scale : {1, 2}) {
    expect_close(total({vec({scale, 2})})[0], {scale + 2});
    expect_close(total({vec({scale, 2, 4})})[0], {scale + 6});
    expect_close(total({vec({scale, 2}, kF16)})[0], {scale + 2});
  }
  EXPECT_EQ(traces, 3);
  const CompilationScope scope({.threads = num_threads() + 1});
  total({vec({1, 2})});
  EXPECT_EQ(traces, 4);
}

TEST(Tracing, OutputsMayBeArgumentsConstantsViewsOrEachOther) {
  const Tensor constant = arange(0, 300, 1, kF32);
  const Tensors y = jit([&](const Tensors& x) {
    const Tensor next = x[0] + 1;
    return Tensors{x[0], next, next, flip(next, {0}), constant, 5, zeros({0, 3}), x[0]};
  })({vec({1, 2})});
  const std::vector<Numbers> want = {{1, 2}, {2, 3}, {2, 3}, {3, 2}, constant.to_vector(),
                                     {5},    {},     {1, 2}};
  ASSERT_EQ(y.size(), want.size());
  for (size_t i = 0; i < y.size(); ++i) expect_close(y[i], want[i]);
}

TEST(Tracing, AFunctionMayTakeAndGiveNothing) {
  const Variable calls(vec({0}));
  const Function count = jit([&](const Tensors&) {
    calls.assign(calls.read() + 1);
    return Tensors{};
  });
  EXPECT_TRUE(count({}).empty());
  count({});
  expect_close(calls.read(), {2});
  EXPECT_TRUE(jit([](const Tensors&) { return Tensors{}; })({vec({1})}).empty());
}

TEST(Tracing, InnerFunctionsAndProgramsBecomePartOfTheOuter) {
  const Variable total(vec({0, 0}));
  const Function tripled = jit([](const Tensors& x) { return Tensors{x[0] * 3}; });
  const Program accumulate(
      [&](const Tensors& x) {
        total.assign(total.read() + x[0]);
        return Tensors{total.read()};
      },
      {total.type()});
  const Function outer = jit([&](const Tensors& x) { return accumulate(accumulate(tripled(x))); });
  expect_close(outer({vec({1, 2})})[0], {6, 12});
  expect_close(outer({vec({0, 1})})[0], {12, 30});
  expect_close(total.read(), {12, 30});
}

TEST(Tracing, AnEagerScopeComputesAtOnce) {
  const Function scaled = jit([](const Tensors& x) {
    double factor = 0;
    {
      const EagerScope eager;
      EXPECT_FALSE(is_tracing());
      factor = sum(ones({1000})).item();
      EXPECT_TRUE(throws<TraceError>("no values", [&] { exp(x[0]); }));
    }
    return Tensors{x[0] * factor};
  });
  expect_close(scaled({vec({2})})[0], {2000});
}

TEST(Tracing, BelongsToOneThread) {
  const Function shifted = jit([](const Tensors& x) {
    double elsewhere = 0;
    std::thread([&] { elsewhere = sum(ones({1000})).item(); }).join();
    return Tensors{x[0] + elsewhere};
  });
  expect_close(shifted({vec({2})})[0], {1002});
}

TEST(Tracing, InferringTypesChangesNothing) {
  const Variable state(vec({1}));
  const auto function = [&](const Tensors& x) {
    state.assign(state.read() + 1);
    return Tensors{matmul(x[0], transpose(x[0])), argmax(x[0], 1)};
  };
  // Far too large to compute.
  const std::vector<TensorType> want = {{kF16, {1 << 20, 1 << 20}}, {kI32, {1 << 20}}};
  EXPECT_TRUE(infer_types(function, {{kF16, {1 << 20, 7}}}) == want);
  expect_close(state.read(), {1});
}

TEST(Tracing, ATensorIsUselessOutsideItsTrace) {
  Tensor kept;
  jit([&](const Tensors& x) { return Tensors{kept = x[0] + 1}; })({vec({1})});
  EXPECT_TRUE(throws<TraceError>("float32[1]", [&] { kept * 2; }));
  EXPECT_TRUE(throws<TraceError>("float32[1]", [&] { Variable{kept}; }));
  const Function later = jit([&](const Tensors& x) { return Tensors{x[0] + kept}; });
  EXPECT_TRUE(throws<TraceError>("has ended", [&] { later({vec({1})}); }));

  const Function enclosing = jit([](const Tensors& x) {
    return Program([&](const Tensors&) { return Tensors{x[0] + 1}; }, {})({});
  });
  EXPECT_TRUE(throws<TraceError>("pass it as an argument", [&] { enclosing({vec({1})}); }));
}

TEST(Tracing, AnErrorEndsTheTraceAndItsAssignments) {
  const Variable state(vec({1}));
  const Function added = jit([&](const Tensors& x) {
    state.assign(state.read() + 1);
    const LayerScope layer("merge");
    return Tensors{x[0] + x[1]};
  });
  EXPECT_TRUE(throws<ValueError>("add in layer 'merge'", [&] { added({ones({2}), ones({3})}); }));
  EXPECT_FALSE(is_tracing());
  EXPECT_EQ(current_layer(), "");
  expect_close(state.read(), {1});
  expect_close(added({ones({2}), ones({2})})[0], {2, 2});
  expect_close(state.read(), {2});
}

}  // namespace
}  // namespace demitasse::engine_tests

// Variables as the state of compiled programs, which overwrite it in place.
#include <thread>

#include "engine/compilation.h"
#include "engine/throws.h"
#include "ir/variable_state.h"
#include "ops/expect.h"
#include "ops/halt.h"

namespace demitasse::engine_tests {
namespace {

using namespace op_tests;

/// Large enough for several tiles and tasks, which an overwrite in the wrong order would spoil.
constexpr int64_t kSide = 210;

Tensor counting() { return reshape(arange(0, kSide * kSide, 1, kF32), {kSide, kSide}); }

Numbers grid(double (*element)(double row, double column)) {
  return Array::generate({kSide, kSide}, [&](const Index& i) { return element(i[0], i[1]); })
      .values;
}

Program action(const std::function<void()>& assign) {
  const auto function = [&](const Tensors&) {
    assign();
    return Tensors{};
  };
  return {function, {}};
}

class ProgramState : public testing::TestWithParam<cpu::Staging> {
  CompilationScope scope_{{.threads = 3, .staging = GetParam()}};
};

TEST_P(ProgramState, IsUpdatedWhereItLies) {
  const Variable v(counting());
  const Program step = action([&] { v.assign(v.read() * 2 + 1); });
  step({});
  const void* const address = v.read().data();
  step({});
  EXPECT_EQ(v.read().data(), address);
  EXPECT_NE(step.describe().find(" 0 states copied"), std::string::npos) << step.describe();
  expect_close(v.read(), grid([](double i, double j) { return 4 * (i * kSide + j) + 3; }));
}

TEST_P(ProgramState, SnapshotsAndInitialValuesNeverChange) {
  const Tensor initial = vec({1, 2});
  const Variable v(initial);
  const Function step = jit([&](const Tensors&) {
    const Tensor before = v.read();
    v.assign(before + 10);
    return Tensors{before, v.read()};
  });
  std::vector<Tensors> history;
  for (int i = 0; i < 4; ++i) {
    history.push_back(step({}));
    history.back().push_back(reshape(v.read(), {2, 1}));
  }
  expect_close(initial, {1, 2});
  for (int i = 0; i < 4; ++i) {
    expect_close(history[i][0], {1 + 10.0 * i, 2 + 10.0 * i});
    expect_close(history[i][1], {11 + 10.0 * i, 12 + 10.0 * i});
    expect_close(history[i][2], {11 + 10.0 * i, 12 + 10.0 * i});
  }
}

TEST_P(ProgramState, VariablesMayChangePlaces) {
  const Variable a(counting()), b(-counting()), c(ones({kSide, kSide}));
  const Program rotate = action([&] {
    const Tensor first = a.read();
    a.assign(b.read());
    b.assign(c.read() + 1);
    c.assign(first);
  });
  rotate({});
  rotate({});
  expect_close(a.read(), grid([](double, double) { return 2.0; }));
  expect_close(b.read(), grid([](double i, double j) { return i * kSide + j + 1; }));
  expect_close(c.read(), grid([](double i, double j) { return -(i * kSide + j); }));
}

TEST_P(ProgramState, UpdatesThatReadEachOtherSeeOldValues) {
  const Variable a(counting()), b(ones({kSide, kSide}));
  action([&] {
    const Tensor old_a = a.read(), old_b = b.read();
    a.assign(old_a + old_b);
    b.assign(old_a - old_b);
  })({});
  expect_close(a.read(), grid([](double i, double j) { return i * kSide + j + 1; }));
  expect_close(b.read(), grid([](double i, double j) { return i * kSide + j - 1; }));
}

TEST_P(ProgramState, AnUpdateMayReadOtherElementsOfItsVariable) {
  const auto after = [](Tensor (*update)(const Tensor&)) {
    const Variable v(counting());
    action([&] { v.assign(update(v.read())); })({});
    return v.read();
  };
  expect_close(after([](const Tensor& x) { return transpose(x); }),
               grid([](double i, double j) { return j * kSide + i; }));
  expect_close(after([](const Tensor& x) { return x + flip(x, {0}); }),
               grid([](double, double j) { return (kSide - 1) * kSide + 2 * j; }));
  expect_close(after([](const Tensor& x) { return x - slice(x, {{0, 1}}); }),
               grid([](double i, double) { return i * kSide; }));
  expect_close(after([](const Tensor& x) { return x - min(x, 1, true); }),
               grid([](double, double j) { return j; }));
  expect_close(after([](const Tensor& x) { return matmul(flip(eye(kSide, kSide), {0}), x); }),
               grid([](double i, double j) { return (kSide - 1 - i) * kSide + j; }));
  expect_close(after([](const Tensor& x) { return matmul(x, flip(eye(kSide, kSide), {0})); }),
               grid([](double i, double j) { return i * kSide + kSide - 1 - j; }));
}

TEST_P(ProgramState, AnOldValueSurvivesForAReaderThatComesAfterTheUpdate) {
  const Variable v(counting());
  const Tensors y = jit([&](const Tensors&) {
    const Tensor old = v.read();
    v.assign(old * 0.5);
    return Tensors{matmul(v.read(), eye(kSide, kSide)) + old};
  })({});
  expect_close(y[0], grid([](double i, double j) { return 1.5 * (i * kSide + j); }));
}

TEST_P(ProgramState, VariablesAndArgumentsThatShareMemoryStayApart) {
  const Variable a(vec({1, 2})), b(a.read());
  const Variable same_as_a = a;  // NOLINT(performance-unnecessary-copy-initialization)
  const Function step = jit([&](const Tensors& x) {
    a.assign(a.read() + 1);
    same_as_a.assign(same_as_a.read() * 10);
    return Tensors{cumsum(a.read(), 0) + x[0] + b.read()};
  });
  expect_close(step({a.read()})[0], {20 + 1 + 1, 50 + 2 + 2});
  expect_close(b.read(), {1, 2});
  b.assign(a.read());
  expect_close(step({a.read()})[0], {210 + 20 + 20, 520 + 30 + 30});
  expect_close(b.read(), {20, 30});
}

TEST_P(ProgramState, OneValueMayGoToSeveralPlaces) {
  const Variable a(vec({1})), b(vec({0})), constant(vec({0})), kept(vec({7})), empty(zeros({0}));
  const Function step = jit([&](const Tensors&) {
    a.assign(a.read() * 2);
    b.assign(a.read());
    constant.assign(vec({5}));
    kept.assign(kept.read());
    empty.assign(empty.read() + 1);
    return Tensors{b.read()};
  });
  const Tensor first = step({})[0];
  constant.assign(first);
  step({});
  expect_close(concatenate({first, a.read(), b.read(), constant.read(), kept.read(), empty.read()}),
               {2, 4, 4, 5, 7});
}

TEST_P(ProgramState, AFailedRunChangesNothing) {
  const Variable early(counting()), index(vec({0}, kI32)), late(vec({0})), set(vec({0}));
  const Function step = jit([&](const Tensors& x) {
    // The check depends on two updates, and a third does not depend on the check.
    early.assign(early.read() + 1);
    index.assign(index.read() + x[0]);
    set.assign(cast(x[0], kF32));
    const LayerScope layer("lookup");
    late.assign(late.read() + take(ravel(early.read()), index.read()));
    return Tensors{};
  });
  step({vec({4}, kI32)});
  EXPECT_TRUE(throws<IndexError>("in layer 'lookup'", [&] { step({vec({1e6}, kI32)}); }));
  expect_close(early.read(), grid([](double i, double j) { return i * kSide + j + 1; }));
  expect_close(concatenate({index.read(), late.read(), set.read()}), {4, 5, 4});
  step({vec({3}, kI32)});
  expect_close(concatenate({index.read(), late.read(), set.read()}), {7, 5 + 9, 3});
}

TEST_P(ProgramState, AFailureInsideALoopUndoesItsEarlierTurns) {
  const Variable total(vec({0}));
  const Function add_first = jit([&](const Tensors& x) {
    const auto body = [&](const Tensors& i) {
      total.assign(total.read() + take(vec({1, 2, 4}), i[0]));
      return Tensors{i[0] + 1};
    };
    return while_loop([&](const Tensors& i) { return i[0] < x[0]; }, body, {vec({0}, kI32)});
  });
  EXPECT_THROW(add_first({vec({4}, kI32)}), IndexError);
  expect_close(total.read(), {0});
  add_first({vec({3}, kI32)});
  expect_close(total.read(), {7});
}

TEST_P(ProgramState, WhatIsPreparedFromSteadyVariablesFollowsThem) {
  const Variable w(full({40, 40}, 1.0));
  const auto forward = [&](const Tensors& x) {
    return Tensors{take(matmul(x[0], cumsum(w.read() * 2, 0)), x[1], 1)};
  };
  const Tensors x = {ones({1, 40}), vec({3}, kI32)};
  const Program predict(forward, {x[0].type(), x[1].type()});
  ASSERT_NE(predict.describe().find("prepare "), std::string::npos) << predict.describe();
  const auto expect_twice = [&](double weight) {
    for (int run = 0; run < 2; ++run) expect_close(predict(x)[0], {weight * 40 * 41});
  };
  expect_twice(1);
  w.assign(w.read() * 3);
  expect_twice(3);
  action([&] { w.assign(w.read() + 1); })({});
  expect_twice(4);

  // Programs share their working memory, but not what they have prepared.
  const Function other = jit([](const Tensors& y) { return Tensors{sum(cumsum(y[0], 0))}; });
  other({zeros({kSide, kSide})});
  expect_twice(4);
  w.assign(w.read() + 1);
  EXPECT_THROW(predict({x[0], vec({40}, kI32)}), IndexError);
  expect_twice(5);
}

TEST_P(ProgramState, ThreadsTakeWholeTurns) {
  const Variable up(zeros({1000})), down(zeros({1000}));
  const Function step = jit([&](const Tensors& x) {
    up.assign(up.read() + 1);
    down.assign(down.read() - 1);
    return Tensors{sum(abs(up.read() + down.read())) + x[0]};
  });
  std::vector<std::jthread> threads;
  for (const double own : {1, 2, 3}) {
    threads.emplace_back([&, own] {
      for (int turn = 0; turn < 50; ++turn) {
        expect_close(step({vec({own})})[0], {own});
        const Tensor snapshot = up.read();
        EXPECT_EQ(max(snapshot).item(), min(snapshot).item());
      }
    });
  }
  threads.clear();
  expect_close(up.read(), Numbers(1000, 150));
}

TEST_P(ProgramState, ReadersBesideAWriterSeeWholeSteps) {
  const Variable first(ones({80, 80})), second(ones({80, 80}));
  const Function raise = jit([&](const Tensors&) {
    for (const Variable& w : {first, second}) w.assign(w.read() + 1);
    return Tensors{};
  });
  const Function compare = jit([&](const Tensors& x) {
    const Tensor ours = matmul(x[0], first.read());
    return Tensors{max(abs(ours - matmul(x[0], second.read()))),
                   max(ours) - 80 * max(first.read())};
  });
  std::vector<std::jthread> threads;
  for (const int64_t rows : {1, 1, 2, 3}) {
    threads.emplace_back([&, rows] {
      for (int turn = 0; turn < 200; ++turn) {
        for (const Tensor& gap : compare({ones({rows, 80})})) expect_close(gap, {0});
        if (turn % 8 == 0) raise({});
      }
    });
  }
  threads.clear();
  expect_close(min(second.read()), {101});
}

TEST(Claims, ARunWaitsForNoneThatOnlyReadsItsVariablesOrWritesOthers) {
  const Variable shared(vec({2})), theirs(vec({0})), ours(vec({0}));
  const Function step = action([&] { ours.assign(ours.read() + shared.read()); });
  const ir::VariableLock running({&shared, 1}, {&theirs, 1});
  std::jthread([&] {
    step({});
    expect_close(ours.read(), {2});
  }).join();
}

INSTANTIATE_TEST_SUITE_P(Engine, ProgramState,
                         testing::Values(cpu::Staging::kWhereFaster, cpu::Staging::kWhereLegal),
                         [](const auto& info) { return info.index == 0 ? "Usual" : "Staged"; });

TEST(ProgramErrors, AHaltKeepsAssignmentsOnBothSidesFromTakingEffect) {
  const Variable before(vec({0})), after(vec({0}));
  const Function step = jit([&](const Tensors& x) {
    before.assign(before.read() + x[0]);
    const Tensor halted = ops::halt_if(any(before.read() > 5));
    after.assign(after.read() - x[0]);
    return Tensors{halted};
  });
  expect_close(step({vec({3})})[0], {0});
  EXPECT_THROW(step({vec({4})}), ops::Halted);
  expect_close(concatenate({before.read(), after.read()}), {3, -3});
}

TEST(ProgramErrors, ArgumentsAndAssignmentsMustHaveTheirTypes) {
  const Variable v(vec({1, 2}));
  const Program program([](const Tensors& x) { return x; }, {v.type()});
  EXPECT_TRUE(throws<ValueError>("1 arguments, not 0", [&] { program({}); }));
  EXPECT_TRUE(throws<ValueError>("float32[2], not a float32[1]", [&] { program({vec({1})}); }));
  EXPECT_TRUE(throws<ValueError>("float32[1] does not fit", [&] { v.assign(vec({1})); }));
  EXPECT_TRUE(throws<TypeError>("float16[2] does not fit", [&] { v.assign(vec({1, 2}, kF16)); }));
  EXPECT_THROW(program({Tensor()}), Error);
  EXPECT_THROW(v.assign(Tensor()), Error);
  expect_close(v.read(), {1, 2});
}

}  // namespace
}  // namespace demitasse::engine_tests

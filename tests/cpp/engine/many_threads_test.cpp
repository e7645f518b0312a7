// The pool and the plans for more threads than most test machines have cores.
#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "backends/cpu/threading/teams.h"
#include "engine/architectures.h"
#include "engine/compilation.h"
#include "engine/throws.h"
#include "ops/expect.h"

namespace demitasse::engine_tests {
namespace {

using namespace op_tests;

TEST(Pool, RunsEachTaskOnceAndGivesNoThreadTwoAtATime) {
  for (const int threads : {2, 5, 64}) {
    for (const int64_t tasks : {1, 3, 64, 1000}) {
      std::vector<std::atomic<int>> runs(tasks), inside(threads);
      parallel_for(tasks, threads, [&](int64_t task, int thread) {
        EXPECT_EQ(inside.at(thread)++, 0);
        ++runs[task];
        std::this_thread::yield();
        --inside[thread];
      });
      EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), tasks);
    }
  }
}

TEST(Pool, EachTeamHasThreadsOfItsOwn) {
  constexpr int kTeams = 3, kSize = 4;
  // Every task waits for all the others, so this ends only if all twelve run at once.
  std::atomic<int> arrived = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  std::array<std::array<std::atomic<int>, kSize>, kTeams> places{};
  parallel_teams(kTeams, kTeams, kSize, [&](int64_t, int team) {
    parallel_for(kSize, kSize, [&](int64_t, int member) {
      ++places.at(team).at(member);
      ++arrived;
      while (arrived < kTeams * kSize && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
      }
    });
  });
  for (const auto& team : places) EXPECT_EQ(std::count(team.begin(), team.end(), 1), kSize);
}

TEST(Pool, TheEarliestErrorLeavesItsTeam) {
  EXPECT_TRUE(throws<ValueError>("task 2.1", [] {
    parallel_teams(6, 3, 2, [](int64_t outer, int) {
      parallel_for(4, 2, [&](int64_t inner, int) {
        if (outer >= 2 && inner >= 1) throw ValueError(concat("task ", outer, ".", inner));
      });
    });
  }));
}

std::string plan_of(const Architecture& architecture, int threads) {
  const CompilationScope scope({.threads = threads});
  Network network(architecture, kBF16);
  const Tensors batch = network.batch(0);
  return Program([&](const Tensors& x) { return Tensors{network.train(x[0], x[1])}; },
                 {batch[0].type(), batch[1].type()})
      .describe();
}

TEST(ManyThreads, ASmallBatchIsStagedInTeamsAndShortStepsRunInWaves) {
  const std::string plan = plan_of(large_architectures().front(), 64);
  EXPECT_NE(plan.find("for teams of"), std::string::npos);
  EXPECT_NE(plan.find("\nwave"), std::string::npos);
  EXPECT_NE(plan.find(" 0 states copied at the end"), std::string::npos);
}

TEST(ManyThreads, RaggedSlabsSeeTheirOwnPositions) {
  constexpr int64_t kRows = 13, kColumns = 5;
  Numbers sums, column_totals(kColumns);
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < kColumns; ++column) {
      sums.push_back(static_cast<double>((column + 1) * (row + 1)));
      column_totals[column] += sums.back();
    }
  }
  const auto function = [](const Tensors& x) {
    const Tensor y = cumsum(x[0] + iota({kRows, 1}, 0, kF32), 1);
    return Tensors{y, sum(y, 0)};
  };
  for (const int threads : {3, 8, 64}) {
    const CompilationScope scope({.threads = threads, .staging = cpu::Staging::kWhereLegal});
    const Program program(function, {{kF32, {kRows, kColumns}}});
    EXPECT_NE(program.describe().find("ragged"), std::string::npos);
    const Tensors got = program({ones({kRows, kColumns})});
    expect_close(got[0], sums);
    expect_close(got[1], column_totals);
  }
}

TEST(ManyThreads, AWaveNeverOverwritesWhatItsOtherStepsRead) {
  const CompilationScope scope({.threads = 4, .staging = cpu::Staging::kWhereLegal});
  const Variable a(full({1, 3}, 1.0F)), b(full({1, 4}, 2.0F));
  const Function swap = jit([&](const Tensors&) {
    const Tensor from_a = sum(a.read()), from_b = sum(b.read());
    const Tensor longer = cumsum(a.read(), 1);
    a.assign(full({1, 3}, from_b));
    b.assign(full({1, 4}, from_a));
    return Tensors{longer};
  });
  expect_close(swap({})[0], {1, 2, 3});
  expect_close(swap({})[0], {8, 16, 24});
  expect_close(a.read(), {12, 12, 12});
  expect_close(b.read(), {24, 24, 24, 24});
}

}  // namespace
}  // namespace demitasse::engine_tests

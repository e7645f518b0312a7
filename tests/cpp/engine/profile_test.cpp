// The profiler's tables and its Chrome trace.
#include "backends/cpu/profile.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "engine/compilation.h"
#include "ops/expect.h"

namespace demitasse::engine_tests {
namespace {

/// The setting is read once and the profile is written at exit, so this needs a process of its own.
[[noreturn]] void run_two_layers_with(const char* name, const std::string& value) {
  setenv(name, value.c_str(), 1);
  const CompilationScope scope({.threads = 2, .staging = cpu::Staging::kNever});
  const Function forward = jit([](const Tensors& x) {
    const LayerScope first("project");
    const Tensor y = matmul(x[0], x[0]);
    const LayerScope second("accumulate");
    return Tensors{cumsum(y, 0)};
  });
  const Tensor x = Tensor::from_values(op_tests::Numbers(64 * 64, 1), {64, 64});
  for (int run = 0; run < 4; ++run) forward({x});
  std::exit(0);
}

/// Two runs of 2 ms each: a product for three quarters of the time, then a loop in four slabs.
cpu::Profiles known_profile() {
  auto profile = std::make_shared<cpu::Profile>();
  profile->rows = {{"matmul [8,8]", "dense", "gemm 6x16", 3e7, 6e6, 1, 5, 3e-3, 2},
                   {"silu [64]", "say \"hi\"\\\n", "loop", 1e6, 4e6, 4, 2, 1e-3, 8}};
  profile->events = {{0, -1, 1000, 3500}, {1, 1, 4000, 4250}};
  profile->runs = 2;
  profile->seconds = 4e-3;
  return {profile};
}

/// The numbers on the line of `report` that ends with `label`.
std::vector<double> figures_of(const std::string& report, const std::string& label) {
  const size_t end = report.find("  " + label + "\n");
  if (end == std::string::npos) return {};
  const size_t begin = report.rfind('\n', end);
  std::istringstream line(report.substr(begin, end - begin));
  std::vector<double> figures;
  for (std::string word; line >> word;) figures.push_back(std::stod(word));
  return figures;
}

class Profiler : public testing::Test {
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(Profiler, ReportsTimeSharesAndRates) {
  const std::string report = cpu::profile_report(known_profile());
  SCOPED_TRACE(report);
  const auto expect_line = [&](const char* label, const std::vector<double>& want) {
    const std::vector<double> figures = figures_of(report, label);
    ASSERT_EQ(figures.size(), 6) << label;
    // Milliseconds, share, GFLOP/s and GB/s. The two shares of the peak depend on the machine.
    EXPECT_EQ((std::vector{figures[0], figures[1], figures[2], figures[4]}), want) << label;
  };
  expect_line("matmul by gemm", {1.5, 75, 20, 4});
  expect_line("dense", {1.5, 75, 20, 4});
  expect_line("silu by loop", {0.5, 25, 2, 8});
}

TEST_F(Profiler, TracesInMicrosecondsWithNamesEscaped) {
  const std::string trace = cpu::chrome_trace(known_profile());
  for (const char* part : {R"("tid":0,"name":"matmul [8,8]","ts":1000e-3,"dur":2500e-3)",
                           R"("tid":1,"name":"silu [64]","ts":4000e-3,"dur":250e-3)",
                           R"("layer":"say \u0022hi\u0022\u005c\u000a")", "}},\n{", "}}\n]}"}) {
    EXPECT_NE(trace.find(part), std::string::npos) << part << " is not in " << trace;
  }
}

TEST_F(Profiler, PrintsEachLayerAtExitWithoutTheFirstRun) {
  EXPECT_EXIT(run_two_layers_with("DEMITASSE_PROFILE", "1"), testing::ExitedWithCode(0),
              "2 threads.* 3 runs.*GFLOP/s.*matmul by .*project: matmul");
  EXPECT_EXIT(run_two_layers_with("DEMITASSE_PROFILE", "0"), testing::ExitedWithCode(0), "^$");
}

TEST_F(Profiler, WritesTheLastRunToTheTraceFile) {
  // The new process works the path out again, so the name cannot be a random one.
  const std::string path = "profile_test_trace.json";
  EXPECT_EXIT(run_two_layers_with("DEMITASSE_PROFILE_TRACE", path), testing::ExitedWithCode(0),
              "^$");
  const std::string trace = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  std::remove(path.c_str());
  EXPECT_TRUE(trace.starts_with(R"({"traceEvents":[)")) << trace;
  const size_t last = trace.find(R"("layer":"accumulate")");
  ASSERT_NE(last, std::string::npos) << trace;
  EXPECT_LT(trace.rfind(R"("layer":"project")"), last) << trace;
}

}  // namespace
}  // namespace demitasse::engine_tests

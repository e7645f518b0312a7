// The DEMITASSE_* variables that choose kernels and threads. Each is read once, so each case runs
// in a new process.
#include <cstdio>
#include <cstdlib>

#include "ops/expect.h"

namespace demitasse::engine_tests {
namespace {

constexpr int kRefused = 3;

[[noreturn]] void run_an_op_with(const char* name, const std::string& value) {
  setenv(name, value.c_str(), 1);
  try {
    const double total = sum(ones({1000})).item();
    std::fprintf(stderr, "%g by %s on %d threads", total, instruction_set().c_str(), num_threads());
  } catch (const ValueError& error) {
    std::fputs(error.what(), stderr);
    std::_Exit(kRefused);
  }
  std::_Exit(0);
}

class Settings : public testing::Test {
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(Settings, ChooseTheInstructionSetAndTheThreads) {
  for (const std::string& name : supported_instruction_sets()) {
    EXPECT_EXIT(run_an_op_with("DEMITASSE_ISA", name), testing::ExitedWithCode(0),
                "1000 by " + name + " on");
  }
  EXPECT_EXIT(run_an_op_with("DEMITASSE_NUM_THREADS", "5"), testing::ExitedWithCode(0),
              "1000 by .* on 5 threads");
}

TEST_F(Settings, AnUnknownValueIsRefusedByName) {
  const std::vector<std::pair<const char*, std::string>> mistakes = {
      {"DEMITASSE_ISA", "sse9"},
      {"DEMITASSE_NUM_THREADS", "0"},
      {"DEMITASSE_NUM_THREADS", "2x"},
      {"DEMITASSE_PROFILE", "yes"},
      {"DEMITASSE_PROFILE_TRACE", testing::TempDir() + "no/such/folder/trace"}};
  for (const auto& [name, value] : mistakes) {
    EXPECT_EXIT(run_an_op_with(name, value), testing::ExitedWithCode(kRefused),
                std::string(name) + ".*" + value);
  }
}

}  // namespace
}  // namespace demitasse::engine_tests

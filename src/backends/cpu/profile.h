// Timing the steps of a plan, for DEMITASSE_PROFILE and DEMITASSE_PROFILE_TRACE.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/cpu/scheduling/plan.h"

namespace demitasse::cpu {

class Profile {
 public:
  struct Row {
    std::string name;
    std::string layer;
    std::string implementation;
    /// Of one run.
    double flops = 0;
    double bytes = 0;
    int64_t slabs = 1;
    int64_t tasks = 1;
    /// Over all runs. A slab's time counts as its team's share of the clock.
    double seconds = 0;
    int64_t calls = 0;
    /// How many calls of it, or of others in its stage, run at once.
    int teams = 1;
  };
  /// A thread of -1 stands for all. Times are in nanoseconds.
  struct Event {
    size_t row;
    int thread;
    int64_t start;
    int64_t end;
  };

  /// Null unless profiling is on. The profile is reported when the process exits.
  static std::shared_ptr<Profile> start(const Plan& plan);
  static int64_t now();

  int64_t begin_run();
  void add_step(size_t row, int thread, int64_t start);
  void end_run(int64_t start);

  std::vector<Row> rows;
  /// Those of the last run.
  std::vector<Event> events;
  int64_t runs = 0;
  double seconds = 0;

 private:
  std::mutex mutex_;
  bool warm_ = false;
};

using Profiles = std::vector<std::shared_ptr<Profile>>;

/// Tables by kernel, by layer and by step, for the programs that took most time.
std::string profile_report(Profiles profiles);
/// The last run of each program, in Chrome's trace format, which Perfetto opens.
std::string chrome_trace(const Profiles& profiles);

}  // namespace demitasse::cpu

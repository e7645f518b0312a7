// Timing every task on one core, so that bench/scaling.py can replay a run for more cores.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace demitasse::rehearsal {

struct Event {
  enum class Kind : uint8_t {
    /// A stage begins. `size` is the bytes that it reads and writes outside its slabs.
    kStage,
    /// Tasks are handed out to `size` threads, or teams.
    kFork,
    kTask,
    kJoin,
    /// A program has ended. `size` is the bytes of its arena.
    kEnd,
  };

  Kind kind;
  int64_t nanoseconds;
  int64_t size;
  std::string name;
};

/// From now on the calling thread runs all of its tasks itself, and notes when each begins.
void start();
/// Ends that.
std::vector<Event> finish();

bool is_on();
void note(Event::Kind kind, int64_t size = 0, std::string_view name = {});

}  // namespace demitasse::rehearsal

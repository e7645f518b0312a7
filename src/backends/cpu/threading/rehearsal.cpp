#include "backends/cpu/threading/rehearsal.h"

#include <chrono>
#include <utility>

namespace demitasse::rehearsal {
namespace {

/// Room enough that growing the list does not count as some task's time.
constexpr size_t kExpectedEvents = 1 << 18;

thread_local bool on = false;
thread_local std::vector<Event> events;

}  // namespace

void start() {
  events.resize(kExpectedEvents);
  events.clear();
  on = true;
}

std::vector<Event> finish() {
  on = false;
  return std::exchange(events, {});
}

bool is_on() { return on; }

void note(Event::Kind kind, int64_t size, std::string_view name) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  events.push_back({kind, now.count(), size, std::string(name)});
}

}  // namespace demitasse::rehearsal

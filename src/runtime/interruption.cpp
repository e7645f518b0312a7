#include "runtime/interruption.h"

#include <ctime>
#include <utility>

namespace demitasse::runtime {
namespace {

constexpr std::chrono::milliseconds kPeriod(100);

thread_local Interruption* current = nullptr;

/// The precise clock takes as long to read as a small loop's turn.
std::chrono::nanoseconds coarse_time() {
#ifdef CLOCK_MONOTONIC_COARSE
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
#else
  return std::chrono::steady_clock::now().time_since_epoch();
#endif
}

}  // namespace

Interruption::Interruption(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(current, this)) {}

Interruption::~Interruption() { current = outer_; }

void Interruption::check() {
  Interruption* self = current;
  if (self == nullptr || !self->should_stop_) return;
  const std::chrono::nanoseconds now = coarse_time();
  if (now < self->due_) return;
  const bool is_first = std::exchange(self->due_, now + kPeriod).count() == 0;
  if (!is_first && self->should_stop_()) throw Interrupted();
}

}  // namespace demitasse::runtime

// Each variable is a queue. A claim joins all of its queues at once, so none can wait in a circle.
#include <condition_variable>
#include <mutex>
#include <vector>

#include "ir/variable_state.h"
#include "platform/process.h"

namespace demitasse::ir {
namespace {

/// Its mutex is held only for counting.
struct Claims {
  std::mutex mutex;
  std::condition_variable changed;
  int count = 0;
  int forks = 0;
};

// Never destroyed, because other threads may still run programs while the process exits.
Claims& claims() {
  static auto* const instance = new Claims;
  return *instance;
}

void before_fork() {
  Claims& all = claims();
  std::unique_lock lock(all.mutex);
  ++all.forks;
  all.changed.wait(lock, [&] { return all.count == 0; });
}

void in_parent() {
  Claims& all = claims();
  const std::scoped_lock lock(all.mutex);
  --all.forks;
  all.changed.notify_all();
}

[[maybe_unused]] const bool kForkHandlers =
    on_fork(before_fork, in_parent, [] { std::construct_at(&claims()); });

/// The claims on a variable that have to finish first.
struct Wait {
  const VariableState* variable;
  VariableState::Uses earlier;

  bool is_over() const {
    return variable->finished.reads >= earlier.reads && variable->finished.writes >= earlier.writes;
  }
};

}  // namespace

VariableLock::VariableLock(std::span<const Variable> read, std::span<const Variable> written)
    : read_(read), written_(written) {
  Claims& all = claims();
  std::unique_lock lock(all.mutex);
  all.changed.wait(lock, [&] { return all.forks == 0; });
  std::vector<Wait> waits;
  const auto note = [&](std::span<const Variable> variables, bool writes) {
    for (const Variable& variable : variables) {
      const VariableState& state = VariableState::of(variable);
      const Wait wait = {&state, {writes ? state.asked.reads : 0, state.asked.writes}};
      if (!wait.is_over()) waits.push_back(wait);
    }
  };
  if (all.count > 0) {
    note(read, false);
    note(written, true);
  }
  ++all.count;
  for (const Variable& variable : read) ++VariableState::of(variable).asked.reads;
  for (const Variable& variable : written) ++VariableState::of(variable).asked.writes;
  for (const Wait& wait : waits) all.changed.wait(lock, [&] { return wait.is_over(); });
}

VariableLock::~VariableLock() {
  Claims& all = claims();
  const std::scoped_lock lock(all.mutex);
  for (const Variable& variable : read_) ++VariableState::of(variable).finished.reads;
  for (const Variable& variable : written_) ++VariableState::of(variable).finished.writes;
  --all.count;
  all.changed.notify_all();
}

}  // namespace demitasse::ir

// Tasks that have tasks of their own.
#pragma once

#include "backends/cpu/threading/threads.h"

namespace demitasse {

namespace detail {
void run_in_teams(int64_t tasks, int teams, int team_size, TaskFunction function, const void* body);
}  // namespace detail

/// As `parallel_for`, but calls `body(task, team)`, in which a `parallel_for` runs on that team's
/// `team_size` threads.
template <typename Body>
void parallel_teams(int64_t tasks, int teams, int team_size, const Body& body) {
  detail::run_in_teams(
      tasks, teams, team_size,
      [](const void* erased, int64_t task, int team) {
        (*static_cast<const Body*>(erased))(task, team);
      },
      &body);
}

}  // namespace demitasse

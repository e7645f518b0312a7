// Running tasks on the one pool of threads.
#pragma once

#include <cstdint>

#include "base/range.h"
#include "platform/thread_count.h"

namespace demitasse {

namespace detail {
using TaskFunction = void (*)(const void* body, int64_t task, int thread);
void run_tasks(int64_t tasks, int threads, TaskFunction function, const void* body);
}  // namespace detail

/// Calls `body(task, thread)` for each task in [0, tasks), with thread in [0, threads).
///
/// Which thread gets which task varies, so `thread` may only select scratch memory: partial sums
/// belong to tasks, or runs would not repeat. If tasks throw, the earliest one's error is rethrown.
template <typename Body>
void parallel_for(int64_t tasks, int threads, const Body& body) {
  detail::run_tasks(
      tasks, threads,
      [](const void* erased, int64_t task, int thread) {
        (*static_cast<const Body*>(erased))(task, thread);
      },
      &body);
}

}  // namespace demitasse

#include "platform/thread_count.h"

#include <algorithm>
#include <atomic>

#include "base/settings.h"
#include "platform/machine.h"

namespace demitasse {
namespace {

std::atomic<int>& get_thread_count() {
  static std::atomic<int> count = integer_setting("DEMITASSE_NUM_THREADS", 1, kMaxThreadCount)
                                      .value_or(std::min(available_cores(), kMaxThreadCount));
  return count;
}

}  // namespace

int num_threads() { return get_thread_count().load(); }
void set_num_threads(int count) { get_thread_count().store(count); }

}  // namespace demitasse

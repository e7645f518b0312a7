#include "platform/process.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "platform/system.h"

namespace demitasse {
namespace {

/// macOS would give half a MiB.
constexpr size_t kMinStackBytes = size_t{8} << 20;

struct NewThread {
  std::string name;
  std::function<void()> body;
};

void* run_thread(void* argument) {
  const std::unique_ptr<NewThread> thread(static_cast<NewThread*>(argument));
  name_this_thread(thread->name.substr(0, 15));
  thread->body();
  return nullptr;
}

}  // namespace

int64_t process_id() { return getpid(); }

bool start_thread(std::string name, std::function<void()> body) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  size_t usual_bytes = 0;
  pthread_attr_getstacksize(&attributes, &usual_bytes);
  pthread_attr_setstacksize(&attributes, std::max(usual_bytes, kMinStackBytes));
  auto* thread = new NewThread{std::move(name), std::move(body)};
  pthread_t handle{};
  const bool started = pthread_create(&handle, &attributes, run_thread, thread) == 0;
  if (!started) delete thread;
  pthread_attr_destroy(&attributes);
  return started;
}

bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

}  // namespace demitasse

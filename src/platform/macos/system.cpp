// Where macOS's C library and its customs differ from those of other POSIX systems.
#include "platform/system.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "base/message.h"
#include "platform/libraries.h"
#include "platform/process.h"

namespace demitasse {
namespace {

std::atomic<int> foretold_status = 0;

}  // namespace

const char* const kCachesInHome = "Library/Caches";

std::vector<std::string> package_prefixes() { return {"/opt/homebrew"}; }

std::string library_file(std::string_view name, int version) {
  return concat("lib", name, ".", version, ".dylib");
}

void name_this_thread(const std::string& name) { pthread_setname_np(name.c_str()); }

void at_exit(void (*hook)(int status)) {
  static auto* const hooks = new std::vector<void (*)(int)>;
  hooks->push_back(hook);
  // Each call takes the latest, which is the order in which they are made.
  std::atexit([] {
    const auto latest = hooks->back();
    hooks->pop_back();
    latest(foretold_status);
  });
}

void foretell_exit_status(int status) { foretold_status = status; }

}  // namespace demitasse

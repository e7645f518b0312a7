// Where Linux's C library and its customs differ from those of other POSIX systems.
#include "platform/system.h"

#include <pthread.h>

#include <cstdlib>

#include "base/message.h"
#include "platform/libraries.h"
#include "platform/process.h"

namespace demitasse {

const char* const kCachesInHome = ".cache";

std::vector<std::string> package_prefixes() { return {}; }

std::string library_file(std::string_view name, int version) {
  return concat("lib", name, ".so.", version);
}

void name_this_thread(const std::string& name) { pthread_setname_np(pthread_self(), name.c_str()); }

void at_exit(void (*hook)(int status)) {
  on_exit([](int status, void* erased) { reinterpret_cast<void (*)(int)>(erased)(status); },
          reinterpret_cast<void*>(hook));
}

void foretell_exit_status(int /*status*/) {}

}  // namespace demitasse

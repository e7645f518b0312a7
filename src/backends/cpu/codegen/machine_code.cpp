#include "backends/cpu/codegen/machine_code.h"

#include <string_view>
#include <unordered_map>

#include "platform/executable_memory.h"

namespace demitasse::kernels::jit {
namespace {

constexpr size_t kMaxRemembered = 4096;

struct Loaded {
  std::weak_ptr<void> memory;
  size_t size = 0;
};

}  // namespace

std::shared_ptr<void> load_machine_code(std::span<const uint8_t> code) {
  // One for each thread, so that there is no lock for a fork to leave held.
  thread_local std::unordered_map<size_t, Loaded> remembered;
  if (remembered.size() > kMaxRemembered) remembered.clear();
  const std::string_view text(reinterpret_cast<const char*>(code.data()), code.size());
  Loaded& known = remembered[std::hash<std::string_view>{}(text)];
  std::shared_ptr<void> memory = known.memory.lock();
  if (!memory || std::string_view(static_cast<const char*>(memory.get()), known.size) != text) {
    memory = make_executable(code);
    known = {memory, code.size()};
  }
  return memory;
}

}  // namespace demitasse::kernels::jit

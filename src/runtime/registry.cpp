#include <algorithm>

#include "runtime/backend.h"

namespace demitasse {
namespace {

struct RegisteredBackend {
  const runtime::Backend* (*create)();
  bool (*is_selected)();
};

thread_local int host_scope_count = 0;

std::vector<RegisteredBackend>& get_registry() {
  static std::vector<RegisteredBackend> registry;
  return registry;
}

const runtime::Backend* create_selected_backend() {
  for (const RegisteredBackend& entry : get_registry()) {
    if (entry.is_selected != nullptr && entry.is_selected()) return entry.create();
  }
  return &runtime::get_host_backend();
}

}  // namespace

runtime::BackendRegistration::BackendRegistration(const Backend* (*create)(),
                                                  bool (*is_selected)()) {
  get_registry().push_back({create, is_selected});
}

const runtime::Backend& runtime::get_host_backend() {
  static const Backend* const backend =
      std::ranges::find(get_registry(), nullptr, &RegisteredBackend::is_selected)->create();
  return *backend;
}

const runtime::Backend& runtime::get_selected_backend() {
  static const Backend* const backend = create_selected_backend();
  return *backend;
}

const runtime::Backend& runtime::get_active_backend() {
  return host_scope_count > 0 ? get_host_backend() : get_selected_backend();
}

HostScope::HostScope() { ++host_scope_count; }
HostScope::~HostScope() { --host_scope_count; }

DeviceInfo device_info() { return runtime::get_selected_backend().info; }

}  // namespace demitasse

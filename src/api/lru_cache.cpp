#include "api/lru_cache.h"

#include "platform/process.h"

namespace demitasse::api {
namespace {

[[maybe_unused]] const bool kForkHandlers = on_fork(
    [] { cache_mutex().lock(); }, [] { cache_mutex().unlock(); }, [] { cache_mutex().unlock(); });

}  // namespace

std::mutex& cache_mutex() {
  static std::mutex instance;
  return instance;
}

std::string key_for(const Tensors& arguments, const kernels::Target& target) {
  std::string key;
  ir::append_key(key, target.isa);
  ir::append_key(key, target.threads);
  ir::append_key(key, arguments.size());
  for (const Tensor& argument : arguments) {
    ir::append_key(key, argument.dtype());
    ir::append_key(key, argument.shape());
  }
  return key;
}

}  // namespace demitasse::api

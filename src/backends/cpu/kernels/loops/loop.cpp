#include "backends/cpu/kernels/loops/loop.h"

#include <atomic>

#include "backends/cpu/codegen/compiled_loop.h"
#include "backends/cpu/kernels/loops/loop_interpreter.h"

namespace demitasse::kernels {
namespace {

/// A smaller loop takes about as long to set up as to run, either way.
constexpr int64_t kMinCompiledElements = 2048;

std::atomic<LoopCompilation> compilation = LoopCompilation::kWhereFaster;

}  // namespace

void set_loop_compilation(LoopCompilation choice) { compilation = choice; }

KernelPointer make_loop(LoopSpec spec, const Target& target) {
  const int64_t least = compilation == LoopCompilation::kWhereFaster ? kMinCompiledElements : 1;
  if (compilation != LoopCompilation::kNever && element_count(spec.shape) >= least) {
    if (KernelPointer compiled = jit::compile_loop(spec, target)) return compiled;
  }
  return interpret_loop(std::move(spec), target);
}

}  // namespace demitasse::kernels

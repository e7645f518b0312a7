// The choices that programs are compiled under, for tests that try several.
#pragma once

#include <string>

#include "backends/cpu/kernels/loops/loop.h"
#include "backends/cpu/scheduling/stages.h"
#include "backends/cpu/threading/threads.h"
#include "base/message.h"
#include "platform/isa.h"

namespace demitasse::engine_tests {

inline constexpr cpu::Staging kStagings[] = {cpu::Staging::kWhereFaster, cpu::Staging::kNever,
                                             cpu::Staging::kWhereLegal};

struct Compilation {
  Isa isa = active_isa();
  int threads = num_threads();
  cpu::Staging staging = cpu::Staging::kWhereFaster;
  kernels::LoopCompilation loops = kernels::LoopCompilation::kWhereFaster;

  std::string describe() const {
    const char* staged = staging == cpu::Staging::kNever        ? "never"
                         : staging == cpu::Staging::kWhereLegal ? "where legal"
                                                                : "where faster";
    return concat(name_of(isa), ", ", threads, " threads, staged ", staged, ", loop compilation ",
                  static_cast<int>(loops));
  }
};

/// While one lives, programs and eager ops are compiled its way.
class CompilationScope {
 public:
  explicit CompilationScope(const Compilation& compilation) { choose(compilation); }
  ~CompilationScope() { choose(usual_); }
  CompilationScope(const CompilationScope&) = delete;
  CompilationScope& operator=(const CompilationScope&) = delete;

 private:
  static void choose(const Compilation& compilation) {
    set_active_isa(compilation.isa);
    set_num_threads(compilation.threads);
    cpu::set_staging(compilation.staging);
    kernels::set_loop_compilation(compilation.loops);
  }

  Compilation usual_;
};

}  // namespace demitasse::engine_tests

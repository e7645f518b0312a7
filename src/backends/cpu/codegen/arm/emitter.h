// Loops in NEON.
#pragma once

#include <memory>

#include "backends/cpu/codegen/emitter.h"

namespace demitasse::kernels::jit::arm {

std::unique_ptr<Emitter> make_emitter(int entries);

}  // namespace demitasse::kernels::jit::arm

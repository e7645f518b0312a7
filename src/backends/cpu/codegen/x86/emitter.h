// Loops in AVX2 or AVX-512.
#pragma once

#include <memory>

#include "backends/cpu/codegen/emitter.h"

namespace demitasse::kernels::jit::x86 {

std::unique_ptr<Emitter> make_emitter(int vector_bytes, int entries);

}  // namespace demitasse::kernels::jit::x86

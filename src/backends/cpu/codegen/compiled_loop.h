// Loops as machine code, which keeps the values between instructions in registers.
#pragma once

#include "backends/cpu/kernels/loops/loop.h"

namespace demitasse::kernels::jit {

/// Null if this loop, this CPU or this system needs the interpreter.
KernelPointer compile_loop(LoopSpec spec, const Target& target);

}  // namespace demitasse::kernels::jit

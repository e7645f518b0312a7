#pragma once

#include "backends/cpu/kernels/loops/loop.h"

namespace demitasse::kernels {

/// Takes any loop, on any CPU.
KernelPointer interpret_loop(LoopSpec spec, const Target& target);

}  // namespace demitasse::kernels

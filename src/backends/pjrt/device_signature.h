// Which devices a traced function uses, and how its arguments and variables lie on them.
#pragma once

#include "backends/pjrt/lowering.h"
#include "runtime/traced_function.h"

namespace demitasse::runtime {

/// The mesh is that of the function's layouts. Without any, it is the first of the `devices`, or
/// all of them for `Parallelism::kData`.
pjrt::Signature device_signature(const TracedFunction& traced, int devices,
                                 Parallelism parallelism);

}  // namespace demitasse::runtime

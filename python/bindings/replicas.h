#pragma once

#include "bindings.h"

namespace demitasse::python {

void bind_replicas(nb::module_& module);

}  // namespace demitasse::python

// Tracking of loss-scaled gradients.
#pragma once

#include "bindings.h"

namespace demitasse::python {

void bind_loss_scale(nb::module_& module);

/// Records that a scaled gradient was copied to an array, which has no tag. It needs the GIL.
void note_export(const Tensor& tensor);

}  // namespace demitasse::python

// Gradients, with a choice that the public API does not offer.
#pragma once

#include "autodiff/reverse.h"
#include "demitasse/transforms.h"

namespace demitasse::api {

ValueAndGrad differentiate(const Function& function, const Tensors& arguments,
                           const std::vector<Variable>& variables, autodiff::Range range);

}  // namespace demitasse::api

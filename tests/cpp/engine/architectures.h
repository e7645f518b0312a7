// Miniatures of the models that people train, on shapes that fill no vector or tile evenly.
#pragma once

#include <vector>

#include "engine/network.h"

namespace demitasse::engine_tests {

const std::vector<Architecture>& small_architectures();
/// Large enough that stages pay for themselves, and that activations are computed again.
const std::vector<Architecture>& large_architectures();

}  // namespace demitasse::engine_tests

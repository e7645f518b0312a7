// Work that need not be done in every run or every turn of a loop, such as packing weights.
#pragma once

#include "backends/cpu/lowering/lowered.h"
#include "backends/cpu/lowering/lowering.h"

namespace demitasse::cpu {

/// Whether each step depends on steady buffers alone, and what it writes is worth keeping.
std::vector<bool> preparing_steps(const Lowered& lowered);

/// Moves the steps of `body` that depend on its steady parameters alone into `outer`, where they
/// run once, or once for many runs. `inputs` are the outer buffers of the body's parameters. What
/// those steps make becomes further parameters and inputs.
void hoist_preparation(Lowered& body, Lowering& outer, std::vector<Access>& inputs);

}  // namespace demitasse::cpu

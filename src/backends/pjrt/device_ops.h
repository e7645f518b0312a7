// Eager ops for a plugin's device, where compiling one takes longer than many runs on the host.
#pragma once

#include "backends/pjrt/plugin.h"
#include "runtime/backend.h"

namespace demitasse::runtime {

/// It runs on the CPU backend until that has cost about as much as compiling, and from then on
/// the device. DEMITASSE_EAGER=device compiles it at once.
std::unique_ptr<CompiledGraph> eager_op_for(const Backend& device, const pjrt::Plugin& plugin,
                                            const ir::Graph& graph);

}  // namespace demitasse::runtime

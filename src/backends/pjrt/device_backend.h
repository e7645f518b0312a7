// What the PJRT backend offers beyond the `Backend` interface.
#pragma once

#include "backends/pjrt/hardware.h"
#include "runtime/backend.h"

namespace demitasse::pjrt {

/// For another backend, it holds only the platform's name.
Hardware get_hardware(const runtime::Backend& backend);

/// Lowers for that many `devices`, which need not be present.
std::string lower_to_stablehlo(const runtime::TracedFunction& traced, const Hardware& hardware,
                               int devices, Parallelism parallelism);

/// Makes programs keep `variable` in `layout`, and copies its shards to the devices.
void shard_variable(const Variable& variable, const ir::Layout& layout);
/// The memory that `tensor` occupies on each of the plugin's devices. Empty if it is on none.
std::vector<size_t> get_bytes_by_device(const Tensor& tensor);

}  // namespace demitasse::pjrt

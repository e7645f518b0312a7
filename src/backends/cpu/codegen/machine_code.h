// Loading generated code, once for all the loops that have it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace demitasse::kernels::jit {

/// Gives null where the system forbids generated code. Equal code shares its pages.
std::shared_ptr<void> load_machine_code(std::span<const uint8_t> code);

}  // namespace demitasse::kernels::jit

// Choosing among the builds of a source file in isa/.
//
// Such a file is compiled once per instruction set. It keeps its code in an anonymous namespace
// and exports one table of function pointers, by specialising `table_for<Table, kIsa.features>`.
#pragma once

#include "platform/isa.h"

namespace demitasse::kernels {

template <typename Table, uint32_t kFeatures>
const Table& table_for();

template <typename Table>
const Table& dispatch([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa.has(Isa::kAvx512Bf16)) return table_for<Table, Isa::kAvx512Bf16.features>();
  if constexpr (requires { Table::kMultipliesIntegers; }) {
    if (isa.has(Isa::kAvx512Vnni)) return table_for<Table, Isa::kAvx512Vnni.features>();
  }
  if (isa.has(Isa::kAvx512)) return table_for<Table, Isa::kAvx512.features>();
  if (isa.has(Isa::kAvx2)) return table_for<Table, Isa::kAvx2.features>();
#elif defined(__aarch64__)
  if (isa.has(Isa::kNeonBf16)) return table_for<Table, Isa::kNeonBf16.features>();
  if constexpr (requires { Table::kMultipliesIntegers; }) {
    if (isa.has(Isa::kNeonDot)) return table_for<Table, Isa::kNeonDot.features>();
  }
  if (isa.has(Isa::kNeon)) return table_for<Table, Isa::kNeon.features>();
#endif
  return table_for<Table, Isa::kBaseline.features>();
}

}  // namespace demitasse::kernels

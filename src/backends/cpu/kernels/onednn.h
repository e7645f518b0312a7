// Dense products by oneDNN, for the CPUs on which it is faster than the engine's own kernels.
#pragma once

#include "backends/cpu/kernels/conv/convolution.h"
#include "backends/cpu/kernels/gemm/matmul.h"

namespace demitasse::kernels {

enum class OnednnUse : uint8_t {
  /// For bfloat16 and int8 on AMX.
  kWhereFaster,
  /// Wherever it has more than reference code.
  kAlways,
  kNever,
};

/// By DEMITASSE_ONEDNN.
OnednnUse onednn_use();
/// Whether the engine was built with oneDNN, and can load it.
bool has_onednn();

/// Nothing if the engine's own kernels should run.
std::optional<ConvMethod> onednn_method(const Target& target, const Convolution& conv,
                                        OnednnUse use);
std::optional<MatmulMethod> onednn_method(const Target& target, const Matmul& matmul,
                                          bool b_may_be_weights, OnednnUse use);

}  // namespace demitasse::kernels

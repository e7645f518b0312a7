#include "backends/cpu/kernels/onednn.h"

#include "base/settings.h"

namespace demitasse::kernels {

OnednnUse onednn_use() {
  static const auto use = static_cast<OnednnUse>(
      choice_setting("DEMITASSE_ONEDNN", {"auto", "always", "never"}).value_or(0));
  return use;
}

// A build with oneDNN has the rest in onednn/.
#ifndef DEMITASSE_HAS_ONEDNN
bool has_onednn() { return false; }

std::optional<ConvMethod> onednn_method(const Target&, const Convolution&, OnednnUse) {
  return std::nullopt;
}

std::optional<MatmulMethod> onednn_method(const Target&, const Matmul&, bool, OnednnUse) {
  return std::nullopt;
}
#endif

}  // namespace demitasse::kernels

#include "loss_scale.h"

#include <unordered_set>

#include "ops/loss_scale.h"

namespace demitasse::python {
namespace {

/// The optimizers with a scaled gradient that was exported since they last applied a tagged one.
std::unordered_set<int64_t> exporting_scalers;

bool has_exported_gradient(int64_t scaler, const Tensors& applied) {
  for (const Tensor& gradient : applied) {
    const ir::GradientKind kind = ir::TensorState::of(gradient).loss_scale.gradient;
    if (kind != ir::GradientKind::kNone) exporting_scalers.erase(scaler);
  }
  return exporting_scalers.contains(scaler);
}

}  // namespace

void note_export(const Tensor& tensor) {
  const ir::LossScaleTag& tag = ir::TensorState::of(tensor).loss_scale;
  if (tag.gradient == ir::GradientKind::kScaled && !tag.gradient_scaler.is_legacy) {
    exporting_scalers.insert(tag.gradient_scaler.number);
  }
}

void bind_loss_scale(nb::module_& module) {
  module.def("mark_loss_scale", ops::mark_loss_scale);
  module.def("unscale", [](const Tensor& gradient, const Tensor& scale, int64_t scaler,
                           double scale_value, bool expects_scaled, bool is_final) {
    return ops::unscale(gradient, scale,
                        {scaler, ops::round_log2(scale_value), expects_scaled, is_final});
  });
  module.def("has_exported_gradient", has_exported_gradient);
}

}  // namespace demitasse::python

#include "ops/loss_scale.h"

#include <algorithm>
#include <cmath>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_first_type(const Op& /*op*/, const Types& operands, const Attributes& /*attributes*/) {
  return {operands[0]};
}

Tensors pass_cotangent(const Backward& backward) { return backward.cotangents; }

Tensors take_first_operand(const Tensors& operands, const Attributes& /*attributes*/) {
  return {operands[0]};
}

Tensors unscale_gradient(const Backward& backward) {
  return {ir::apply(kUnscale, {backward.cotangent(), backward.inputs[1], backward.inputs[2]},
                    backward.attributes)};
}

Tensors decompose_unscale(const Tensors& operands, const Attributes& attributes) {
  if (attributes.flag("skips")) return {operands[0]};
  const Tensor dividend = widen(operands[0]);
  return {loose_cast(dividend / cast(operands[1], dividend.dtype()), operands[0].dtype())};
}

int8_t find_constant_log2(const Tensor& target, const ir::Trace& trace) {
  if (!trace.owns(target)) return 0;
  const ir::Node& product = trace.graph().producer(ir::TensorState::of(target).value);
  if (!product.is(kMultiply)) return 0;
  for (const ir::ValueId operand : product.operands) {
    const Tensor& factor = trace.tensor_of(operand);
    if (trace.graph().producer(operand).is(ir::kConstant) && factor.size() == 1) {
      return round_log2(factor.item());
    }
  }
  return 0;
}

}  // namespace

const Op kMarkLossScale("mark_loss_scale", OpKind::kOther, infer_first_type, pass_cotangent,
                        {.decompose = take_first_operand});
const Op kMarkGradient("mark_gradient", OpKind::kOther, infer_first_type, pass_cotangent,
                       {.decompose = take_first_operand});
const Op kUnscale("unscale", OpKind::kOther, infer_first_type, unscale_gradient,
                  {.decompose = decompose_unscale});

Tensor mark_loss_scale(const Tensor& scale, int64_t scaler, bool is_legacy) {
  return ir::apply(kMarkLossScale, {scale},
                   {{"scaler", scaler}, {"is_legacy", int64_t{is_legacy}}});
}

Tensors mark_gradients(Tensors gradients, const Tensors& targets, const Tensors& cotangents,
                       const ir::Trace& trace) {
  if (targets.empty()) return gradients;
  const Attributes attributes = {{"constant_log2", int64_t{find_constant_log2(targets[0], trace)}}};
  Tensors operands(1);
  // An enclosing tape must not see a path from the targets to their gradients.
  for (const Tensor& target : targets) operands.push_back(stop_gradient(target));
  for (const Tensor& cotangent : cotangents) operands.push_back(stop_gradient(cotangent));
  for (Tensor& gradient : gradients) {
    if (!gradient.defined()) continue;
    operands[0] = gradient;
    gradient = ir::apply(kMarkGradient, operands, attributes);
  }
  return gradients;
}

Tensor unscale(const Tensor& gradient, const Tensor& scale, const UnscaleOptions& options) {
  if (!is_float(gradient.dtype()) || scale.rank() != 0) {
    fail<TypeError>("unscale", "expected a float gradient and a scalar scale, got ",
                    gradient.type(), " and ", scale.type());
  }
  return ir::apply(kUnscale, {gradient, scale, gradient},
                   {{"scaler", options.scaler},
                    {"scale_log2", options.scale_log2},
                    {"expects_scaled", int64_t{options.expects_scaled}},
                    {"is_final", int64_t{options.is_final}}});
}

int8_t round_log2(double number) {
  const double exponent = std::round(std::log2(std::abs(number)));
  return static_cast<int8_t>(std::isfinite(exponent) ? std::clamp(exponent, -127.0, 127.0) : 0);
}

}  // namespace demitasse::ops

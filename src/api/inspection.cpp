#include "api/inspection.h"

#include "base/message.h"
#include "demitasse/ops.h"
#include "demitasse/transforms.h"

namespace demitasse::api {
namespace {

using ir::TensorState;

/// While one lives, ops are neither recorded nor observed.
struct Aside {
  EagerScope eager;
  ir::Observer::Scope unobserved{nullptr};
};

std::pair<uint64_t, ir::ValueId> key_of(const Tensor& tensor) {
  const TensorState& state = TensorState::of(tensor);
  return {state.trace, state.value};
}

}  // namespace

Tensor Origin::exact_result() const {
  if (call.op == nullptr) return result;
  const Aside aside;
  Tensors operands = call.operands;
  for (Tensor& operand : operands) {
    if (is_float(operand.dtype())) operand = cast(operand, DType::kFloat64);
  }
  const ir::Attributes attributes = call.attributes.with("dtype", DType::kFloat64);
  return ir::apply_multiple(*call.op, operands, attributes)[result_index];
}

Inspection::Worst Inspection::worst_in(const Tensor& tensor) {
  const Aside aside;
  if (!is_float(tensor.dtype()) || all(isfinite(tensor)).item() != 0) return Worst::kFinite;
  const Tensor largest = max(tensor);
  if (isnan(largest).item() != 0) return Worst::kNan;
  return (isinf(largest) & (largest > 0)).item() != 0 ? Worst::kInfinity : Worst::kNegativeInfinity;
}

const Inspection::Taint* Inspection::taint_of(const Tensor& tensor) const {
  const auto found = taints_.find(TensorState::of(tensor).buffer.get());
  return found == taints_.end() || found->second.buffer.expired() ? nullptr : &found->second;
}

void Inspection::taint(const Tensor& tensor, Worst worst, std::shared_ptr<const Origin> origin) {
  const std::shared_ptr<Buffer>& buffer = TensorState::of(tensor).buffer;
  taints_.insert_or_assign(buffer.get(), Taint{buffer, worst, std::move(origin)});
}

void Inspection::name_source(const Tensor& tensor, const std::string& name) {
  const Worst worst = worst_in(tensor);
  if (worst == Worst::kFinite) return;
  taint(tensor, worst, std::make_shared<Origin>(Origin{.source = name, .result = tensor}));
}

std::shared_ptr<const Origin> Inspection::origin_of(const Tensor& tensor) const {
  const Taint* found = taint_of(tensor);
  return found != nullptr ? found->origin : nullptr;
}

void Inspection::ran(const ir::Call& call, const Tensors& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Worst worst = worst_in(results[i]);
    if (worst == Worst::kFinite) continue;
    const Taint* inherited = nullptr;
    for (const Tensor& operand : call.operands) {
      const Taint* found = taint_of(operand);
      if (found != nullptr && (inherited == nullptr || found->worst > inherited->worst)) {
        inherited = found;
      }
    }
    taint(results[i], worst,
          inherited != nullptr ? inherited->origin
                               : std::make_shared<Origin>(Origin{.call = call,
                                                                 .layer = current_layer(),
                                                                 .differentiated = differentiated_,
                                                                 .result = results[i],
                                                                 .result_index = i}));
  }
}

void Inspection::keep_gradient(const Tensor& tensor) {
  gradients_.try_emplace(key_of(tensor));
  if (const auto& logits = TensorState::of(tensor).logits) keep_gradient(logits->tensor);
}

Tensor Inspection::gradient_of(const Tensor& tensor) const {
  const auto found = gradients_.find(key_of(tensor));
  if (found != gradients_.end() && found->second.defined()) return found->second;
  const auto& logits = TensorState::of(tensor).logits;
  return logits ? gradient_of(logits->tensor) : Tensor();
}

void Inspection::reached(const Tensor& value, const Tensor& gradient) {
  const auto found = gradients_.find(key_of(value));
  if (found != gradients_.end()) found->second = gradient;
}

}  // namespace demitasse::api

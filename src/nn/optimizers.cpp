#include "demitasse/nn/optimizers.h"

#include "base/message.h"
#include "demitasse/demitasse.h"

namespace demitasse::nn {

Optimizer::Optimizer(double learning_rate, std::vector<std::string> slots)
    : slots_(std::move(slots)) {
  variables_.emplace("learning_rate", zeros({}));
  variables_.emplace("steps", zeros({}, DType::kInt64));
  set_learning_rate(learning_rate);
}

void Optimizer::set_learning_rate(double rate) {
  if (!(rate >= 0)) fail("optimizer", "the learning rate cannot be ", rate);
  variables_.at("learning_rate").assign(cast(rate, DType::kFloat32));
}

void Optimizer::prepare(const NamedVariables& weights) {
  const EagerScope eager;
  const HostScope host;
  for (const auto& [name, weight] : weights) {
    for (const std::string& slot : slots_) {
      const std::string path = concat(name, ".", slot);
      if (!variables_.contains(path))
        variables_.emplace(path, zeros(weight.type().shape, weight.type().dtype));
    }
  }
}

void Optimizer::apply(const NamedVariables& weights, const Tensors& gradients) {
  if (gradients.size() != weights.size())
    fail("optimizer", "there are ", gradients.size(), " gradients for ", weights.size(),
         " weights");
  auto gradient = gradients.begin();
  for (const auto& [name, weight] : weights) {
    if (gradient->defined() && gradient->shape() != weight.type().shape) {
      fail("optimizer", "the gradient ", gradient->type(), " does not suit '", name, "', a ",
           weight.type());
    }
    ++gradient;
  }
  prepare(weights);
  const LayerScope scope("optimizer");
  const Variable& steps = variables_.at("steps");
  steps.assign(steps.read() + 1);
  const Tensor rate = variables_.at("learning_rate").read(),
               step = cast(steps.read(), DType::kFloat32);
  gradient = gradients.begin();
  for (const auto& [name, weight] : weights) {
    std::vector<Variable> slots;
    slots.reserve(slots_.size());
    for (const std::string& slot : slots_) slots.push_back(variables_.at(concat(name, ".", slot)));
    if (gradient->defined())
      update(weight, cast(*gradient, weight.type().dtype), slots, rate, step);
    ++gradient;
  }
}

Sgd::Sgd(double learning_rate, double momentum)
    : Optimizer(learning_rate, std::vector<std::string>(momentum > 0 ? 1 : 0, "momentum")),
      momentum_(momentum) {
  if (!(momentum >= 0 && momentum <= 1))
    fail("Sgd", "the momentum must lie in [0, 1], but is ", momentum);
}

void Sgd::update(const Variable& weight, const Tensor& gradient, const std::vector<Variable>& slots,
                 const Tensor& learning_rate, const Tensor& /*step*/) const {
  Tensor change = gradient * -learning_rate;
  if (!slots.empty()) {
    change = change + slots[0].read() * momentum_;
    slots[0].assign(change);
  }
  weight.assign(weight.read() + change);
}

AdamW::AdamW(double learning_rate, const AdamWOptions& options)
    : Optimizer(learning_rate, {"momentum", "velocity"}), options_(options) {
  for (const double beta : {options.beta1, options.beta2}) {
    if (!(beta >= 0 && beta < 1)) fail("AdamW", "each beta must lie in [0, 1), but one is ", beta);
  }
}

void AdamW::update(const Variable& weight, const Tensor& gradient,
                   const std::vector<Variable>& slots, const Tensor& learning_rate,
                   const Tensor& step) const {
  const auto& [decay, beta1, beta2, epsilon] = options_;
  const Tensor momentum = slots[0].read() + (gradient - slots[0].read()) * (1 - beta1);
  const Tensor velocity = slots[1].read() + (square(gradient) - slots[1].read()) * (1 - beta2);
  slots[0].assign(momentum);
  slots[1].assign(velocity);
  const Tensor rate = learning_rate * sqrt(1 - power(beta2, step)) / (1 - power(beta1, step));
  const Tensor decayed =
      decay == 0 ? weight.read() : weight.read() - weight.read() * (learning_rate * decay);
  weight.assign(decayed - momentum * rate / (sqrt(velocity) + epsilon));
}

}  // namespace demitasse::nn

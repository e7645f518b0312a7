#include "demitasse/nn/trainer.h"

#include <algorithm>

#include "demitasse/distributed.h"
#include "demitasse/files.h"
#include "distributed/world.h"
#include "ops/support.h"

namespace demitasse::nn {
namespace {

std::vector<Variable> values_of(const NamedVariables& variables) {
  std::vector<Variable> values;
  for (const auto& entry : variables) values.push_back(entry.second);
  return values;
}

void assign_from(const std::string& path, NamedVariables wanted, const NamedVariables& optional) {
  const std::map<std::string, Tensor> found = load_safetensors(path).tensors;
  if (std::ranges::any_of(optional,
                          [&](const auto& entry) { return found.contains(entry.first); })) {
    wanted.insert(optional.begin(), optional.end());
  }
  for (const auto& [name, variable] : wanted) {
    if (!found.contains(name)) throw ValueError(concat(path, " lacks '", name, "'."));
    if (found.at(name).type() != variable.type()) {
      throw ValueError(concat(path, " holds '", name, "' as ", found.at(name).type(), ", not ",
                              variable.type(), "."));
    }
  }
  for (const auto& [name, variable] : wanted) variable.assign(found.at(name));
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  return mean(sparse_categorical_crossentropy(labels, ops::widen(logits), true));
}

Tensor mean_squared_error(const Tensor& output, const Tensor& target) {
  if (output.shape() != target.shape()) {
    fail("mean_squared_error", "the output ", output.type(), " and the target ", target.type(),
         " differ in shape");
  }
  return mean(square(ops::widen(output) - target));
}

Trainer::Trainer(Module& model, Optimizer& optimizer, Loss loss, std::optional<LossScaling> scaling)
    : model_(model),
      optimizer_(optimizer),
      loss_(std::move(loss)),
      scaling_(scaling || !model.uses(DType::kFloat16) ? scaling : LossScaling()),
      weights_(model.trainable_variables()),
      scale_(full({}, scaling_ ? scaling_->initial_scale : 1, DType::kFloat32)),
      good_steps_(zeros({}, DType::kInt32)),
      step_(jit([this](const Tensors& batch) { return traced_step(batch); }, Parallelism::kData)),
      predict_(jit([this](const Tensors& batch) { return Tensors{model_(batch[0])}; },
                   Parallelism::kData)) {
  if (scaling_ && !(scaling_->initial_scale > 0 && scaling_->growth_steps > 0)) {
    fail("Trainer", "the initial scale and the growth steps must be positive");
  }
  optimizer.prepare(weights_);
}

Tensors Trainer::traced_step(const Tensors& batch) {
  if (weights_.empty()) fail("Trainer", "the model has no trainable weights");
  const auto forward = [&](const Tensors& /*none*/) {
    const Tensor loss = ops::widen(loss_(model_(batch[0], true), batch[1]));
    return Tensors{scaling_ ? loss * scale_.read() : loss, loss};
  };
  ValueAndGrad result = value_and_grad(forward, {}, values_of(weights_));
  if (!scaling_) {
    optimizer_.apply(weights_, result.variable_grads);
    return {result.outputs[1]};
  }
  const Tensor scale = scale_.read();
  Tensor finite = true;
  for (Tensor& gradient : result.variable_grads) {
    if (!gradient.defined()) continue;
    finite = finite & all(isfinite(gradient));
    gradient = gradient / scale;
  }
  const auto update = [&] {
    optimizer_.apply(weights_, result.variable_grads);
    return Tensors{};
  };
  cond(finite, update, [] { return Tensors{}; });
  const Tensor streak = where(finite, good_steps_.read() + 1, 0);
  const Tensor grows = streak >= scaling_->growth_steps;
  good_steps_.assign(where(grows, 0, streak));
  scale_.assign(where(finite, where(grows & isfinite(scale * 2), scale * 2, scale), scale / 2));
  return {result.outputs[1]};
}

double Trainer::step(const Tensor& input, const Tensor& target) {
  if (input.size() == 0) fail("Trainer", "the batch ", input.type(), " is empty");
  return step_({input, target})[0].item();
}

Tensor Trainer::predict(const Tensor& input) const { return predict_({input})[0]; }
double Trainer::loss_scale() const { return scale_.read().item(); }

NamedVariables Trainer::training_state() const {
  NamedVariables state;
  for (const auto& [name, variable] : optimizer_.variables())
    state.emplace("optimizer/" + name, variable);
  if (scaling_)
    state.insert({{"loss_scaling/scale", scale_}, {"loss_scaling/good_steps", good_steps_}});
  return state;
}

void Trainer::save(const std::string& path) const {
  Checkpoint checkpoint;
  for (const NamedVariables& group : {model_.variables(), training_state()}) {
    for (const auto& [name, variable] : group) checkpoint.tensors[name] = variable.read();
  }
  save_safetensors(path, checkpoint);
}

void Trainer::load(const std::string& path) {
  NamedVariables variables = model_.variables(), state = training_state();
  std::string error;
  try {
    if (distributed::rank() == 0) assign_from(path, variables, state);
  } catch (const ValueError& refusal) {
    error = refusal.what();
  }
  error = mpi::announce("the loading of a checkpoint", error);
  if (!error.empty()) throw ValueError(error);
  variables.merge(state);
  distributed::broadcast(values_of(variables));
}

}  // namespace demitasse::nn

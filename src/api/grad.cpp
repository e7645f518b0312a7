#include "api/grad.h"

#include <optional>

#include "base/message.h"
#include "demitasse/ops/creation.h"
#include "ops/loss_scale.h"

namespace demitasse {
namespace {

using ir::Trace;

Tensor watch(const Tensor& x) {
  if (!is_float(x.dtype())) fail<TypeError>("grad", "a ", x.type(), " has no gradient");
  return ir::apply(ir::kWatch, {x});
}

/// The enclosing trace, or else a new `recording`.
Trace& trace_to_differentiate(std::optional<Trace>& recording) {
  Trace* const enclosing = Trace::current();
  return enclosing != nullptr ? *enclosing : recording.emplace(Trace::Mode::kRecording);
}

}  // namespace

ValueAndGrad api::differentiate(const Function& function, const Tensors& arguments,
                                const std::vector<Variable>& variables, autodiff::Range range) {
  std::optional<Trace> recording;
  Trace& trace = trace_to_differentiate(recording);

  ValueAndGrad result;
  Tensors watched;
  {
    const Trace::Scope scope(&trace);
    for (const Tensor& argument : arguments) watched.push_back(watch(argument));
    const Tensors inputs = watched;
    for (const Variable& variable : variables) {
      watched.push_back(watch(variable.read()));
      trace.bind(variable, watched.back());
    }
    result.outputs = function(inputs);
  }
  if (result.outputs.empty()) fail("grad", "the function returned nothing to differentiate");
  const Tensor loss = result.outputs.front();
  if (!is_float(loss.dtype()) || loss.size() != 1) {
    fail("grad", "the function's first output must be a float scalar, not a ", loss.type());
  }

  // Only an enclosing trace needs the backward ops recorded.
  const Tensors seeds = {ones_like(loss)};
  const Tensors gradients = ops::mark_gradients(
      autodiff::backpropagate(trace, watched, {loss}, seeds, range), {loss}, seeds, trace);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (i >= arguments.size()) {
      result.variable_grads.push_back(gradients[i]);
    } else {
      result.argument_grads.push_back(gradients[i].defined() ? gradients[i]
                                                             : zeros_like(watched[i]));
    }
  }
  return result;
}

ValueAndGrad value_and_grad(const Function& function, const Tensors& arguments,
                            const std::vector<Variable>& variables) {
  return api::differentiate(function, arguments, variables, autodiff::Range::kNarrow);
}

Function grad(Function function) {
  return [function = std::move(function)](const Tensors& arguments) {
    return value_and_grad(function, arguments).argument_grads;
  };
}

ValueAndTangent jvp(const Function& function, const Tensors& arguments, const Tensors& tangents) {
  if (tangents.size() != arguments.size()) {
    fail("jvp", "there are ", tangents.size(), " tangents for ", arguments.size(), " arguments");
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (tangents[i].shape() != arguments[i].shape()) {
      fail("jvp", "the tangent ", tangents[i].type(), " does not suit ", arguments[i].type());
    }
  }
  std::optional<Trace> recording;
  Trace& trace = trace_to_differentiate(recording);

  // The backward pass is linear in its cotangents, so its own gradient is the forward derivative.
  ValueAndTangent result;
  Tensors inputs, floats, cotangents, gradients, directions;
  {
    const Trace::Scope scope(&trace);
    for (const Tensor& argument : arguments) inputs.push_back(watch(argument));
    result.outputs = function(inputs);
    for (const Tensor& output : result.outputs) {
      if (!is_float(output.dtype())) continue;
      floats.push_back(output);
      cotangents.push_back(watch(zeros_like(output)));
    }
    const Tensors found = autodiff::backpropagate(trace, inputs, floats, cotangents);
    for (size_t i = 0; i < found.size(); ++i) {
      if (!found[i].defined()) continue;
      gradients.push_back(found[i]);
      directions.push_back(tangents[i]);
    }
  }
  const Tensors slopes = autodiff::backpropagate(trace, cotangents, gradients, directions);
  auto next = slopes.begin();
  for (const Tensor& output : result.outputs) {
    const Tensor slope = is_float(output.dtype()) ? *next++ : Tensor();
    result.tangents.push_back(slope.defined() ? slope : zeros_like(output));
  }
  return result;
}

}  // namespace demitasse

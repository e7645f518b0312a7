#include "random_graphs/recipe.h"

#include <algorithm>

#include "base/message.h"
#include "engine/network.h"

namespace demitasse::random_graphs {

std::vector<int> Recipe::inputs() const {
  std::vector<int> found;
  for (int node = 0; node < std::ssize(nodes); ++node) {
    if (!nodes[node].operation) found.push_back(node);
  }
  return found;
}

Tensors Recipe::arguments(DType as) const {
  Tensors values;
  for (const int node : inputs()) {
    values.push_back(cast(nodes[node].value, nodes[node].is_wide ? compute_type(as) : as));
  }
  return values;
}

Tensors Recipe::forward(const Tensors& arguments, DType as, const Hook& hook) const {
  Tensors values;
  auto argument = arguments.begin();
  for (const Node& node : nodes) {
    Tensors operands;
    for (const int operand : node.operands) operands.push_back(values[operand]);
    const Tensor value = node.operation ? node.operation(operands, as) : *argument++;
    values.push_back(hook ? hook(static_cast<int>(values.size()), value) : value);
  }
  Tensors results;
  Tensor loss = zeros({}, compute_type(as));
  for (const int output : outputs) {
    const Tensor& y = results.emplace_back(values[output]);
    loss = loss + sum(y * engine_tests::noise(y.shape(), output, loss.dtype()));
  }
  results.push_back(loss);
  return results;
}

Tensors Recipe::run(const Tensors& arguments, DType as, const Hook& hook) const {
  if (watched.empty()) {
    Tensors results = forward(arguments, as, hook);
    results.pop_back();
    return results;
  }
  const std::vector<int> all_inputs = inputs();
  const auto place_of = [&](int node) {
    return std::ranges::find(all_inputs, node) - all_inputs.begin();
  };
  Tensors varied;
  for (const int node : watched) varied.push_back(arguments[place_of(node)]);
  const auto loss_first = [&](const Tensors& x) {
    Tensors all = arguments;
    for (size_t i = 0; i < x.size(); ++i) all[place_of(watched[i])] = x[i];
    Tensors results = forward(all, as, hook);
    std::ranges::rotate(results, results.end() - 1);
    return results;
  };
  const ValueAndGrad found = value_and_grad(loss_first, varied);
  Tensors results(found.outputs.begin() + 1, found.outputs.end());
  results.insert(results.end(), found.argument_grads.begin(), found.argument_grads.end());
  return results;
}

std::string Recipe::describe() const {
  std::string text = concat("in ", dtype, "\n");
  for (int index = 0; index < std::ssize(nodes); ++index) {
    const Node& node = nodes[index];
    text += concat("%", index, " ", node.value.shape(), " = ", node.name);
    for (const int operand : node.operands) text += concat(" %", operand);
    text += concat(std::ranges::count(outputs, index) > 0 ? "  (output)" : "",
                   std::ranges::count(watched, index) > 0 ? "  (watched)" : "", "\n");
  }
  return text;
}

}  // namespace demitasse::random_graphs

#include "runtime/traced_function.h"

#include <unordered_map>

#include "ir/trace.h"
#include "ir/variable_state.h"

namespace demitasse::runtime {

std::vector<int> TracedFunction::overwritten_parameters() const {
  std::unordered_map<const ir::VariableState*, int> positions;
  for (size_t i = 0; i < read.size(); ++i) {
    positions[&ir::VariableState::of(read[i])] = static_cast<int>(argument_count() + i);
  }
  std::vector<int> parameters;
  for (const Variable& variable : written) {
    const auto found = positions.find(&ir::VariableState::of(variable));
    parameters.push_back(found == positions.end() ? -1 : found->second);
  }
  return parameters;
}

std::vector<bool> TracedFunction::batch_parameters() const {
  std::vector<bool> in_batch(graph.parameters.size());
  int64_t rows = -1;
  for (size_t i = 0; i < argument_count(); ++i) {
    const Shape& shape = graph.type(graph.parameters[i]).shape;
    if (shape.empty()) continue;
    if (rows < 0) rows = shape[0];
    in_batch[i] = shape[0] == rows && rows > 0;
  }
  return in_batch;
}

Tensors TracedFunction::run_inline(Tensors arguments) const {
  for (const Variable& variable : read) arguments.push_back(variable.read());
  Tensors outputs = ir::replay(graph, arguments);
  for (size_t i = 0; i < written.size(); ++i) written[i].assign(outputs[result_count() + i]);
  outputs.resize(result_count());
  return outputs;
}

TracedFunction trace_function(const Function& function, const ir::Types& argument_types) {
  ir::Trace trace(ir::Trace::Mode::kProgram);
  const ir::Trace::Scope scope(&trace);
  Tensors outputs = function(trace.add_parameters(argument_types));
  for (const Variable& variable : trace.variables_written()) outputs.push_back(variable.read());
  trace.set_outputs(outputs);
  return {trace.finish(), trace.variables_read(), trace.variables_written()};
}

}  // namespace demitasse::runtime

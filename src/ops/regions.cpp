#include "ops/regions.h"

#include <algorithm>

#include "ir/variable_state.h"

namespace demitasse::ops {

using ir::Trace;

void check_same_types(std::string_view op, std::string_view what, const Types& a, const Types& b) {
  if (a != b) fail<TypeError>(op, what, " differ: (", comma_list(a), ") and (", comma_list(b), ")");
}

Types output_types(const ir::Region& region) { return region->types(region->outputs); }

void add_new(std::vector<Variable>& variables, const std::vector<Variable>& more) {
  for (const Variable& variable : more) {
    const auto same = [&](const Variable& other) {
      return &ir::VariableState::of(other) == &ir::VariableState::of(variable);
    };
    if (std::ranges::none_of(variables, same)) variables.push_back(variable);
  }
}

ir::Region region_of(Trace& trace, const Tensors& captures) {
  return std::make_shared<const ir::Graph>(trace.finish(captures));
}

Tensors call_in(Trace& trace, const std::function<Tensors()>& function) {
  const Trace::Scope scope(&trace);
  return function();
}

Tensors with_values(Tensors tensors, Trace& trace, const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) tensors.push_back(trace.read(variable));
  return tensors;
}

Tensors assign_last(Tensors results, const std::vector<Variable>& variables) {
  const size_t count = results.size() - variables.size();
  for (size_t i = 0; i < variables.size(); ++i) variables[i].assign(results[count + i]);
  results.resize(count);
  return results;
}

}  // namespace demitasse::ops

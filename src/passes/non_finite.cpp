#include "passes/non_finite.h"

#include <algorithm>

#include "base/shape.h"
#include "ops/support.h"

namespace demitasse::passes {

bool is_non_finite_test(const ir::Node& node) {
  const bool is_equality = node.op->name == "equal" || node.op->name == "not_equal";
  return node.op->name == "is_finite" || (is_equality && node.operands[0] == node.operands[1]);
}

std::vector<bool> find_tested_values(const ir::Graph& graph) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<bool> is_tested(graph.value_count()), is_condition(graph.value_count());
  for (size_t index = live.size(); index-- > 0;) {
    if (!live[index]) continue;
    const ir::Node& node = graph.nodes()[index];
    const bool is_elementwise =
        node.op->kind == ir::OpKind::kElementwise || node.op->kind == ir::OpKind::kView;
    const bool uses_conditions =
        is_elementwise &&
        (is_condition[node.result()] || graph.type(node.result()).dtype != DType::kBool);
    const bool tests_operands =
        std::ranges::any_of(node.results, [&](ir::ValueId result) { return is_tested[result]; }) ||
        (uses_conditions && is_non_finite_test(node) &&
         element_count(graph.type(node.result()).shape) > 1);
    for (const ir::ValueId operand : node.operands) {
      if (uses_conditions) is_condition[operand] = true;
      if (tests_operands) is_tested[operand] = true;
    }
  }
  return is_tested;
}

}  // namespace demitasse::passes

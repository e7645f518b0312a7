// Branches, and loops that a condition ends.
#include <algorithm>

#include "ops/regions.h"

namespace demitasse {
namespace {

using namespace ops;
using ir::Trace;

Tensor as_predicate(std::string_view op, const Tensor& x) {
  if (x.size() != 1) fail(op, "the condition must be a scalar, not a ", x.type());
  return reshape(cast(x, DType::kBool), {});
}

Types infer_cond(const ir::Op& op, const Types& operands, const Attributes& attributes) {
  const Types arguments(operands.begin() + 1, operands.end());
  for (const char* name : {"if_true", "if_false"}) {
    const ir::Region& region = attributes.region(name);
    check_same_types(op.name, "the operands and a branch's parameters", arguments,
                     region->types(region->parameters));
  }
  Types results = output_types(attributes.region("if_true"));
  check_same_types(op.name, "the results of the branches", results,
                   output_types(attributes.region("if_false")));
  return results;
}

Types infer_while(const ir::Op& op, const Types& operands, const Attributes& attributes) {
  const ir::Region& body = attributes.region("body");
  check_same_types(op.name, "the operands and the body's parameters", operands,
                   body->types(body->parameters));
  return output_types(body);
}

/// Runs the chosen branch again and differentiates it, so that the other contributes no NaN.
Tensors cond_gradient(const ir::Backward& backward) {
  const Tensors arguments(backward.inputs.begin() + 1, backward.inputs.end());
  const std::vector<bool> needs(backward.needs.begin() + 1, backward.needs.end());
  const auto branch = [&](const char* name) {
    return [&, name] {
      Tensors gradients = backward.pull_back(*backward.attributes.region(name), arguments,
                                             backward.cotangents, needs);
      std::erase_if(gradients, [](const Tensor& gradient) { return !gradient.defined(); });
      return gradients;
    };
  };
  const Tensors needed = cond(backward.inputs[0], branch("if_true"), branch("if_false"));
  Tensors gradients(backward.inputs.size());
  auto next = needed.begin();
  for (size_t i = 0; i < needs.size(); ++i) {
    if (needs[i]) gradients[i + 1] = *next++;
  }
  return gradients;
}

/// Runs the loop again to count its turns, and then as a scan with room for the most iterations.
Tensors while_gradient(const ir::Backward& backward) {
  const Attributes& attributes = backward.attributes;
  const int64_t length = attributes.integer("most_iterations");
  if (length < 0) {
    fail<TraceError>("while_loop", "a compiled loop of unknown length has no gradient");
  }
  const size_t carries = backward.outputs.size();
  const auto as_scan = [&](const Tensors& operands) {
    const auto call = [&](const char* region, const Tensors& state) {
      Tensors all = items_between(state, 0, carries);
      append(all, items_between(operands, carries, operands.size()));
      return ir::replay(*attributes.region(region), all);
    };
    const auto count = [&](const Tensors& state) {
      Tensors next = call("body", state);
      next.push_back(state.back() + 1);
      return next;
    };
    Tensors counted = items_between(operands, 0, carries);
    counted.push_back(scalar(0, DType::kInt64));
    const Tensor turns =
        while_loop([&](const Tensors& state) { return call("condition", state)[0]; }, count,
                   counted)
            .back();
    const auto step = [&](const Tensors& state, const Tensors& /*slices*/) {
      return Scanned{call("body", state)};
    };
    return traced_scan(step, items_between(operands, 0, carries), {}, length, false, turns).carry;
  };
  return backward.pull_back(ir::graph_of(as_scan, ir::types_of(backward.inputs)), backward.inputs,
                            backward.cotangents, backward.needs);
}

Tensors all_captures(const Trace& first, const Trace& second) {
  Tensors captures = first.captures();
  for (const Tensor& tensor : second.captures()) {
    const ir::TensorState& state = ir::TensorState::of(tensor);
    const auto same = [&](const Tensor& other) {
      const ir::TensorState& known = ir::TensorState::of(other);
      return known.trace == state.trace && known.value == state.value;
    };
    if (std::ranges::none_of(captures, same)) captures.push_back(tensor);
  }
  return captures;
}

/// `carried` are the variables that the body is known to assign.
Tensors traced_while(const std::function<Tensor(const Tensors&)>& condition, const Function& body,
                     const Tensors& state, int64_t max_iterations, std::vector<Variable> carried) {
  const auto enter = [&](Trace& trace) {
    Tensors parameters = trace.add_parameters(ir::types_of(state));
    for (const Variable& variable : carried) {
      trace.bind(variable, trace.add_parameter(variable.type()));
    }
    return parameters;
  };
  Trace step(Trace::Mode::kRegion);
  const Tensors next = call_in(step, [&] { return body(enter(step)); });
  check_same_types("while_loop", "the state and the body's results", ir::types_of(state),
                   ir::types_of(next));
  const size_t known = carried.size();
  add_new(carried, step.variables_written());
  if (carried.size() > known)
    return traced_while(condition, body, state, max_iterations, std::move(carried));
  step.set_outputs(with_values(next, step, carried));

  Trace test(Trace::Mode::kRegion);
  test.set_outputs(
      call_in(test, [&] { return Tensors{as_predicate("while_loop", condition(enter(test)))}; }));
  if (!test.variables_written().empty()) {
    fail<TraceError>("while_loop", "a compiled loop's condition cannot assign variables");
  }

  const Tensors captures = all_captures(test, step);
  Tensors operands = with_values(state, *Trace::current(), carried);
  operands.insert(operands.end(), captures.begin(), captures.end());
  const Attributes regions = {{"condition", region_of(test, captures)},
                              {"body", region_of(step, captures)},
                              {"most_iterations", max_iterations}};
  return assign_last(ir::apply_multiple(ops::kWhile, operands, regions), carried);
}

bool branches(const Types& operands, const Attributes& /*attributes*/) {
  return !operands.empty() && operands[0] == TensorType{DType::kBool, {}};
}

bool repeats(const Types& operands, const Attributes& attributes) {
  const ir::Graph &condition = *attributes.region("condition"), &body = *attributes.region("body");
  const Types state = body.types(body.outputs);
  return condition.types(condition.parameters) == operands &&
         condition.types(condition.outputs) == Types{{DType::kBool, {}}} &&
         state.size() <= operands.size() &&
         std::equal(state.begin(), state.end(), operands.begin());
}

const StoredForm kCondForm = {
    StoredForm::kAnyCount, {{"if_true", Field::kRegion}, {"if_false", Field::kRegion}}, branches};
const StoredForm kWhileForm = {
    StoredForm::kAnyCount,
    {{"condition", Field::kRegion}, {"body", Field::kRegion}, {"most_iterations", Field::kInteger}},
    repeats};

}  // namespace

const ir::Op ops::kCond("cond", ir::OpKind::kStructural, infer_cond, cond_gradient,
                        {.stored = &kCondForm});
const ir::Op ops::kWhile("while", ir::OpKind::kStructural, infer_while, while_gradient,
                         {.stored = &kWhileForm});

Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  const Tensor chosen = as_predicate("cond", predicate);
  if (chosen.has_values()) return chosen.item() != 0 ? if_true() : if_false();

  Trace first(Trace::Mode::kRegion);
  Trace second(Trace::Mode::kRegion);
  const Tensors first_results = call_in(first, if_true);
  const Tensors second_results = call_in(second, if_false);
  check_same_types("cond", "the results of the branches", ir::types_of(first_results),
                   ir::types_of(second_results));
  std::vector<Variable> written = first.variables_written();
  add_new(written, second.variables_written());
  first.set_outputs(with_values(first_results, first, written));
  second.set_outputs(with_values(second_results, second, written));

  Tensors operands = all_captures(first, second);
  const Attributes regions = {{"if_true", region_of(first, operands)},
                              {"if_false", region_of(second, operands)}};
  operands.insert(operands.begin(), chosen);
  return assign_last(ir::apply_multiple(ops::kCond, operands, regions), written);
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition, const Function& body,
                   const Tensors& state, std::optional<int64_t> max_iterations) {
  if (!is_tracing()) {
    Tensors present = state;
    for (int64_t done = 0; done < max_iterations.value_or(INT64_MAX) &&
                           as_predicate("while_loop", condition(present)).item() != 0;
         ++done) {
      present = body(present);
    }
    return present;
  }
  if (!max_iterations) return traced_while(condition, body, state, -1, {});
  if (*max_iterations <= 0) return state;
  // The last of the state counts the iterations.
  const auto own = [](const Tensors& all) { return items_between(all, 0, all.size() - 1); };
  Tensors counted = state;
  counted.push_back(scalar(0, DType::kInt64));
  return own(traced_while(
      [&](const Tensors& all) {
        return as_predicate("while_loop", condition(own(all))) & (all.back() < *max_iterations);
      },
      [&](const Tensors& all) {
        Tensors next = body(own(all));
        next.push_back(all.back() + 1);
        return next;
      },
      counted, *max_iterations, {}));
}

}  // namespace demitasse

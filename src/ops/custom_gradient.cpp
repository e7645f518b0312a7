// Values whose gradient the caller supplies.
#include "ops/custom_gradient.h"

#include "ir/trace.h"
#include "ops/support.h"

namespace demitasse {

using namespace ops;

namespace {

template <typename Item>
std::vector<Item> results_among(const std::vector<Item>& operands, const Attributes& attributes) {
  return {operands.begin(), operands.begin() + attributes.integer("results")};
}

Types infer_marker(const Op& /*op*/, const Types& operands, const Attributes& attributes) {
  return results_among(operands, attributes);
}

Tensors marker_gradient(const Backward& backward) {
  const ir::Graph& region = *backward.attributes.region("backward");
  const auto captures = static_cast<int64_t>(region.parameters.size() - backward.outputs.size());
  Tensors arguments = backward.cotangents;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor& output = backward.outputs[i];
    arguments[i] =
        arguments[i].defined() ? loose_cast(arguments[i], output.dtype()) : zeros_like(output);
  }
  arguments.insert(arguments.end(), backward.inputs.end() - captures, backward.inputs.end());
  Tensors gradients = ir::replay(region, arguments);
  gradients.insert(gradients.begin(), backward.outputs.size(), Tensor());
  return gradients;
}

/// custom_gradient(results..., arguments..., captures...) -> the first "results" operands. The
/// region "backward" maps their cotangents, and the captures, to the gradients of the arguments.
const Op kMarker("custom_gradient", OpKind::kOther, infer_marker, marker_gradient,
                 {.decompose = results_among<Tensor>});

void check_gradients(const Tensors& gradients, const Types& arguments) {
  if (gradients.size() != arguments.size()) {
    fail("custom_gradient", "there are ", gradients.size(), " gradients for ", arguments.size(),
         " arguments");
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() || !is_float(arguments[i].dtype)) continue;
    const Shape& shape = arguments[i].shape;
    if (!broadcasts_to(shape, gradients[i].shape()) &&
        !broadcasts_to(gradients[i].shape(), shape)) {
      fail("custom_gradient", "the gradient ", gradients[i].type(), " does not suit argument ", i,
           ", a ", arguments[i]);
    }
  }
}

}  // namespace

Tensors ops::with_deferred_gradient(const Tensors& results, const Tensors& arguments,
                                    Function backward) {
  ir::Trace* const trace = ir::Trace::current();
  if (trace == nullptr || is_tracing() || results.empty()) {
    return with_custom_gradient(results, arguments, backward);
  }
  Tensors operands;
  for (const Tensor& result : results) operands.push_back(stop_gradient(result));
  operands.insert(operands.end(), arguments.begin(), arguments.end());
  const int64_t callback =
      trace->add_callback([backward = std::move(backward), result_types = ir::types_of(results),
                           argument_types = ir::types_of(arguments)](Tensors cotangents) {
        for (size_t i = 0; i < cotangents.size(); ++i) {
          const auto& [dtype, shape] = result_types[i];
          cotangents[i] =
              cotangents[i].defined() ? cast(cotangents[i], dtype) : zeros(shape, dtype);
        }
        Tensors gradients = backward(cotangents);
        check_gradients(gradients, argument_types);
        for (Tensor& gradient : gradients) {
          if (gradient.defined()) gradient = widen(gradient);
        }
        gradients.insert(gradients.begin(), result_types.size(), Tensor());
        return gradients;
      });
  return ir::apply_multiple(kMarker, operands,
                            {{"results", int64_t{std::ssize(results)}}, {"callback", callback}});
}

Tensors with_custom_gradient(const Tensors& results, const Tensors& arguments,
                             const Function& backward) {
  if (ir::Trace::current() == nullptr || results.empty()) return results;
  Tensors operands;
  operands.reserve(results.size() + arguments.size());
  for (const Tensor& result : results) operands.push_back(stop_gradient(result));

  ir::Trace trace(ir::Trace::Mode::kRegion);
  {
    const ir::Trace::Scope scope(&trace);
    Tensors gradients = backward(trace.add_parameters(ir::types_of(results)));
    check_gradients(gradients, ir::types_of(arguments));
    if (!trace.variables_written().empty()) {
      fail<TraceError>("custom_gradient", "a traced gradient function cannot assign variables");
    }
    Tensors given;
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined() || !is_float(arguments[i].dtype())) continue;
      given.push_back(widen(gradients[i]));
      operands.push_back(arguments[i]);
    }
    trace.set_outputs(given);
  }
  const Tensors captures = trace.captures();
  operands.insert(operands.end(), captures.begin(), captures.end());
  const ir::Region region = std::make_shared<const ir::Graph>(trace.finish(captures));
  return ir::apply_multiple(kMarker, operands,
                            {{"results", int64_t{std::ssize(results)}}, {"backward", region}});
}

}  // namespace demitasse

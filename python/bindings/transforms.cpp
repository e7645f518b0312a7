// Gradients, programs, control flow and scopes, over Python functions of lists of tensors.
#include <nanobind/stl/pair.h>

#include "api/grad.h"
#include "bindings.h"
#include "ir/trace.h"
#include "ops/primitives.h"
#include "ops/rounding.h"
#include "platform/machine.h"
#include "runtime/traced_function.h"

namespace demitasse::python {
namespace {

using Signature = std::vector<std::pair<DType, Shape>>;

std::vector<TensorType> types_of(const Signature& signature) {
  std::vector<TensorType> types;
  types.reserve(signature.size());
  for (const auto& [dtype, shape] : signature) types.push_back({dtype, shape});
  return types;
}

/// The engine calls these only before it returns, and the caller holds the GIL until then.
Function function_of(nb::handle callable) {
  return [callable](const Tensors& arguments) { return nb::cast<Tensors>(callable(arguments)); };
}

std::function<Tensors()> branch_of(nb::handle callable) {
  return [callable] { return nb::cast<Tensors>(callable()); };
}

nb::tuple differentiate(nb::handle function, const Tensors& arguments,
                        const std::vector<Variable>& variables, bool wide) {
  const ValueAndGrad result =
      api::differentiate(function_of(function), arguments, variables,
                         wide ? autodiff::Range::kWide : autodiff::Range::kNarrow);
  nb::list variable_grads;
  for (const Tensor& gradient : result.variable_grads) {
    variable_grads.append(gradient.defined() ? nb::cast(gradient) : nb::none());
  }
  return nb::make_tuple(result.outputs, result.argument_grads, variable_grads);
}

Signature infer(nb::handle function, const Signature& signature) {
  Signature results;
  for (const TensorType& type : infer_types(function_of(function), types_of(signature))) {
    results.emplace_back(type.dtype, type.shape);
  }
  return results;
}

Tensors loop(nb::handle condition, nb::handle body, const Tensors& state,
             std::optional<int64_t> max_iterations) {
  return while_loop([condition](const Tensors& now) { return nb::cast<Tensor>(condition(now)); },
                    function_of(body), state, max_iterations);
}

using TensorsPair = std::pair<Tensors, Tensors>;

TensorsPair scan_with(nb::handle body, const Tensors& carry, const Tensors& sequences,
                      int64_t length, bool reverse) {
  const auto step = [body](const Tensors& now, const Tensors& slices) {
    const auto [next, outputs] = nb::cast<TensorsPair>(body(now, slices));
    return Scanned{next, outputs};
  };
  const auto [last, outputs] = scan(step, carry, sequences, length, reverse);
  return {last, outputs};
}

/// `stop - start`, if `stop` was traced as the sum of `start` and a constant.
std::optional<double> traced_distance(const Tensor& start, const Tensor& stop) {
  const std::optional<ir::Call> sum = ir::producer(stop, ops::kAdd);
  const ir::TensorState& first = ir::TensorState::of(start);
  for (size_t i = 0; sum && i < 2; ++i) {
    const ir::TensorState& term = ir::TensorState::of(sum->operands[i]);
    if (term.trace == first.trace && term.value == first.value) {
      return ir::constant_value(sum->operands[1 - i]);
    }
  }
  return std::nullopt;
}

/// The float32 softmax or sigmoid of the 16-bit logits behind `x`; `x` itself if it has none.
Tensor unrounded_probabilities(const Tensor& x) {
  const std::optional<ir::Logits>& logits = ir::TensorState::of(x).logits;
  if (!logits || size_of(logits->tensor.dtype()) != 2) return x;
  const Tensor wide = cast(logits->tensor, DType::kFloat32);
  return ir::with_logits(logits->axis ? softmax(wide, *logits->axis) : sigmoid(wide), *logits);
}

/// The logits of which `x` is the softmax over `axis`, or without an axis the sigmoid.
std::optional<Tensor> get_logits(const Tensor& x, std::optional<int64_t> axis) {
  const std::optional<ir::Logits>& logits = ir::TensorState::of(x).logits;
  return logits && logits->axis == axis ? std::optional(logits->tensor) : std::nullopt;
}

/// As `bind_scope`'s context, but with a name for the scope.
struct LayerContext {
  explicit LayerContext(std::string layer) : name(std::move(layer)) {}

  std::string name;
  std::optional<LayerScope> scope;
};

}  // namespace

void bind_transforms(nb::module_& module) {
  module.def("value_and_grad", differentiate, nb::arg(), nb::arg(), nb::arg(),
             nb::arg("wide") = false);
  module.def("jvp", [](nb::handle function, const Tensors& arguments, const Tensors& tangents) {
    const ValueAndTangent result = jvp(function_of(function), arguments, tangents);
    return std::pair(result.outputs, result.tangents);
  });
  module.def("with_custom_gradient", [](const Tensors& results, const Tensors& arguments,
                                        nb::handle backward) {
    return with_custom_gradient(results, arguments, [backward](const Tensors& cotangents) {
      return nb::cast<Operands>(backward(cotangents)).tensors;
    });
  });
  module.def("infer_types", infer);
  module.def("cond", [](const Tensor& predicate, nb::handle if_true, nb::handle if_false) {
    return cond(predicate, branch_of(if_true), branch_of(if_false));
  });
  module.def("while_loop", loop, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("scan", scan_with);
  module.def("is_tracing", is_tracing);
  module.def("is_recording", [] { return ir::Trace::current() != nullptr; });
  module.def("traced_distance", traced_distance);
  module.def("unrounded_probabilities", unrounded_probabilities);
  module.def("get_logits", get_logits, nb::arg(), nb::arg().none());
  module.def("round_stochastically", ops::round_stochastically);

  using Self = InterruptibleProgram;
  nb::class_<Self>(module, "Program")
      .def(
          "__init__",
          [](Self* self, nb::handle function, const Signature& signature, bool parallel,
             bool loops_long) {
            new (self) Self{Program(function_of(function), types_of(signature),
                                    parallel ? Parallelism::kData : Parallelism::kNone),
                            loops_long};
          },
          nb::arg(), nb::arg(), nb::arg("parallel") = false, nb::arg("loops_long") = false)
      .def(
          "send", [](const Self& self, const Tensors& arguments) { self.program.send(arguments); },
          nb::call_guard<nb::gil_scoped_release>())
      .def("__call__", &Self::operator())
      .def("describe", [](const Self& self) { return self.program.describe(); })
      .def("held_bytes", [](const Self& self) { return self.program.held_bytes(); });
  module.def("available_memory", available_memory);

  nb::class_<runtime::TracedFunction>(module, "Fragment")
      .def("__init__",
           [](runtime::TracedFunction* self, nb::handle function, const Signature& signature) {
             new (self) runtime::TracedFunction(
                 runtime::trace_function(function_of(function), types_of(signature)));
           })
      .def("__call__", &runtime::TracedFunction::run_inline);

  bind_scope<EagerScope>(module, "EagerScope");
  bind_scope<RematScope>(module, "RematScope");
  nb::class_<LayerContext>(module, "LayerScope")
      .def(nb::init<std::string>())
      .def("__enter__", [](LayerContext& self) { self.scope.emplace(self.name); })
      .def("__exit__", [](LayerContext& self, const nb::args&) { self.scope.reset(); });
}

}  // namespace demitasse::python

// What diagnostics need of the engine's internals.
#include "api/inspection.h"

#include "bindings.h"
#include "ops/halt.h"

namespace demitasse::python {
namespace {

using api::Origin;

/// Also lists each op that is the origin of its own result, even if a later op hides that.
struct InspectionContext final : ir::Observer {
  api::Inspection inspection;
  std::optional<ir::Observer::Scope> scope;
  std::vector<Origin> origins;

  void ran(const ir::Call& call, const Tensors& results) override {
    inspection.ran(call, results);
    for (const Tensor& result : results) {
      const auto origin = inspection.origin_of(result);
      if (origin && &ir::TensorState::of(origin->result) == &ir::TensorState::of(result)) {
        origins.push_back(*origin);
      }
    }
  }
  void differentiating(const ir::Op* op) override { inspection.differentiating(op); }
  void reached(const Tensor& value, const Tensor& gradient) override {
    inspection.reached(value, gradient);
  }
};

std::optional<std::string_view> name_of(const ir::Op* op) {
  return op != nullptr ? std::optional(op->name) : std::nullopt;
}

void bind_origin(nb::module_& module) {
  nb::class_<Origin>(module, "Origin")
      .def_ro("source", &Origin::source)
      .def_ro("layer", &Origin::layer)
      .def_prop_ro("op", [](const Origin& self) { return name_of(self.call.op); })
      .def_prop_ro("differentiated",
                   [](const Origin& self) { return name_of(self.differentiated); })
      .def_prop_ro("operands", [](const Origin& self) { return self.call.operands; })
      .def_prop_ro("result", [](const Origin& self) { return self.result; })
      .def("exact_result", &Origin::exact_result);
}

}  // namespace

void bind_inspection(nb::module_& module) {
  const nb::exception<ops::Halted> halted(module, "Halted", PyExc_RuntimeError);
  module.def("halt_if", ops::halt_if);

  bind_origin(module);
  using Self = InspectionContext;
  nb::class_<Self>(module, "Inspection")
      .def(nb::init<>())
      .def("__enter__", [](Self& self) { self.scope.emplace(&self); })
      .def("__exit__", [](Self& self, const nb::args&) { self.scope.reset(); })
      .def("name_source", [](Self& self, const Tensor& x,
                             const std::string& name) { self.inspection.name_source(x, name); })
      .def("origin_of",
           [](const Self& self, const Tensor& x) {
             const auto origin = self.inspection.origin_of(x);
             return origin ? std::optional(*origin) : std::nullopt;
           })
      .def("take_origins", [](Self& self) { return std::exchange(self.origins, {}); })
      .def("keep_gradient", [](Self& self, const Tensor& x) { self.inspection.keep_gradient(x); })
      .def("gradient_of", [](const Self& self, const Tensor& x) {
        const Tensor gradient = self.inspection.gradient_of(x);
        return gradient.defined() ? std::optional(gradient) : std::nullopt;
      });
}

}  // namespace demitasse::python

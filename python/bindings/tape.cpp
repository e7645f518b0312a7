// The tape behind `tf.GradientTape`.
#include "api/tape.h"

#include "bindings.h"
#include "loss_scale.h"
#include "ops/custom_gradient.h"

namespace demitasse::python {
namespace {

std::optional<Tensor> unless_undefined(const Tensor& x) {
  return x.defined() ? std::optional(x) : std::nullopt;
}

std::vector<std::optional<Tensor>> tape_gradients(const api::Tape& tape, const Tensors& targets,
                                                  const Tensors& cotangents,
                                                  const std::vector<Tensors>& sources, bool wide) {
  const auto range = wide ? autodiff::Range::kWide : autodiff::Range::kNarrow;
  std::vector<std::optional<Tensor>> gradients;
  for (const Tensor& gradient : tape.gradients(targets, cotangents, sources, range)) {
    gradients.push_back(unless_undefined(gradient));
  }
  return gradients;
}

}  // namespace

void bind_tape(nb::module_& module) {
  using api::Tape;
  nb::class_<Tape>(module, "Tape")
      .def(nb::init<>())
      .def("open", &Tape::open)
      .def("close", &Tape::close)
      .def("records", &Tape::records)
      .def("seal", &Tape::seal)
      .def("watch", [](Tape& self, const Tensor& x,
                       bool separates) { return unless_undefined(self.watch(x, separates)); })
      .def("gradients", tape_gradients);
  // A script goes on using the object that it has had watched, so that must become the new value.
  module.def("exchange", [](Tensor& x, const Tensor& equal) { return std::exchange(x, equal); });
  // A recording is destroyed with the GIL held, and releases `backward` then.
  module.def("with_deferred_gradient",
             [](const Tensors& results, const Tensors& arguments, nb::object backward) {
               return ops::with_deferred_gradient(
                   results, arguments, [backward = std::move(backward)](const Tensors& cotangents) {
                     return nb::cast<Operands>(backward(cotangents)).tensors;
                   });
             });
  module.def("make_alias", api::make_alias);
  module.def("are_one_value", ir::are_one_value);
  bind_loss_scale(module);
  module.def("is_recorded", [](const Tensor& x) {
    return ir::Trace::reachable(ir::TensorState::of(x).trace) != nullptr;
  });
}

}  // namespace demitasse::python

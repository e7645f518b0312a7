// The entry point of `demitasse._engine`: errors and facts about the machine.
#include "backends/cpu/threading/rehearsal.h"
#include "backends/cpu/threading/threads.h"
#include "bindings.h"
#include "platform/machine.h"

namespace demitasse::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const MemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const NotImplementedError& error) {
    PyErr_SetString(PyExc_NotImplementedError, error.what());
  }
}

nb::list finish_rehearsal() {
  nb::list events;
  for (const auto& [kind, nanoseconds, size, name] : rehearsal::finish()) {
    events.append(nb::make_tuple(static_cast<int>(kind), nanoseconds, size, name));
  }
  return events;
}

void bind_all(nb::module_& module) {
  // Keras keeps models in global state until the interpreter exits.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  const nb::exception<TraceError> trace_error(module, "TraceError", PyExc_RuntimeError);

  module.def("instruction_set", instruction_set);
  module.def("supported_instruction_sets", supported_instruction_sets);
  module.def("describe_cpu", [] {
    const CpuDescription cpu = describe_cpu();
    return nb::make_tuple(cpu.model, cpu.features);
  });
  module.def("num_threads", num_threads);
  module.def("set_num_threads", set_num_threads);
  module.def("start_rehearsal", rehearsal::start);
  module.def("finish_rehearsal", finish_rehearsal);

  bind_tensor(module);
  bind_transforms(module);
  bind_tape(module);
  bind_ops(module);
  bind_dlpack(module);
  bind_inspection(module);
  bind_distribution(module);
  bind_devices(module);
  bind_files(module);
}

}  // namespace
}  // namespace demitasse::python

NB_MODULE(_engine, module) {  // NOLINT(performance-unnecessary-value-param)
  demitasse::python::bind_all(module);
}

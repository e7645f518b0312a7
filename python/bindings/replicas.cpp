// Tracing the step of one replica, and making a program of the replicas that a process runs.
#include "replicas.h"

#include <nanobind/stl/pair.h>

#include "base/shape.h"
#include "distributed/world.h"
#include "ir/variable_state.h"
#include "ops/replicas.h"
#include "passes/replicas.h"
#include "runtime/backend.h"
#include "runtime/interruption.h"

namespace demitasse::python {
namespace {

using TypePairs = std::vector<std::pair<DType, Shape>>;
/// Each tensor, and whether it is stacked.
using ValuePairs = std::vector<std::pair<Tensor, bool>>;

struct ReplicaTrace {
  runtime::TracedFunction traced;
};

ReplicaTrace trace_replica(nb::handle function, const TypePairs& signature) {
  ir::Types types;
  for (const auto& [dtype, shape] : signature) types.push_back({dtype, shape});
  runtime::TracedFunction traced = runtime::trace_function(
      [&](const Tensors& arguments) { return nb::cast<Tensors>(function(arguments)); }, types);
  traced.graph = passes::hoist_all_reduces(std::move(traced.graph));
  return {std::move(traced)};
}

TypePairs list_sum_types(const ReplicaTrace& trace) {
  TypePairs types;
  for (const ir::Node* node : passes::find_all_reduces(trace.traced.graph)) {
    const TensorType& type = trace.traced.graph.type(node->result());
    types.emplace_back(type.dtype, type.shape);
  }
  return types;
}

Tensors apply_on_rank(const ReplicaTrace& trace, const Tensors& arguments) {
  // No pass can know a variable's value, and assigning it keeps every sum alive.
  const Variable variable(Tensor::from_values({0}, {}, DType::kInt32));
  Tensor token = variable.read();
  const Tensors outputs = passes::apply_on_rank(trace.traced.graph, arguments, token);
  variable.assign(token);
  return outputs;
}

std::vector<ValuePairs> apply_on_devices(const std::vector<const ReplicaTrace*>& traces,
                                         const std::vector<ValuePairs>& arguments,
                                         const Shape& group_by_replica) {
  std::vector<passes::ReplicaGroup> groups;
  for (size_t i = 0; i < traces.size(); ++i) {
    groups.push_back({&traces[i]->traced.graph});
    for (const auto& [tensor, is_stacked] : arguments.at(i))
      groups.back().arguments.push_back({tensor, is_stacked});
  }
  std::vector<ValuePairs> results;
  for (const auto& outputs :
       passes::apply_on_devices(groups, group_by_replica, runtime::get_active_backend().supports)) {
    ValuePairs& own = results.emplace_back();
    for (const auto& [tensor, is_stacked] : outputs) own.emplace_back(tensor, is_stacked);
  }
  return results;
}

/// The other ranks wait for this one's sums, so it can neither be interrupted nor fail alone.
Tensors run_on_all_ranks(const InterruptibleProgram& program, const Tensors& arguments) {
  const runtime::Interruption never(nullptr);
  try {
    return program.program(arguments);
  } catch (const std::exception& error) {
    mpi::abort_job(error.what());
  }
}

Tensor sum_over_ranks(const Tensor& x) {
  auto buffer = std::make_shared<Buffer>(byte_count(x.type()));
  std::copy_n(static_cast<const std::byte*>(x.data()), byte_count(x.type()), buffer->data());
  mpi::start_sum(buffer->data(), x.size(), x.dtype());
  mpi::finish_sum(buffer->data());
  return ir::tensor_over(x.type(), std::move(buffer));
}

void set_eager_all_reduce(nb::handle callback) {
  // The reference is never released, since the engine outlives the interpreter.
  ops::set_eager_all_reduce([callback = callback.inc_ref()](const Tensor& x) {
    const nb::gil_scoped_acquire locked;
    return nb::cast<Tensor>(callback(x));
  });
}

}  // namespace

void bind_replicas(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<ReplicaTrace>(module, "ReplicaTrace")
      .def("__init__",
           [](ReplicaTrace* self, nb::handle function, const TypePairs& signature) {
             new (self) ReplicaTrace(trace_replica(function, signature));
           })
      .def("list_reads", [](const ReplicaTrace& self) { return self.traced.read; })
      .def("list_writes", [](const ReplicaTrace& self) { return self.traced.written; })
      .def("list_sum_types", list_sum_types)
      .def("fingerprint_outputs",
           [](const ReplicaTrace& self, const std::vector<passes::Fingerprint>& parameters) {
             return passes::fingerprint_outputs(self.traced.graph, parameters);
           })
      .def("apply_on_rank", apply_on_rank);
  module.def("apply_on_devices", apply_on_devices);
  module.def("run_on_all_ranks", run_on_all_ranks, Unlocked());
  module.def("all_reduce", ops::all_reduce);
  module.def("set_eager_all_reduce", set_eager_all_reduce);
  module.def("sum_over_ranks", sum_over_ranks, Unlocked());
  module.def("get_variable_id", [](const Variable& variable) {
    return reinterpret_cast<uintptr_t>(&ir::VariableState::of(variable));
  });
  module.def("get_variable_version",
             [](const Variable& variable) { return ir::VariableState::of(variable).version; });
}

}  // namespace demitasse::python

// What a user is told when a program's memory cannot be had.
#include <cmath>

#include "base/message.h"
#include "base/shape.h"
#include "passes/trial_checkpoints.h"
#include "runtime/backend.h"

namespace demitasse::runtime {
namespace {

/// A step's memory is allocated as a whole, so its largest value stands for the cause.
std::string blame_largest_value(const ir::Graph& graph, const MemoryError& error) {
  const std::vector<bool> live = graph.live_nodes();
  const ir::Node* culprit = nullptr;
  const TensorType* largest = nullptr;
  for (size_t i = 0; i < live.size(); ++i) {
    const ir::Node& node = graph.nodes()[i];
    for (const ir::ValueId result : node.results) {
      const TensorType& type = graph.type(result);
      if (live[i] && (largest == nullptr || byte_count(type) > byte_count(*largest))) {
        culprit = &node;
        largest = &type;
      }
    }
  }
  if (culprit == nullptr) return error.what();
  return concat(op_in_layer(culprit->op->name, culprit->layer), ": its result, ", *largest,
                ", is the largest of a program for which ", error.what());
}

/// Plans the step again, with a checkpoint for each layer and with the square root of that many.
std::string advise_remat(const Backend& backend, const TracedFunction& traced,
                         Parallelism parallelism) {
  const size_t layers = passes::count_layers(traced.graph);
  if (layers < 2) return "";
  const auto working_bytes = [&](const TracedFunction& step) {
    return backend.make_executable(step, parallelism)->working_bytes();
  };
  const size_t present = working_bytes(traced);
  size_t least = present;
  std::string where;
  for (const size_t each : {size_t{1}, static_cast<size_t>(std::lround(std::sqrt(layers)))}) {
    const size_t bytes =
        working_bytes({passes::with_checkpoints(traced.graph, each), traced.read, traced.written});
    if (bytes >= least / 10 * 9) continue;
    least = bytes;
    where = each == 1 ? "each of the model's layers" : concat("each block of ", each, " layers");
  }
  if (where.empty()) return " Remat would not save much of it; a smaller batch may.";
  return concat(" Remat (`keras.remat`) around ", where,
                " would bring the step's working memory from ", present >> 20,
                " MiB down to about ", least >> 20, " MiB.");
}

}  // namespace

MemoryError explain(const MemoryError& error, const Backend& backend, const TracedFunction& traced,
                    Parallelism parallelism) {
  const bool plans_memory = &backend == &get_host_backend();
  return MemoryError(blame_largest_value(traced.graph, error) +
                     (plans_memory ? advise_remat(backend, traced, parallelism) : ""));
}

}  // namespace demitasse::runtime

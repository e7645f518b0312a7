#include "backends/pjrt/device_ops.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "backends/pjrt/device_graph.h"
#include "base/settings.h"
#include "base/shape.h"

namespace demitasse::runtime {
namespace {

// Counted, not timed, so that a script's results repeat.
/// The host reads and writes this much in about the time that XLA takes for a small program.
constexpr size_t kHostBytes = size_t{256} << 20;
/// Enough for the ops that every block of a model repeats.
constexpr size_t kMaxHostRuns = 256;

class DeferredGraph final : public CompiledGraph {
 public:
  DeferredGraph(const Backend& device, const pjrt::Plugin& plugin, const ir::Graph& graph,
                size_t host_runs)
      : device_(device),
        plugin_(plugin),
        graph_(graph),
        host_runs_(host_runs),
        on_host_(get_host_backend().compile(graph)) {}

  Buffers run(const std::vector<const Buffer*>& parameters) const override {
    if (runs_++ < host_runs_) return on_host_->run(parameters);
    return compiled().run(parameters);
  }

 private:
  const DeviceGraph& compiled() const {
    const std::scoped_lock lock(mutex_);
    if (!on_device_) on_device_.emplace(device_, plugin_, graph_, pjrt::Signature());
    return *on_device_;
  }

  const Backend& device_;
  const pjrt::Plugin& plugin_;
  ir::Graph graph_;
  size_t host_runs_;
  std::unique_ptr<CompiledGraph> on_host_;
  mutable std::atomic<size_t> runs_ = 0;
  mutable std::mutex mutex_;
  mutable std::optional<DeviceGraph> on_device_;
};

size_t host_runs_of(const ir::Graph& graph) {
  // A loop's operands do not show what it costs.
  if (graph.any_node([](const ir::Node& node) { return !node.regions().empty(); })) return 0;
  size_t bytes = 1;
  for (const ir::ValueId value : graph.parameters) bytes += byte_count(graph.type(value));
  for (const ir::ValueId value : graph.outputs) bytes += byte_count(graph.type(value));
  return std::min(kHostBytes / bytes, kMaxHostRuns);
}

}  // namespace

std::unique_ptr<CompiledGraph> eager_op_for(const Backend& device, const pjrt::Plugin& plugin,
                                            const ir::Graph& graph) {
  const bool at_once = choice_setting("DEMITASSE_EAGER", {"auto", "device"}) == 1;
  const size_t host_runs = at_once ? 0 : host_runs_of(graph);
  if (host_runs > 0) return std::make_unique<DeferredGraph>(device, plugin, graph, host_runs);
  return std::make_unique<DeviceGraph>(device, plugin, graph, pjrt::Signature());
}

}  // namespace demitasse::runtime

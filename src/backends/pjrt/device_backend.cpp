// Programs on a plugin's devices. Variables stay there, and a step reuses their memory.
#include "backends/pjrt/device_backend.h"

#include <algorithm>
#include <mutex>

#include "backends/pjrt/device_graph.h"
#include "backends/pjrt/device_ops.h"
#include "backends/pjrt/device_signature.h"
#include "base/message.h"
#include "ir/variable_state.h"
#include "ops/layout.h"
#include "passes/simplify.h"

namespace demitasse {
namespace {

using ir::VariableState;

const Buffer& buffer_of(const Tensor& tensor) {
  if (!tensor.has_values()) tensor.data();  // Says why it has none.
  return *ir::TensorState::of(tensor).buffer;
}

class DeviceExecutable final : public runtime::Executable {
 public:
  DeviceExecutable(const runtime::Backend& device, const pjrt::Plugin& plugin,
                   const runtime::TracedFunction& traced, Parallelism parallelism)
      : traced_(traced),
        signature_(runtime::device_signature(traced, device.info.count, parallelism)),
        graph_(device, plugin, traced.graph, signature_) {}

  Tensors run(const Tensors& arguments) override {
    const ir::VariableLock variable_lock(traced_.read, traced_.written);
    // Programs that span several devices must reach all of them in the same order.
    static std::mutex devices;
    const std::scoped_lock lock(devices);
    std::vector<const Buffer*> parameters;
    parameters.reserve(traced_.graph.parameters.size());
    for (const Tensor& argument : arguments) parameters.push_back(&buffer_of(argument));
    for (const Variable& variable : traced_.read)
      parameters.push_back(VariableState::of(variable).buffer.get());
    std::vector<int64_t> kept;
    for (const auto [output, parameter] : signature_.states) {
      if (written(output).buffer.use_count() > 1) kept.push_back(static_cast<int64_t>(parameter));
    }

    runtime::DeviceGraph::Outcome outcome = graph_.attempt(parameters, kept);
    if (outcome.error) {
      for (const auto [output, parameter] : signature_.states) {
        written(output).buffer = outcome.outputs[output];
      }
      std::rethrow_exception(outcome.error);
    }
    Tensors results;
    for (size_t i = 0; i < outcome.outputs.size(); ++i) {
      if (i < traced_.result_count()) {
        results.push_back(ir::tensor_over(traced_.graph.type(traced_.graph.outputs[i]),
                                          std::move(outcome.outputs[i])));
      } else {
        written(i).buffer = std::move(outcome.outputs[i]);
        ++written(i).version;
      }
    }
    return results;
  }

  void send(const Tensors& arguments) const override {
    for (size_t i = 0; i < arguments.size(); ++i) graph_.send(i, buffer_of(arguments[i]));
  }

  std::string describe() const override {
    return ir::to_string(passes::simplify(traced_.graph, pjrt::supports)) + graph_.describe();
  }

 private:
  VariableState& written(size_t output) const {
    return VariableState::of(traced_.written[output - traced_.result_count()]);
  }

  const runtime::TracedFunction& traced_;
  pjrt::Signature signature_;
  runtime::DeviceGraph graph_;
};

class DeviceBackend final : public runtime::Backend {
 public:
  explicit DeviceBackend(const pjrt::Plugin& plugin)
      : Backend(plugin.info(), pjrt::supports), plugin_(plugin) {}

  std::unique_ptr<runtime::CompiledGraph> compile(const ir::Graph& graph) const override {
    return runtime::eager_op_for(*this, plugin_, graph);
  }

  std::unique_ptr<runtime::Executable> make_executable(const runtime::TracedFunction& traced,
                                                       Parallelism parallelism) const override {
    if (runtime::spans_ranks(parallelism)) {
      fail<NotImplementedError>("program",
                                "DEMITASSE_DEVICE cannot be combined with several MPI processes");
    }
    return std::make_unique<DeviceExecutable>(*this, plugin_, traced, parallelism);
  }

  const pjrt::Plugin& plugin() const { return plugin_; }

 private:
  const pjrt::Plugin& plugin_;
};

const runtime::BackendRegistration kPjrtBackend(
    [] -> const runtime::Backend* { return new DeviceBackend(pjrt::load_chosen_plugin()); },
    pjrt::plugin_is_chosen);

}  // namespace

pjrt::Hardware pjrt::get_hardware(const runtime::Backend& backend) {
  const auto* device = dynamic_cast<const DeviceBackend*>(&backend);
  return device != nullptr ? device->plugin().hardware() : Hardware{backend.info.platform};
}

std::string pjrt::lower_to_stablehlo(const runtime::TracedFunction& traced,
                                     const pjrt::Hardware& hardware, int devices,
                                     Parallelism parallelism) {
  return pjrt::lower(traced.graph, runtime::device_signature(traced, devices, parallelism),
                     hardware)
      .text;
}

void pjrt::shard_variable(const Variable& variable, const ir::Layout& layout) {
  const auto* device = dynamic_cast<const DeviceBackend*>(&runtime::get_selected_backend());
  if (device == nullptr) fail("place", "a layout needs the devices of a PJRT plug-in");
  ops::check_layout(variable.type(), layout);
  for (const int64_t position : layout.mesh.devices) {
    if (position < 0 || position >= device->info.count ||
        std::ranges::count(layout.mesh.devices, position) > 1) {
      fail("place", layout.mesh.devices, " are not distinct ones of the ", device->info.count,
           " devices");
    }
  }
  const ir::VariableLock variable_lock({}, {&variable, 1});
  VariableState& state = VariableState::of(variable);
  if (!state.layout) state.layout = layout;
  if (!pjrt::is_divided(layout.axes)) return;
  // The new buffer takes none of the host's memory, which may not hold the model twice.
  const auto placement = std::make_shared<pjrt::Placement>(state.type, layout.mesh, layout.axes);
  state.buffer = std::make_shared<Buffer>(
      state.buffer->size(), pjrt::Shares::upload(*state.buffer, device->plugin(), placement));
}

std::vector<size_t> pjrt::get_bytes_by_device(const Tensor& tensor) {
  const auto shares =
      std::dynamic_pointer_cast<const pjrt::Shares>(buffer_of(tensor).device_copy());
  return shares ? shares->bytes_by_device() : std::vector<size_t>();
}

}  // namespace demitasse

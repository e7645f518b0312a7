// A graph run on a plugin's devices, apart from the ops that only the host has.
#pragma once

#include <exception>

#include "backends/pjrt/executable.h"
#include "runtime/backend.h"

namespace demitasse::runtime {

class DeviceGraph final : public CompiledGraph {
 public:
  struct Outcome {
    Buffers outputs;
    /// What a check throws. The outputs are then the states' old values.
    std::exception_ptr error;
  };

  /// With any op for the host, it uses one device and consumes no parameter. It then refuses a
  /// divided variable, which that device may have no room for.
  DeviceGraph(const Backend& device, const pjrt::Plugin& plugin, const ir::Graph& graph,
              const pjrt::Signature& signature);

  Buffers run(const std::vector<const Buffer*>& parameters) const override;
  /// As `pjrt::Executable`'s `run`. If it has consumed no parameter, it may throw instead.
  Outcome attempt(const std::vector<const Buffer*>& parameters,
                  const std::vector<int64_t>& kept) const;
  void send(size_t parameter, const Buffer& buffer) const;
  /// A line on what it takes of the devices.
  std::string describe() const;

 private:
  /// Consecutive nodes that all run in one place.
  struct Section {
    std::vector<ir::ValueId> inputs;
    std::vector<ir::ValueId> outputs;
    std::unique_ptr<CompiledGraph> compiled;
  };

  using Compiler = std::function<std::unique_ptr<CompiledGraph>(const ir::Graph&)>;

  void add_section(const Compiler& compile, const std::vector<bool>& live, size_t begin,
                   size_t end);

  std::optional<pjrt::Executable> whole_;
  ir::Graph graph_;
  std::vector<Section> sections_;
};

}  // namespace demitasse::runtime

// A graph compiled for a plugin's devices.
#pragma once

#include <optional>

#include "backends/pjrt/lowering.h"
#include "backends/pjrt/shares.h"

namespace demitasse::pjrt {

using Buffers = std::vector<std::shared_ptr<Buffer>>;

struct Outcome {
  /// They reach the host only if they are read there.
  Buffers outputs;
  /// If this is not null, only the states among the outputs mean anything.
  const Check* failed = nullptr;
  Tensor rejected;
};

class Executable {
 public:
  Executable(const Plugin& plugin, const ir::Graph& graph, const Signature& signature);

  /// The buffers of states are consumed, except for the parameters that are `kept`.
  Outcome run(const std::vector<const Buffer*>& parameters,
              const std::vector<int64_t>& kept = {}) const;
  /// Copies a parameter to the devices ahead of a run. It may be called during another.
  void send(size_t parameter, const Buffer& buffer) const;
  /// What a run takes on each device, beside its parameters and outputs.
  size_t working_bytes() const;

 private:
  const Plugin& plugin_;
  Shape devices_;
  Module module_;
  std::vector<std::shared_ptr<const Placement>> parameters_;
  std::vector<std::shared_ptr<const Placement>> outputs_;
  Code code_;
};

}  // namespace demitasse::pjrt

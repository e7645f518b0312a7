// The interface that the CPU and PJRT backends implement, and the registry that selects one.
#pragma once

#include "demitasse/error.h"
#include "demitasse/runtime.h"
#include "ir/layout.h"
#include "runtime/traced_function.h"

namespace demitasse::runtime {

using Buffers = std::vector<std::shared_ptr<Buffer>>;

/// A graph that uses no variable, such as an eager op.
class CompiledGraph {
 public:
  virtual ~CompiledGraph() = default;

  /// Gives the outputs in new buffers.
  virtual Buffers run(const std::vector<const Buffer*>& parameters) const = 0;
};

/// A traced function, with its variables.
class Executable {
 public:
  virtual ~Executable() = default;

  /// The arguments have been checked. If it throws, no variable has changed.
  virtual Tensors run(const Tensors& arguments) = 0;
  /// Starts to bring arguments to where they are needed. It may be called during a run.
  virtual void send(const Tensors& /*arguments*/) const {}
  virtual std::string describe() const = 0;
  /// The host memory that it needs during a run, beside its variables and results.
  virtual size_t working_bytes() const { return 0; }
  /// Roughly, the memory that it holds between runs. What it shares with others counts in part.
  virtual size_t held_bytes() const { return 0; }
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<CompiledGraph> compile(const ir::Graph& graph) const = 0;
  /// `traced` must outlive the executable.
  virtual std::unique_ptr<Executable> make_executable(const TracedFunction& traced,
                                                      Parallelism parallelism) const = 0;

  const DeviceInfo info;
  /// Asked for each node. One that is refused is decomposed, or else runs on the CPU backend.
  const ir::Supports supports;

 protected:
  Backend(DeviceInfo info, ir::Supports supports) : info(std::move(info)), supports(supports) {}
};

/// Defining one at namespace scope adds a backend. It is created on first use, and never destroyed,
/// because other threads may still run ops while the process exits.
struct BackendRegistration {
  /// `is_selected` reads DEMITASSE_DEVICE. It is null for the host backend, which is the default.
  BackendRegistration(const Backend* (*create)(), bool (*is_selected)());
};

const Backend& get_host_backend();
/// The backend that DEMITASSE_DEVICE names.
const Backend& get_selected_backend();
/// What this thread's work goes to: the one that DEMITASSE_DEVICE names, outside a `HostScope`.
const Backend& get_active_backend();

/// Whether the batch is shared out among several processes.
bool spans_ranks(Parallelism parallelism);
/// It takes each tensor of the batch whole, or as this process's rows.
std::unique_ptr<Executable> make_distributed_executable(const Backend& backend,
                                                        const TracedFunction& traced);

/// `error`, which ended a run, with its likely cause and what remat would do about it.
MemoryError explain(const MemoryError& error, const Backend& backend, const TracedFunction& traced,
                    Parallelism parallelism);

}  // namespace demitasse::runtime

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <optional>

#include "backends/cpu/executable.h"
#include "backends/cpu/program_memory.h"
#include "base/shape.h"
#include "ir/variable_state.h"
#include "runtime/backend.h"

namespace demitasse::runtime {
namespace {

using ir::VariableState;

cpu::Signature make_cpu_signature(const TracedFunction& traced) {
  const std::vector<int> overwritten = traced.overwritten_parameters();
  cpu::Signature signature;
  signature.keeps_prepared = true;
  std::vector<bool> changes(traced.graph.parameters.size());
  for (size_t i = 0; i < overwritten.size(); ++i) {
    signature.states.push_back({traced.result_count() + i, overwritten[i]});
    if (overwritten[i] >= 0) changes[overwritten[i]] = true;
  }
  for (size_t i = traced.argument_count(); i < changes.size(); ++i) {
    if (!changes[i]) signature.steady_parameters.push_back(static_cast<int>(i));
  }
  return signature;
}

/// The variable's memory, after copying it if a snapshot or another variable shares it.
void* writable(VariableState& variable) {
  if (variable.buffer.use_count() > 1) {
    auto copy = std::make_shared<Buffer>(byte_count(variable.type));
    std::memcpy(copy->data(), variable.buffer->data(), copy->size());
    variable.buffer = std::move(copy);
  }
  ++variable.version;
  variable.buffer->set_device_copy(nullptr);
  return variable.buffer->data();
}

class CpuExecutable final : public Executable {
 public:
  explicit CpuExecutable(const TracedFunction& traced)
      : traced_(traced),
        signature_(make_cpu_signature(traced)),
        executable_(traced.graph, signature_, cpu::active_target()),
        workspace_(executable_.arena_bytes()),
        results_(traced.result_count()) {
    for (const cpu::Plan::Kept& kept : executable_.plan().kept) prepared_.emplace_back(kept.bytes);
  }

  Tensors run(const Tensors& arguments) override {
    const ir::VariableLock variable_lock(traced_.read, traced_.written);
    const Workspace::ArenaLease arena(workspace_);
    std::unique_lock lock(mutex_);
    Tensors results = new_results();
    std::vector<void*> outputs;
    outputs.reserve(traced_.graph.outputs.size() + prepared_.size());
    for (const Tensor& result : results) outputs.push_back(const_cast<void*>(result.data()));
    for (const Variable& variable : traced_.written) {
      outputs.push_back(writable(VariableState::of(variable)));
    }
    std::vector<const void*> parameters;
    parameters.reserve(traced_.graph.parameters.size());
    for (const Tensor& argument : arguments) parameters.push_back(argument.data());
    for (const Variable& variable : traced_.read) {
      parameters.push_back(VariableState::of(variable).buffer->data());
    }

    if (!std::exchange(has_run_, true)) settle_weights();
    const uint64_t versions = steady_versions();
    const bool is_prepared = prepared_.empty() || prepared_for_ == versions;
    const std::vector<bool> is_done = is_prepared ? std::vector<bool>() : start_preparing();
    for (const Prepared& one : prepared_) outputs.push_back(one.data());
    // The claim keeps the versions as they are, so no other run will prepare meanwhile.
    if (is_prepared) lock.unlock();
    executable_.run({parameters.data(), outputs.data(), arena.data(), &is_done}, is_prepared);
    if (!is_prepared) {
      size_t bytes = 0;
      for (Prepared& one : prepared_) bytes += one.share();
      prepared_bytes_ = bytes;
      prepared_for_ = versions;
    }
    return results;
  }

  std::string describe() const override {
    return ir::to_string(cpu::rewritten(traced_.graph)) + cpu::to_string(executable_.plan());
  }

  size_t working_bytes() const override { return executable_.arena_bytes(); }

  size_t held_bytes() const override {
    return executable_.plan().steps.size() * kBytesPerStep + prepared_bytes_;
  }

 private:
  static constexpr size_t kLargestKeptResult = 64 << 10;
  /// Fewer weights stay in the caches.
  static constexpr size_t kMinSettledBytes = 48 << 20;
  /// With its kernel.
  static constexpr size_t kBytesPerStep = 2048;

  Tensors new_results() {
    Tensors tensors;
    for (size_t i = 0; i < results_.size(); ++i) {
      const TensorType& type = traced_.graph.type(traced_.graph.outputs[i]);
      // Two for each result, because a caller often holds the last until it has the next.
      std::swap(results_[i][0], results_[i][1]);
      std::shared_ptr<Buffer>& buffer = results_[i][0];
      if (buffer.use_count() != 1) buffer = std::make_shared<Buffer>(byte_count(type));
      buffer->set_device_copy(nullptr);
      tensors.push_back(ir::tensor_over(type, buffer));
      if (byte_count(type) > kLargestKeptResult) buffer.reset();
    }
    return tensors;
  }

  /// Tells for each stage of the preparation whether some program has done it already.
  std::vector<bool> start_preparing() {
    prepared_for_.reset();
    std::vector<bool> is_done(executable_.plan().preparation);
    for (size_t i = 0; i < prepared_.size(); ++i) {
      const cpu::Plan::Kept& kept = executable_.plan().kept[i];
      std::string name = kept.recipe;
      for (const int parameter : name.empty() ? std::vector<int>() : kept.parameters) {
        // Whoever holds what is so named holds the variable too, so its address is not used again.
        const VariableState& variable =
            VariableState::of(traced_.read[parameter - traced_.argument_count()]);
        ir::append_key(name, reinterpret_cast<uintptr_t>(&variable));
        ir::append_key(name, variable.version);
      }
      is_done[kept.stage] = prepared_[i].find_or_make_private(std::move(name));
    }
    return is_done;
  }

  void settle_weights() const {
    std::vector<const Buffer*> weights;
    size_t bytes = 0;
    for (const int parameter : signature_.steady_parameters) {
      weights.push_back(
          VariableState::of(traced_.read[parameter - traced_.argument_count()]).buffer.get());
      bytes += weights.back()->size();
    }
    if (bytes >= kMinSettledBytes) std::ranges::for_each(weights, &Buffer::settle);
  }

  /// Their sum, which rises when any does.
  uint64_t steady_versions() const {
    uint64_t versions = 0;
    for (const int parameter : signature_.steady_parameters) {
      versions += VariableState::of(traced_.read[parameter - traced_.argument_count()]).version;
    }
    return versions;
  }

  const TracedFunction& traced_;
  cpu::Signature signature_;
  cpu::Executable executable_;
  Workspace workspace_;
  /// Those that it was the first to prepare.
  std::atomic<size_t> prepared_bytes_ = 0;
  /// Guards the rest.
  std::mutex mutex_;
  std::vector<std::array<std::shared_ptr<Buffer>, 2>> results_;
  std::vector<Prepared> prepared_;
  std::optional<uint64_t> prepared_for_;
  bool has_run_ = false;
};

/// Each run has an arena of its own.
class CpuGraph final : public CompiledGraph {
 public:
  explicit CpuGraph(const ir::Graph& graph)
      : executable_(graph, {}, cpu::active_target()), outputs_(graph.types(graph.outputs)) {}

  Buffers run(const std::vector<const Buffer*>& parameters) const override {
    std::vector<const void*> inputs;
    inputs.reserve(parameters.size());
    for (const Buffer* parameter : parameters) inputs.push_back(parameter->data());
    Buffers buffers;
    std::vector<void*> outputs;
    for (const TensorType& type : outputs_) {
      outputs.push_back(buffers.emplace_back(std::make_shared<Buffer>(byte_count(type)))->data());
    }
    const Buffer arena(executable_.arena_bytes());
    executable_.run({inputs.data(), outputs.data(), arena.data()});
    return buffers;
  }

 private:
  cpu::Executable executable_;
  ir::Types outputs_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend() : Backend({"native"}, cpu::supports) {}

  std::unique_ptr<CompiledGraph> compile(const ir::Graph& graph) const override {
    return std::make_unique<CpuGraph>(graph);
  }

  std::unique_ptr<Executable> make_executable(const TracedFunction& traced,
                                              Parallelism parallelism) const override {
    if (spans_ranks(parallelism)) return make_distributed_executable(*this, traced);
    return std::make_unique<CpuExecutable>(traced);
  }
};

const BackendRegistration kCpuBackend([] -> const Backend* { return new CpuBackend(); }, nullptr);

}  // namespace
}  // namespace demitasse::runtime

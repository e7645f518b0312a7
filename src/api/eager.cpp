// An eager op is a program of one node, so it shares every kernel with compiled code.
#include <cstring>

#include "api/lru_cache.h"
#include "backends/cpu/executable.h"
#include "base/message.h"
#include "base/shape.h"
#include "ir/observer.h"
#include "ir/trace.h"
#include "ops/loss_scale.h"
#include "ops/primitives.h"
#include "passes/loss_scale.h"
#include "runtime/backend.h"

namespace demitasse::ir {
namespace {

constexpr size_t kCachedOps = 4096;

struct CompiledOp {
  /// Regions are keyed by address, so they must outlive the entry.
  Attributes attributes;
  std::unique_ptr<runtime::CompiledGraph> graph;
};

/// A large matrix is transposed only when something other than a product reads it.
constexpr size_t kMinDeferredBytes = 1 << 20;

/// `turns_last` says that the last operand is given as its transpose.
std::shared_ptr<const CompiledOp> compile(const Call& call, bool turns_last,
                                          const Types& result_types,
                                          const runtime::Backend& backend) {
  Graph graph;
  for (const Tensor& operand : call.operands) {
    graph.parameters.push_back(graph.add({.op = &kParameter}, {operand.type()}).result());
  }
  std::vector<ValueId> operands = graph.parameters;
  if (turns_last) {
    const Tensor& last = call.operands.back();
    operands.back() = graph
                          .add({&ops::kTranspose, {operands.back()}, {{"permutation", Axes{1, 0}}}},
                               {{last.dtype(), {last.dim(1), last.dim(0)}}})
                          .result();
  }
  graph.outputs = graph.add({call.op, operands, call.attributes}, result_types).results;
  // Any layer may use the result; errors name the one that is current when they happen.
  const LayerScope no_layer("");
  const Observer::Scope unobserved(nullptr);
  return std::make_shared<CompiledOp>(CompiledOp{call.attributes, backend.compile(graph)});
}

runtime::Buffers run_at_once(const Call& call, bool turns_last, const Types& result_types,
                             const runtime::Backend& backend) {
  // Never destroyed, because other threads may still run ops while the process exits.
  static auto* const cache = new api::LruCache<CompiledOp>(kCachedOps);
  std::string key = api::key_for(call.operands, cpu::active_target());
  append_key(key, reinterpret_cast<uintptr_t>(&backend));
  append_key(key, reinterpret_cast<uintptr_t>(call.op));
  append_key(key, turns_last);
  call.attributes.append_key(key);
  std::vector<const Buffer*> parameters;
  for (const Tensor& operand : call.operands)
    parameters.push_back(TensorState::of(operand).buffer.get());
  try {
    const auto make = [&] { return compile(call, turns_last, result_types, backend); };
    return cache->get(key, make)->graph->run(parameters);
  } catch (const MemoryError& error) {
    throw MemoryError(concat(op_in_layer(call.op->name, current_layer()), ": ", error.what()));
  }
}

struct DeferredTranspose final : DeviceCopy {
  DeferredTranspose(Call call, Types results)
      : call(std::move(call)), results(std::move(results)) {}

  void copy_to_host(std::byte* destination) const override {
    const runtime::Buffers made = run_at_once(call, false, results, runtime::get_host_backend());
    std::memcpy(destination, made[0]->data(), made[0]->size());
  }
  bool is_worth_keeping() const override { return false; }

  Call call;
  Types results;
};

runtime::Buffers run_or_defer(Call call, const Types& result_types) {
  // What is computed during a trace becomes a constant of the program, which the host writes.
  const runtime::Backend& backend =
      is_tracing() ? runtime::get_host_backend() : runtime::get_active_backend();
  const size_t bytes = byte_count(result_types[0]);
  if (call.op == &ops::kTranspose && call.attributes.integers("permutation") == Axes{1, 0} &&
      bytes >= kMinDeferredBytes && &backend == &runtime::get_host_backend() &&
      TensorState::of(call.operands[0]).buffer->is_on_host()) {
    return {
        std::make_shared<Buffer>(bytes, std::make_shared<DeferredTranspose>(call, result_types))};
  }
  if (call.op == &ops::kMatmul || call.op == &ops::kByteMatmul) {
    const auto deferred = std::dynamic_pointer_cast<const DeferredTranspose>(
        TensorState::of(call.operands[1]).buffer->device_copy());
    if (deferred && deferred->results[0] == call.operands[1].type()) {
      call.operands[1] = deferred->call.operands[0];
      return run_at_once(call, true, result_types, backend);
    }
  }
  return run_at_once(call, false, result_types, backend);
}

bool returns_first_operand(const Op& op, const Tensors& operands, const Attributes& attributes) {
  // A device's arrays have shapes of their own.
  if (&op == &ops::kReshape) return TensorState::of(operands[0]).buffer->is_on_host();
  if (&op == &ops::kUnscale) {
    return attributes.has("skips")
               ? attributes.flag("skips")
               : !passes::needs_unscaling(TensorState::of(operands[2]).loss_scale, attributes);
  }
  return &op == &kWatch || &op == &kStopGradient || &op == &ops::kMarkGradient ||
         &op == &ops::kMarkLossScale;
}

Tensors evaluate_eagerly(const Op& op, const Tensors& operands, const Attributes& attributes,
                         const Types& result_types) {
  bool varies = false;
  for (const Tensor& operand : operands) {
    if (!operand.has_values()) {
      fail<TraceError>(op.name, "a ", operand.type(),
                       " belongs to the trace of a compiled program, so it has no values");
    }
    varies = varies || TensorState::of(operand).varies;
  }
  const LossScaleTag tag = passes::infer_loss_scale_tag(op, operands, attributes, result_types);
  const auto make_result = [&](size_t index, std::shared_ptr<Buffer> buffer) {
    const TensorType& type = result_types[index];
    return tensor_over(type, std::move(buffer), varies,
                       is_float(type.dtype) ? tag : LossScaleTag{});
  };
  if (returns_first_operand(op, operands, attributes)) {
    return {make_result(0, TensorState::of(operands[0]).buffer)};
  }
  runtime::Buffers buffers = run_or_defer({&op, operands, attributes}, result_types);
  Tensors results;
  for (size_t i = 0; i < buffers.size(); ++i)
    results.push_back(make_result(i, std::move(buffers[i])));
  if (Observer* observer = Observer::current()) observer->ran({&op, operands, attributes}, results);
  return results;
}

[[maybe_unused]] const Evaluator kRegisteredEvaluator = evaluate = evaluate_eagerly;

}  // namespace
}  // namespace demitasse::ir

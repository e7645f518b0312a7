#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <optional>

#include "api/lru_cache.h"
#include "backends/cpu/executable.h"
#include "backends/pjrt/device_backend.h"
#include "base/message.h"
#include "base/settings.h"
#include "base/shape.h"
#include "demitasse/distributed.h"
#include "ir/trace.h"
#include "ir/variable_state.h"
#include "passes/loss_scale.h"
#include "platform/machine.h"

namespace demitasse {
namespace {

using ir::Trace;

constexpr size_t kCachedShareOfMemory = 8;
/// With its vectors, its attributes and its results' types.
constexpr size_t kBytesPerNode = 450;

size_t bytes_of(const ir::Graph& graph) {
  size_t bytes = graph.nodes().size() * kBytesPerNode;
  for (const ir::Node& node : graph.nodes()) {
    // The graph and the plan hold it.
    if (node.data) bytes += node.data->size() / std::max<size_t>(node.data.use_count() / 2, 1);
    for (const ir::Graph* region : node.regions()) bytes += 3 * bytes_of(*region);
  }
  return bytes;
}

void write_stablehlo(const std::string& folder, const std::string& text) {
  static std::atomic<int> count = 0;
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const std::string path = concat(folder, "/program-", ++count, ".mlir");
  if (!(std::ofstream(path) << text << std::flush)) {
    throw ValueError(
        concat("DEMITASSE_STABLEHLO is '", folder, "', but ", path, " cannot be written."));
  }
}

/// How many lists of input tags a program remembers, and how many of their variants.
constexpr size_t kCachedSpecializations = 16;
constexpr size_t kCachedVariants = 4;

}  // namespace

namespace api {

/// The program, compiled for one choice of the gradients that it unscales.
struct Variant {
  /// Empty if the graph is the one that was traced.
  std::optional<runtime::TracedFunction> resolved;
  std::unique_ptr<runtime::Executable> executable;
};

/// What follows from the loss scale tags of a program's arguments and variables.
struct Specialization {
  passes::LossScaleTags output_tags;
  /// Null if the graph unscales a gradient that has no one scale. `error` then says so.
  std::shared_ptr<const Variant> variant;
  bool has_conflict = false;
  std::string error;
};

}  // namespace api

using api::Specialization;
using api::Variant;

struct Program::State {
  State(runtime::TracedFunction function, Parallelism parallelism)
      : traced(std::move(function)),
        parallelism(parallelism),
        over_ranks(runtime::spans_ranks(parallelism)) {
    if (const auto folder = text_setting("DEMITASSE_STABLEHLO");
        folder && distributed::rank() == 0) {
      write_stablehlo(*folder, stablehlo());
    }
    first_variant = specialize({})->variant;
  }

  /// `arguments` is empty before the first call.
  std::shared_ptr<const Specialization> specialize(const Tensors& arguments) {
    const size_t argument_count = traced.argument_count();
    passes::LossScaleTags tags(traced.graph.parameters.size());
    for (size_t i = 0; i < arguments.size(); ++i)
      tags[i] = ir::TensorState::of(arguments[i]).loss_scale;
    for (size_t i = 0; i < traced.read.size(); ++i) {
      tags[argument_count + i] = ir::VariableState::of(traced.read[i]).loss_scale;
    }
    std::shared_ptr<const Specialization> specialization = find_specialization(tags);
    if (!specialization->has_conflict) return specialization;
    for (size_t i = 0; i < tags.size(); ++i) {
      if (tags[i] == ir::LossScaleTag{}) continue;
      const Tensor input =
          i < argument_count ? arguments[i] : ir::snapshot(traced.read[i - argument_count]);
      if (passes::is_zero_gradient(input)) tags[i] = {};
    }
    specialization = find_specialization(tags);
    if (!specialization->variant) throw ValueError(specialization->error);
    return specialization;
  }

  std::shared_ptr<const Specialization> find_specialization(const passes::LossScaleTags& tags) {
    const std::string key(reinterpret_cast<const char*>(tags.data()),
                          tags.size() * sizeof(tags[0]));
    return specializations.get(key, [&] {
      passes::LossScaleAnalysis analysis;
      try {
        analysis = passes::analyze_loss_scale(traced.graph, tags);
      } catch (const ValueError& error) {
        return std::make_shared<Specialization>(
            Specialization{.has_conflict = true, .error = error.what()});
      }
      const bool has_conflict = std::ranges::any_of(analysis.output_tags, passes::is_conflict);
      const std::string skips_key(analysis.skips.begin(), analysis.skips.end());
      return std::make_shared<Specialization>(
          std::move(analysis.output_tags),
          variants.get(skips_key, [&] { return compile_variant(analysis.skips); }), has_conflict);
    });
  }

  std::shared_ptr<Variant> compile_variant(const std::vector<bool>& skips) const {
    auto variant = std::make_shared<Variant>();
    if (std::ranges::any_of(skips, std::identity())) {
      variant->resolved = {passes::resolve_unscaling(traced.graph, skips), traced.read,
                           traced.written};
    }
    variant->executable =
        backend.make_executable(variant->resolved ? *variant->resolved : traced, parallelism);
    return variant;
  }

  Tensors run(const Tensors& arguments) {
    const std::shared_ptr<const Specialization> specialization = specialize(arguments);
    Tensors results = specialization->variant->executable->run(arguments);
    auto tag = specialization->output_tags.begin();
    for (Tensor& result : results) {
      const ir::TensorState& state = ir::TensorState::of(result);
      if (*tag != state.loss_scale)
        result = ir::tensor_over(state.type, state.buffer, state.varies, *tag);
      ++tag;
    }
    for (const Variable& variable : traced.written) {
      ir::VariableState::of(variable).loss_scale.store(*tag++, std::memory_order_relaxed);
    }
    return results;
  }

  std::string stablehlo() const {
    return pjrt::lower_to_stablehlo(traced, pjrt::get_hardware(backend), backend.info.count,
                                    parallelism);
  }

  void check(const Tensors& arguments) const {
    if (arguments.size() != traced.argument_count()) {
      fail("program", "it takes ", traced.argument_count(), " arguments, not ", arguments.size());
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      const TensorType& expected = traced.graph.type(traced.graph.parameters[i]);
      if (arguments[i].type() != expected && !(over_ranks && is_own_rows(i, arguments[i]))) {
        fail("program", "argument ", i, " must be a ", expected, ", not a ", arguments[i].type());
      }
    }
  }

  bool is_own_rows(size_t argument, const Tensor& given) const {
    if (Trace::current() != nullptr || !traced.batch_parameters()[argument]) return false;
    TensorType type = traced.graph.type(traced.graph.parameters[argument]);
    const auto [begin, end] = distributed::own_rows(type.shape[0]);
    type.shape[0] = end - begin;
    return given.type() == type;
  }

  runtime::TracedFunction traced;
  Parallelism parallelism;
  bool over_ranks;
  size_t graph_bytes = bytes_of(traced.graph);
  const runtime::Backend& backend = runtime::get_active_backend();
  api::LruCache<Variant> variants{kCachedVariants};
  api::LruCache<Specialization> specializations{kCachedSpecializations};
  std::shared_ptr<const Variant> first_variant;
};

Program::Program(const Function& function, const std::vector<TensorType>& argument_types,
                 Parallelism parallelism)
    : state_(std::make_shared<State>(runtime::trace_function(function, argument_types),
                                     parallelism)) {}

Tensors Program::operator()(const Tensors& arguments) const {
  state_->check(arguments);
  if (Trace::current() != nullptr) return state_->traced.run_inline(arguments);
  try {
    return state_->run(arguments);
  } catch (const MemoryError& error) {
    throw runtime::explain(error, state_->backend, state_->traced, state_->parallelism);
  }
}

void Program::send(const Tensors& arguments) const {
  state_->check(arguments);
  state_->first_variant->executable->send(arguments);
}

std::string Program::describe() const { return state_->first_variant->executable->describe(); }

std::string Program::stablehlo() const { return state_->stablehlo(); }

size_t Program::held_bytes() const {
  return state_->graph_bytes + state_->first_variant->executable->held_bytes();
}

Function jit(Function function, Parallelism parallelism) {
  auto cache = std::make_shared<api::LruCache<Program>>(
      available_memory() / kCachedShareOfMemory,
      [](const Program& program) { return program.held_bytes(); });
  return [function = std::move(function), parallelism, cache](const Tensors& arguments) {
    if (Trace::current() != nullptr) return function(arguments);
    std::string key = api::key_for(arguments, cpu::active_target());
    ir::append_key(key, reinterpret_cast<uintptr_t>(&runtime::get_active_backend()));
    const auto program = cache->get(key, [&] {
      return std::make_shared<Program>(function, ir::types_of(arguments), parallelism);
    });
    return (*program)(arguments);
  };
}

std::vector<TensorType> infer_types(const Function& function,
                                    const std::vector<TensorType>& argument_types) {
  Trace trace(Trace::Mode::kRegion);
  const Trace::Scope scope(&trace);
  return ir::types_of(function(trace.add_parameters(argument_types)));
}

}  // namespace demitasse

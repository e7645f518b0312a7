#include "serialization/exporter.h"

#include "base/message.h"
#include "ir/trace.h"
#include "serialization/likeness.h"

namespace demitasse::serialization {
namespace {

constexpr size_t kMaxCheckedNodes = 2000;

runtime::TracedFunction trace_at(const ExportedFunction& exported, const Shape& sizes) {
  ir::Types types = exported.arguments;
  for (TensorType& type : types) {
    for (int64_t& extent : type.shape) {
      if (extent < 0) extent = sizes.at(-1 - extent);
    }
  }
  return runtime::trace_function(exported.function, types);
}

/// Nothing, if the model itself does not take these sizes.
std::optional<runtime::TracedFunction> trace_if_taken(const ExportedFunction& exported,
                                                      const Shape& sizes) {
  try {
    return trace_at(exported, sizes);
  } catch (const std::exception& error) {
    if (!exported.is_refusal(error)) throw;
    return std::nullopt;
  }
}

[[noreturn]] void refuse(const ExportedFunction& exported, std::string_view place,
                         std::string_view detail = {}) {
  fail("export", "in ", exported.name, ", ", place, " depends on ", exported.sizes.subject,
       " in a way that a file cannot express", detail, ". ", exported.sizes.remedy);
}

}  // namespace

FormulaValues formulas_of(const Json& program, const Shape& sizes) {
  const Json* table = program.find("formulas");
  return table != nullptr ? FormulaValues(sizes, table->items()) : FormulaValues(sizes);
}

Exporter::Exporter(const NamedVariables& variables, Composites composites)
    : composites_(std::move(composites)) {
  for (const auto& [name, variable] : variables) keep(name, variable);
}

Json Exporter::write(const ExportedFunction& exported) {
  const SizePlan& plan = exported.sizes;
  const ir::StandInScope stand_ins;
  Json program;
  for (size_t attempt = 0; attempt < plan.attempts.size(); ++attempt) {
    try {
      program = write_at(exported, plan.attempts[attempt]);
      break;
    } catch (const DependsOnSizes& place) {
      if (attempt + 1 == plan.attempts.size()) refuse(exported, place.what());
    }
  }
  if (composites_) return program;
  const size_t nodes = program.at("graph").at("nodes").items().size();
  for (const Shape& sizes : plan.checked) check_at(exported, program, sizes);
  for (size_t i = 0; i < plan.usual.size(); ++i) {
    if ((plan.checked.size() + i) * nodes <= kMaxCheckedNodes)
      check_at(exported, program, plan.usual[i]);
  }
  return program;
}

Json Exporter::write_at(const ExportedFunction& exported, std::vector<Shape> sizes) {
  std::vector<runtime::TracedFunction> traces;
  traces.reserve(sizes.size());
  for (const Shape& traced : sizes) traces.push_back(trace_at(exported, traced));
  // A listing for another format cannot be read back, so its checks are more traces.
  for (const Shape& more : composites_ ? exported.sizes.checked : std::vector<Shape>()) {
    if (std::optional<runtime::TracedFunction> trace = trace_if_taken(exported, more)) {
      traces.push_back(*std::move(trace));
      sizes.push_back(more);
    }
  }
  const Json reads = names_of(traces[0].read), writes = names_of(traces[0].written);
  std::vector<const ir::Graph*> graphs;
  for (const runtime::TracedFunction& trace : traces) {
    if (!uses(trace, reads, writes)) throw DependsOnSizes("the choice of variables");
    graphs.push_back(&trace.graph);
  }
  const std::vector<std::string> results = exported.result_names();
  NamedTensors with_constants = tensors;
  FormulaFinder formulas(sizes);
  Json::Object program = {{"reads", reads},
                          {"writes", writes},
                          {"results", Json::Array(results.begin(), results.end())},
                          {"graph", write_graph(graphs, formulas, with_constants, composites_)}};
  tensors = std::move(with_constants);
  if (sizes[0].size() > 1)
    program.emplace_back("sizes", Json::Array(sizes[0].begin() + 1, sizes[0].end()));
  if (!formulas.table().empty()) program.emplace_back("formulas", formulas.table());
  return program;
}

void Exporter::check_at(const ExportedFunction& exported, const Json& program, const Shape& sizes) {
  const std::optional<runtime::TracedFunction> traced = trace_if_taken(exported, sizes);
  if (!traced) return;
  std::optional<std::string> place = "the choice of variables";
  if (uses(*traced, program.at("reads"), program.at("writes"))) {
    std::optional<ir::Graph> stored;
    try {
      stored = read_graph(program.at("graph"), formulas_of(program, sizes), tensors);
    } catch (const Error& error) {
      place = concat("the model (", error.what(), ")");
    }
    if (stored) place = where_they_differ(*traced, *stored, sizes);
  }
  if (!place) return;
  const Shape& first = exported.sizes.attempts[0][0];
  refuse(exported, *place,
         sizes.size() == 1
             ? concat(": a batch of ", sizes[0], " is not treated as one of ", first[0], " is")
             : concat(": the sizes ", sizes, " are not treated as ", first, " are"));
}

bool Exporter::uses(const runtime::TracedFunction& trace, const Json& reads, const Json& writes) {
  return names_of(trace.read).dump() == reads.dump() &&
         names_of(trace.written).dump() == writes.dump();
}

const std::string& Exporter::keep(const std::string& name, const Variable& variable) {
  const auto [entry, is_new] = names_.try_emplace(&ir::VariableState::of(variable), name, variable);
  if (is_new) tensors[name] = ir::snapshot(variable);
  return entry->second.first;
}

Json Exporter::names_of(const std::vector<Variable>& variables) {
  Json::Array names;
  for (const Variable& variable : variables)
    names.emplace_back(keep(concat("state/", names_.size()), variable));
  return names;
}

}  // namespace demitasse::serialization

#include "serialization/model_file.h"

#include <algorithm>
#include <set>

#include "base/message.h"
#include "serialization/safetensors.h"

namespace demitasse::serialization {
namespace {

constexpr int64_t kNewestVersion = 2;
constexpr const char* kVersionKey = "demitasse.version";
constexpr const char* kModelKey = "demitasse.model";
/// Programs are verified at this batch size, for which no op takes a shortcut.
constexpr int64_t kVerifiedBatchSize = 263;

bool fits_version_1(const Json& graph) {
  return std::ranges::all_of(graph.at("nodes").items(), [](const Json& node) {
    if (node.find("scaled") != nullptr || node.find("values") != nullptr) return false;
    return std::ranges::all_of(node.members(), [](const auto& member) {
      return !member.second.is_object() || fits_version_1(member.second);
    });
  });
}

void check_version(const Checkpoint& checkpoint) {
  if (!checkpoint.metadata.contains(kVersionKey) || !checkpoint.metadata.contains(kModelKey)) {
    throw ValueError("it holds tensors, but is not a model that demitasse.export wrote");
  }
  const int64_t version = Json::parse(checkpoint.metadata.at(kVersionKey)).integer();
  if (version < 1 || version > kNewestVersion) {
    throw ValueError(concat("it has format version ", version,
                            ", but this Demitasse reads only versions 1 to ", kNewestVersion,
                            version > kNewestVersion ? "; install a newer one" : ""));
  }
}

void check_types(const ir::Types& types, const std::vector<Variable>& last) {
  bool fits = types.size() >= last.size();
  for (size_t i = 0; fits && i < last.size(); ++i)
    fits = types[types.size() - last.size() + i] == last[i].type();
  if (!fits) throw ValueError("a program does not suit its variables");
}

}  // namespace

void export_model(const std::string& path, const std::vector<ExportedFunction>& functions,
                  const NamedVariables& variables, std::optional<int64_t> batch_size) {
  Exporter exporter(variables);
  Json::Object programs;
  // A file has the oldest version that can hold it.
  int64_t version = 1;
  for (const ExportedFunction& function : functions) {
    const Json& program = programs.emplace_back(function.name, exporter.write(function)).second;
    if (program.find("sizes") != nullptr || program.find("formulas") != nullptr ||
        !fits_version_1(program.at("graph"))) {
      version = 2;
    }
  }
  Json::Object model = {{"programs", std::move(programs)}};
  if (batch_size) model.emplace_back("batch_size", *batch_size);
  const Checkpoint checkpoint = {
      exporter.tensors,
      {{kVersionKey, text_of(version)}, {kModelKey, Json(std::move(model)).dump()}}};
  // Going through the reader, a model beyond the format's limits is refused now and not later.
  save_safetensors(path, ModelFile(checkpoint).contents());
}

ModelFile::ModelFile(Checkpoint checkpoint) : checkpoint_(std::move(checkpoint)) {
  check_version(checkpoint_);
  const Json model = Json::parse(checkpoint_.metadata.at(kModelKey));
  programs_ = model.at("programs");
  if (const Json* size = model.find("batch_size")) batch_size_ = size->integer();
  if (batch_size_.value_or(1) < 1 || !has_program("predict"))
    throw ValueError("it has no program to predict with");
  for (auto& [name, tensor] : checkpoint_.tensors) {
    // Taken out, so that a step can update it in place.
    if (!name.starts_with("constants/")) variables_.emplace(name, std::exchange(tensor, {}));
  }
  std::erase_if(checkpoint_.tensors, [](const auto& entry) { return !entry.second.defined(); });
  for (const auto& entry : programs_.members()) {
    const size_t results = program(entry.first, sizes_for(entry.first)).result_count();
    const size_t names = result_names(entry.first).size();
    if (names != results && (names > 0 || entry.first != "predict"))
      throw ValueError("a program's results do not suit their names");
  }
}

ModelFile ModelFile::load(const std::string& path) {
  Checkpoint checkpoint = load_safetensors(path);
  try {
    return ModelFile(std::move(checkpoint));
  } catch (const Error& error) {
    refuse_file(path, error.what());
  }
}

std::vector<Variable> ModelFile::variables_named(const Json& names) const {
  std::vector<Variable> variables;
  std::set<std::string_view> seen;
  for (const Json& name : names.items()) {
    const auto found = variables_.find(name.text());
    if (found == variables_.end() || !seen.insert(name.text()).second) {
      throw ValueError(concat("the variable '", name.text(), "' is missing or repeated"));
    }
    variables.push_back(found->second);
  }
  return variables;
}

Shape ModelFile::sizes_for(std::string_view program, const ir::Types& arguments) const {
  const Json& stored = programs_.at(program);
  const bool has_rows = !arguments.empty() && !arguments[0].shape.empty();
  Shape sizes = {batch_size_.value_or(has_rows ? arguments[0].shape[0] : kVerifiedBatchSize)};
  if (const Json* others = stored.find("sizes")) {
    for (const Json& size : others->items()) sizes.push_back(size.integer());
  }
  // Backwards, so that the first argument with a size decides it.
  const Json::Array& parameters = stored.at("graph").at("parameters").items();
  for (size_t i = std::min(arguments.size(), parameters.size()); i-- > 0;) {
    const Json::Array& shape = parameters[i].at("shape").items();
    for (size_t axis = std::min(shape.size(), arguments[i].shape.size()); axis-- > 0;) {
      if (const std::optional<size_t> size = size_named_by(shape[axis], sizes.size()))
        sizes[*size] = arguments[i].shape[axis];
    }
  }
  return sizes;
}

ir::Types ModelFile::argument_types(std::string_view program) const {
  const Json& stored = programs_.at(program);
  const Json::Array& parameters = stored.at("graph").at("parameters").items();
  Shape sizes = sizes_for(program);
  sizes[0] = batch_size_.value_or(1);
  const FormulaValues formulas = formulas_of(stored, sizes);
  ir::Types types;
  for (size_t i = 0; i < parameters.size() - stored.at("reads").items().size(); ++i) {
    TensorType& type =
        types.emplace_back(TensorType{dtype_named(parameters[i].at("dtype").text()), {}});
    for (const Json& extent : parameters[i].at("shape").items())
      type.shape.push_back(size_named_by(extent, sizes.size()) ? -1 : formulas(extent));
  }
  return types;
}

runtime::TracedFunction ModelFile::program(std::string_view name, const Shape& sizes) const {
  const Json& stored = programs_.at(name);
  runtime::TracedFunction traced{
      read_graph(stored.at("graph"), formulas_of(stored, sizes), checkpoint_.tensors),
      variables_named(stored.at("reads")), variables_named(stored.at("writes"))};
  check_types(traced.graph.types(traced.graph.parameters), traced.read);
  check_types(traced.graph.types(traced.graph.outputs), traced.written);
  return traced;
}

std::vector<std::string> ModelFile::result_names(std::string_view program) const {
  std::vector<std::string> names;
  for (const Json& name : programs_.at(program).at("results").items()) names.push_back(name.text());
  return names;
}

Checkpoint ModelFile::contents() const {
  Checkpoint present = checkpoint_;
  for (const auto& [name, variable] : variables_) present.tensors[name] = ir::snapshot(variable);
  return present;
}

}  // namespace demitasse::serialization

// An exported model: safetensors whose metadata holds programs. docs/export-format.md describes it.
#pragma once

#include <optional>

#include "demitasse/files.h"
#include "serialization/exporter.h"

namespace demitasse::serialization {

/// Without `batch_size`, the programs take any.
void export_model(const std::string& path, const std::vector<ExportedFunction>& functions,
                  const NamedVariables& variables, std::optional<int64_t> batch_size);

class ModelFile {
 public:
  /// Verifies every program. Throws an Error whose message does not name the file.
  explicit ModelFile(Checkpoint checkpoint);
  /// Throws ValueError.
  static ModelFile load(const std::string& path);

  bool has_program(std::string_view name) const { return programs_.find(name) != nullptr; }
  std::optional<int64_t> batch_size() const { return batch_size_; }
  /// The batch size and the other free sizes, as far as `arguments` tell them. For the rest, sizes
  /// that the program is known to take.
  Shape sizes_for(std::string_view program, const ir::Types& arguments = {}) const;
  runtime::TracedFunction program(std::string_view name, const Shape& sizes) const;
  /// For a batch of one unless its size is fixed, and with -1 for any other free extent.
  ir::Types argument_types(std::string_view program) const;
  std::vector<std::string> result_names(std::string_view program) const;
  /// With the variables' present values.
  Checkpoint contents() const;

 private:
  std::vector<Variable> variables_named(const Json& names) const;

  Checkpoint checkpoint_;
  Json programs_;
  std::optional<int64_t> batch_size_;
  std::map<std::string, Variable> variables_;
};

}  // namespace demitasse::serialization

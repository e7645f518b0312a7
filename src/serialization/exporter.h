// Programs that take inputs of any size, made from traces at several sizes.
#pragma once

#include <functional>

#include "ir/variable_state.h"
#include "runtime/traced_function.h"
#include "serialization/stored_graph.h"

namespace demitasse::serialization {

/// Each `Shape` here holds the batch size, and then the function's other free sizes.
struct SizePlan {
  /// Lists of sizes to trace at. A later one is tried if the traces of an earlier one disagree.
  std::vector<std::vector<Shape>> attempts;
  /// The formulas must then hold at those of these that the function takes.
  std::vector<Shape> checked;
  /// And at these, as far as that costs little.
  std::vector<Shape> usual;
  /// For messages: what the sizes are, and what to do if the function depends on them.
  std::string subject;
  std::string remedy;
};

struct ExportedFunction {
  std::string name;
  Function function;
  /// An extent of -1 - i stands for size i.
  ir::Types arguments;
  SizePlan sizes;
  /// Called after a trace. It may give none.
  std::function<std::vector<std::string>()> result_names;
  /// Whether an error of `function` is the model's own, and not, say, Ctrl-C.
  std::function<bool(const std::exception&)> is_refusal;
};

using NamedVariables = std::vector<std::pair<std::string, Variable>>;

class Exporter {
 public:
  /// Variables that the functions use but that have no name here get one.
  explicit Exporter(const NamedVariables& variables, Composites composites = {});

  /// A member of "programs" in docs/export-format.md.
  Json write(const ExportedFunction& exported);

  /// The variables and the constants of all programs so far.
  NamedTensors tensors;

 private:
  Json write_at(const ExportedFunction& exported, std::vector<Shape> sizes);
  void check_at(const ExportedFunction& exported, const Json& program, const Shape& sizes);
  bool uses(const runtime::TracedFunction& trace, const Json& reads, const Json& writes);
  const std::string& keep(const std::string& name, const Variable& variable);
  Json names_of(const std::vector<Variable>& variables);

  Composites composites_;
  std::map<const ir::VariableState*, std::pair<std::string, Variable>> names_;
};

/// The formulas of a stored program at these sizes.
FormulaValues formulas_of(const Json& program, const Shape& sizes);

}  // namespace demitasse::serialization

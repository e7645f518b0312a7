// Graphs as JSON, in which extents and scalars may be formulas in the sizes of the inputs.
#pragma once

#include <map>

#include "demitasse/error.h"
#include "ir/graph.h"
#include "serialization/formulas.h"

namespace demitasse::serialization {

using NamedTensors = std::map<std::string, Tensor>;

/// The graphs differ in a way that no formula describes. The message is the place.
class DependsOnSizes : public ValueError {
 public:
  using ValueError::ValueError;
};

/// Whether a file holds the op itself, and not its decomposition.
inline bool is_stored(const ir::Op& op, const ir::Types& /*operands*/,
                      const ir::Attributes& /*attributes*/) {
  return op.stored != nullptr;
}

/// For a writer of another format: the composites that it takes whole. It is given every attribute
/// of a node, each list as {"integers": list}, and the "types" of its results.
using Composites = std::optional<std::vector<std::string>>;

/// `graphs` are traces of one function at the sizes that `formulas` was made for. Constants are
/// added to `tensors`.
Json write_graph(const std::vector<const ir::Graph*>& graphs, FormulaFinder& formulas,
                 NamedTensors& tensors, const Composites& composites = {});

/// Verifies all of it, and runs none of it. Throws an Error if it is not sound.
ir::Graph read_graph(const Json& stored, const FormulaValues& formulas,
                     const NamedTensors& tensors);

}  // namespace demitasse::serialization

// Where a graph replaces NaN or infinity by a number, as `nan_to_num` does.
//
// A rewrite may take 0 * x for 0, which only turns a NaN into a number. Before such a replacement
// it may not, since the result would be finite either way, and different.
#pragma once

#include "ir/graph.h"

namespace demitasse::passes {

/// Whether the node is `isfinite` or `isnan`, from which `isinf` is made too.
bool is_non_finite_test(const ir::Node& node);

/// For each value, whether a test that selects element by element depends on it. A test that is
/// only reduced, as loss scaling's is, does not count.
std::vector<bool> find_tested_values(const ir::Graph& graph);

}  // namespace demitasse::passes

// Whether a stored program, at some sizes, computes what its function does there.
#pragma once

#include <optional>

#include "runtime/traced_function.h"

namespace demitasse::serialization {

/// `stored` has the parameters and outputs of `traced`. The graphs are compared node by node. Where
/// their ops differ, as when one takes a shortcut, both are run on made-up data. If that would cost
/// too much, small sizes pass and large ones do not. No variable changes.
///
/// Gives a place for a message, or nothing if they compute alike.
std::optional<std::string> where_they_differ(const runtime::TracedFunction& traced,
                                             const ir::Graph& stored, const Shape& sizes);

}  // namespace demitasse::serialization

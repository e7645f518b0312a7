// Tracks which values are loss-scaled, so that `unscale` divides exactly those.
//
// Eager ops and whole graphs share one transfer function. A gradient is scaled if its target or its
// cotangent was. It stays scaled through any function, such as clipping by a norm, until it is
// divided by the scale.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace demitasse::passes {

using LossScaleTags = std::vector<ir::LossScaleTag>;

/// The tag of the float results of an op that runs eagerly.
ir::LossScaleTag infer_loss_scale_tag(const ir::Op& op, const Tensors& operands,
                                      const ir::Attributes& attributes,
                                      const ir::Types& result_types);

/// Whether an `unscale` op divides. Throws ValueError if neither choice would be correct.
bool needs_unscaling(const ir::LossScaleTag& gradient, const ir::Attributes& attributes);

/// Whether the value combines several scales.
bool is_conflict(const ir::LossScaleTag& tag);

/// Zeros have every scale, but an accumulator that a compiled branch resets keeps its tag. So a
/// conflict is tried again without the tags of the inputs for which this holds.
bool is_zero_gradient(const Tensor& tensor);

struct LossScaleAnalysis {
  LossScaleTags output_tags;
  /// For each `unscale` node in depth-first order, whether it skips the division.
  std::vector<bool> skips;
};

LossScaleAnalysis analyze_loss_scale(const ir::Graph& graph, const LossScaleTags& parameter_tags);

/// A copy of `graph` whose `unscale` nodes have the flags in `skips`.
ir::Graph resolve_unscaling(const ir::Graph& graph, const std::vector<bool>& skips);

}  // namespace demitasse::passes

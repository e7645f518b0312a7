// Computing a very wide product, and all that is made from it, a block of rows at a time.
#pragma once

#include "ir/graph.h"

namespace demitasse::passes {

struct RowBlocks {
  /// About how many elements of the product a block holds.
  int64_t elements = 8 << 20;
  /// With fewer, the weights would be read too often.
  int64_t min_rows = 256;
  int64_t min_columns = 4096;
};

/// Puts into a scan each product such as a language model's logits, with its loss, its metrics and
/// its gradients, so that it is never whole in memory. That takes readers that work row by row or
/// sum over rows, and none that needs such a sum. Both graphs are simplified ones.
ir::Graph split_into_row_blocks(ir::Graph simple, ir::Supports supports,
                                const RowBlocks& blocks = {});

}  // namespace demitasse::passes

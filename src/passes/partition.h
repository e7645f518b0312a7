// Turning the graph of a whole batch into one process's share of it.
#pragma once

#include "passes/sharding.h"

namespace demitasse::passes {

struct Share {
  int64_t batch_size;
  /// This process's rows.
  int64_t begin;
  int64_t end;
  int rank;
  int ranks;
};

/// The graph takes this process's rows of the split parameters, and gives every output whole. It
/// has one more parameter and one more output: the token of its communication, which is the same
/// sequence of sums whatever the share.
ir::Graph partition(const Sharding& sharding, const Share& share);

}  // namespace demitasse::passes

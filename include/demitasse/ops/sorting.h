// Ordering elements. Every sort is stable, and NaN counts as the largest value.
#pragma once

#include <optional>

#include "demitasse/tensor.h"

namespace demitasse {

Tensor sort(const Tensor& x, int64_t axis = -1, bool descending = false);
/// The int32 positions that would sort `x`.
Tensor argsort(const Tensor& x, int64_t axis = -1, bool descending = false);

/// For each of `values`, the int32 position in the rising `sequence` at which inserting it keeps
/// the order: before the elements that equal it, or after them if `right` is set.
Tensor searchsorted(const Tensor& sequence, const Tensor& values, bool right = false);

struct TopK {
  Tensor values;
  Tensor indices;
};

/// The `k` largest elements along `axis`, the largest first, and their int32 positions.
TopK top_k(const Tensor& x, int64_t k, int64_t axis = -1);

/// All but `values` are int32.
struct Unique {
  Tensor values;
  /// Where each value first occurs, and how often.
  Tensor firsts;
  Tensor counts;
  /// Which value each slice is.
  Tensor inverse;
};

/// The distinct slices along the first axis, in lexical order. NaN differs from itself. It reads
/// values, unless `size` says how many to give: the missing ones are then copies of the first, with
/// a count of zero.
Unique unique(const Tensor& x, std::optional<int64_t> size = std::nullopt);

}  // namespace demitasse

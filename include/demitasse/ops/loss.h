// Cross-entropies, one value per example.
//
// A prediction holds probabilities, or logits if `from_logits` is set. Probabilities that came from
// `softmax` or `sigmoid`, even through float casts, are replaced by their logits, so a confident
// mistake keeps its loss and its gradient. Any others are clipped to [1e-7, 1 - 1e-7].
#pragma once

#include "demitasse/tensor.h"

namespace demitasse {

/// `target` has the shape of `prediction`, and the result lacks `axis`.
Tensor categorical_crossentropy(const Tensor& target, const Tensor& prediction,
                                bool from_logits = false, int64_t axis = -1);

/// `labels` lack `axis`, and are integers or whole-number floats. One that is out of range throws
/// IndexError, and a fractional one ValueError.
Tensor sparse_categorical_crossentropy(const Tensor& labels, const Tensor& prediction,
                                       bool from_logits = false, int64_t axis = -1);

/// `target`, `prediction` and the result all have one shape.
Tensor binary_crossentropy(const Tensor& target, const Tensor& prediction,
                           bool from_logits = false);

}  // namespace demitasse

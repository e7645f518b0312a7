// Connectionist temporal classification (Graves et al., 2006).
//
// `logits` are [batch, frames, classes], of which each example uses its first `logit_lengths`.
// The class `blank` stands for no label. Results have the compute type of the logits.
#pragma once

#include "demitasse/tensor.h"

namespace demitasse {

/// The negative log-likelihood of each example's first `label_lengths` of `labels`, [batch, count].
/// Labels that no alignment can give cost 1e5 or more.
Tensor ctc_loss(const Tensor& labels, const Tensor& logits, const Tensor& label_lengths,
                const Tensor& logit_lengths, int64_t blank = 0);

struct CtcPaths {
  /// int32[paths, batch, frames], filled up with -1.
  Tensor labels;
  /// [batch, paths]
  Tensor scores;
};

/// The likeliest class of each frame. The score is minus the sum of their logits.
CtcPaths ctc_greedy_decode(const Tensor& logits, const Tensor& logit_lengths, int64_t blank = 0,
                           bool merge_repeated = true);
/// The likeliest labellings, scored by log-probability. It reads values, so it cannot be compiled.
CtcPaths ctc_beam_search(const Tensor& logits, const Tensor& logit_lengths, int64_t blank = 0,
                         int64_t beam_width = 100, int64_t paths = 1);

}  // namespace demitasse

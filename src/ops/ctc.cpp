#include <algorithm>
#include <cmath>
#include <map>

#include "ops/support.h"

namespace demitasse {

using namespace ops;

namespace {

/// Stands for the logarithm of zero, whose gradient would be NaN.
constexpr double kImpossible = -1e5;
/// log(1e-307). If an example has too few frames for its labels, TensorFlow lets an alignment start
/// or end in any state, with this log-probability.
constexpr double kIncompleteAlignment = -706.893623549172;

/// One number for each example, as a column.
Tensor lengths_of(std::string_view op, const Tensor& lengths, const Tensor& logits) {
  if (logits.rank() != 3)
    fail(op, "the logits must be [batch, frames, classes], not ", logits.type());
  if (lengths.size() != logits.dim(0)) {
    fail(op, "the lengths ", lengths.type(), " do not suit the logits ", logits.type());
  }
  return reshape(cast(lengths, DType::kInt32), {logits.dim(0), 1});
}

/// Moves each row `count` places to the right.
Tensor shifted(const Tensor& rows, int64_t count, const Tensor& fill) {
  return slice_axis(pad_axis(rows, 1, count, 0, fill), 1, {.stop = rows.dim(1)});
}

double log_sum(double a, double b) {
  const double larger = std::max(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
}

/// A labelling so far, with the log-probabilities of its alignments by how they end.
struct Prefix {
  std::vector<int32_t> labels;
  double in_blank = -INFINITY;
  double in_label = -INFINITY;

  double total() const { return log_sum(in_blank, in_label); }
};

std::vector<Prefix> advance(const std::vector<Prefix>& beam, const double* frame, int64_t classes,
                            int64_t blank, int64_t width) {
  std::map<std::vector<int32_t>, Prefix> reached;
  const auto add = [](double& total, double more) { total = log_sum(total, more); };
  for (const Prefix& prefix : beam) {
    const int32_t last = prefix.labels.empty() ? -1 : prefix.labels.back();
    Prefix& same = reached[prefix.labels];
    add(same.in_blank, prefix.total() + frame[blank]);
    if (last >= 0) add(same.in_label, prefix.in_label + frame[last]);
    std::vector<int32_t> longer = prefix.labels;
    longer.push_back(0);
    for (int32_t label = 0; label < classes; ++label) {
      if (label == blank) continue;
      longer.back() = label;
      add(reached[longer].in_label,
          (label == last ? prefix.in_blank : prefix.total()) + frame[label]);
    }
  }
  std::vector<Prefix> next;
  for (const auto& [labels, prefix] : reached) {
    if (prefix.total() > -INFINITY) next.push_back({labels, prefix.in_blank, prefix.in_label});
  }
  std::ranges::stable_sort(next, std::greater<>(), &Prefix::total);
  next.resize(std::min<int64_t>(std::ssize(next), width));
  return next;
}

int64_t checked_blank(std::string_view op, int64_t blank, const Tensor& logits) {
  const int64_t classes = logits.dim(2);
  if (blank < -classes || blank >= classes) {
    fail<IndexError>(op, "the blank ", blank, " is not a class of the logits ", logits.type());
  }
  return blank < 0 ? blank + classes : blank;
}

}  // namespace

Tensor ctc_loss(const Tensor& labels, const Tensor& logits, const Tensor& label_lengths,
                const Tensor& logit_lengths, int64_t blank) {
  const Tensor frames = lengths_of("ctc_loss", logit_lengths, logits);
  blank = checked_blank("ctc_loss", blank, logits);
  if (labels.rank() != 2 || labels.dim(0) != logits.dim(0)) {
    fail("ctc_loss", "the labels ", labels.type(), " do not suit the logits ", logits.type());
  }
  const int64_t batch = labels.dim(0), count = labels.dim(1);
  const Tensor used = clip(lengths_of("ctc_loss", label_lengths, logits), 0, count);
  const Tensor known =
      checked_labels("ctc_loss", where(iota({1, count}, 1) < used, labels, blank), logits.dim(2));
  // An alignment walks through the labels with a blank before, between and after them.
  const Tensor pairs = reshape(stack({full_like(known, blank), known}, 2), {batch, 2 * count});
  const Tensor states = pad_axis(pairs, 1, 0, 1, blank);
  const Tensor position = iota({1, states.dim(1)}, 1);
  const Tensor may_skip = (position % 2 == 1) & (states != shifted(states, 2, -1));
  const Tensor emissions =
      take_along_axis(log_softmax(widen(logits), 2), expand_dims(states, {1}), 2);

  const Tensor is_repeat = (known == shifted(known, 1, -1)) & (iota({1, count}, 1) < used);
  const Tensor is_feasible = used + sum(cast(is_repeat, DType::kInt32), 1, true) <= frames;
  const Tensor penalty =
      where(is_feasible, kImpossible, scalar(kIncompleteAlignment, emissions.dtype()));

  Tensor reached = where(position == 0, 0, penalty);
  int64_t frame = 0;
  for (const Tensor& emission : unstack(emissions, 1)) {
    const Tensor skipped = where(may_skip, shifted(reached, 2, kImpossible), kImpossible);
    const Tensor next = logaddexp(logaddexp(reached, shifted(reached, 1, kImpossible)), skipped);
    reached = where(frames > frame++, next + emission, reached);
  }
  const Tensor is_final = (position == 2 * used) | (position == 2 * used - 1);
  const Tensor incomplete = where(is_feasible, 100 * kImpossible, reached + penalty);
  const Tensor total = logsumexp(where(is_final, reached, incomplete), 1, true);
  // TensorFlow counts the alignments that start late in its gradient, but not in its loss.
  const Tensor correction = logsumexp(incomplete, 1, true) - total;
  return -squeeze(total + where(is_feasible, 0, stop_gradient(correction)), {1});
}

CtcPaths ctc_greedy_decode(const Tensor& logits, const Tensor& logit_lengths, int64_t blank,
                           bool merge_repeated) {
  const Tensor frames = lengths_of("ctc_decode", logit_lengths, logits);
  const Tensor counts = iota({1, logits.dim(1)}, 1) < frames;
  const Tensor best = argmax(logits, 2);
  Tensor kept = counts & (best != checked_blank("ctc_decode", blank, logits));
  if (merge_repeated) kept = kept & (best != shifted(best, 1, -1));
  const Tensor labels =
      take_along_axis(where(kept, best, -1), argsort(cast(~kept, DType::kInt32), 1), 1);
  return {expand_dims(labels, {0}), -sum(where(counts, max(widen(logits), 2), 0), 1, true)};
}

CtcPaths ctc_beam_search(const Tensor& logits, const Tensor& logit_lengths, int64_t blank,
                         int64_t beam_width, int64_t paths) {
  const std::vector<double> lengths = lengths_of("ctc_decode", logit_lengths, logits).to_vector();
  blank = checked_blank("ctc_decode", blank, logits);
  if (paths < 1 || paths > beam_width) {
    fail("ctc_decode", "a beam of width ", beam_width, " cannot give ", paths, " paths");
  }
  const int64_t batch = logits.dim(0), frames = logits.dim(1), classes = logits.dim(2);
  const Tensor wide = log_softmax(widen(logits), 2);
  const std::vector<double> chances = wide.to_vector();
  std::vector<int32_t> labels(paths * batch * frames, -1);
  std::vector<double> scores(batch * paths, -INFINITY);
  for (int64_t example = 0; example < batch; ++example) {
    std::vector<Prefix> beam = {{.in_blank = 0}};
    for (int64_t frame = 0; frame < frames && frame < lengths[example]; ++frame) {
      beam =
          advance(beam, &chances[(example * frames + frame) * classes], classes, blank, beam_width);
    }
    for (int64_t path = 0; path < std::min<int64_t>(paths, std::ssize(beam)); ++path) {
      std::ranges::copy(beam[path].labels, labels.begin() + (path * batch + example) * frames);
      scores[example * paths + path] = beam[path].total();
    }
  }
  return {Tensor::from_data(labels.data(), {paths, batch, frames}, DType::kInt32),
          Tensor::from_values(scores, {batch, paths}, wide.dtype())};
}

}  // namespace demitasse

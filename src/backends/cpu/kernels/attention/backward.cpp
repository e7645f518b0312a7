// The weights are computed again from each row's statistics.
//
// With fewer heads than threads, a head's rows and keys are each dealt into several parts. In every
// round a part of the rows meets another part of the keys, so no two tasks add to one gradient.
#include <algorithm>

#include "backends/cpu/kernels/attention/heads.h"
#include "backends/cpu/kernels/gemm/gemm.h"
#include "backends/cpu/kernels/partial_sums.h"
#include "base/message.h"

namespace demitasse::kernels {
namespace {

class AttentionGradientKernel final : public Kernel {
 public:
  AttentionGradientKernel(const Target& target, const Attention& attention)
      : heads_(target.isa, attention), isa_(target.isa) {
    const int64_t wanted = wanted_tasks(target, 5 * heads_.product_cost());
    const bool has_enough = heads_.count() >= wanted || heads_.count() % target.threads == 0;
    parts_ =
        has_enough ? 1 : ceil_div(std::min<int64_t>(wanted, 2 * target.threads), heads_.count());
    parts_ =
        std::min({parts_, ceil_div(attention.keys, kTileKeys), ceil_div(heads_.rows(), kTileRows)});
    block_rows_ = even_block(heads_.rows(),
                             std::clamp(ceil_div(heads_.rows(), parts_), kTileRows, kBlockRows), 6);
    tasks_ = std::min(heads_.count() * parts_, wanted);
    threads_ = static_cast<int>(std::min<int64_t>(target.threads, tasks_));
    ScratchParts parts(nullptr);
    work_in(parts);
    thread_bytes_ = parts.bytes();
  }

  void run(const Arguments& arguments) const override {
    for (int64_t round = 0; round < parts_; ++round) {
      parallel_for(tasks_, threads_, [&](int64_t task, int thread) {
        ScratchParts parts(arguments.scratch + thread * thread_bytes_);
        const Work work = work_in(parts);
        const Range items = piece_of(heads_.count() * parts_, tasks_, task);
        for (int64_t item = items.begin; item < items.end; ++item) {
          meet(arguments, work, {item / parts_, item % parts_, round});
        }
      });
    }
  }

  size_t scratch_bytes() const override { return threads_ * thread_bytes_; }
  std::string implementation() const override { return concat("attention ", name_of(isa_)); }
  int64_t task_count() const override { return tasks_; }

 private:
  enum Output : uint8_t { kOfQuery, kOfKey, kOfValue, kOfBias };

  /// The rows that share one widened copy of the keys.
  static constexpr int64_t kBlockRows = 384;
  static constexpr int64_t kTileRows = 96;
  static constexpr int64_t kTileKeys = 96;

  struct Work {
    QueryRow* rows;
    FloatRows queries, cotangents, query_gradients, keys, keys_across, values_across;
    FloatRows scores, gradients;
  };

  struct Meeting {
    int64_t head;
    int64_t key_part;
    int64_t round;
  };

  Work work_in(ScratchParts& parts) const {
    const Attention& shape = heads_.shape();
    const int64_t keys = std::min(shape.keys, kTileKeys), rows = std::min(block_rows_, kTileRows);
    return {parts.query_rows(block_rows_),
            parts.floats(block_rows_, shape.depth),
            parts.floats(block_rows_, shape.value_depth),
            parts.floats(block_rows_, shape.depth),
            parts.floats(keys, shape.depth),
            parts.floats(shape.depth, keys),
            parts.floats(shape.value_depth, keys),
            parts.floats(rows, keys),
            parts.floats(rows, keys)};
  }

  FloatRows gradients_of(const Arguments& arguments, Output output, int64_t head) const {
    const Attention& shape = heads_.shape();
    const int64_t width = output == kOfKey ? shape.depth : shape.value_depth;
    return {arguments.output<float>(output) + head * shape.keys * width, width};
  }

  template <typename Visit>
  void for_each_key_block(int64_t part, const Visit& visit) const {
    const int64_t keys = heads_.shape().keys;
    for (int64_t key = part * kTileKeys; key < keys; key += parts_ * kTileKeys) {
      visit(KeyRange{static_cast<int32_t>(key),
                     static_cast<int32_t>(std::min(key + kTileKeys, keys))});
    }
  }

  void meet(const Arguments& arguments, const Work& work, const Meeting& meeting) const {
    const auto [head, key_part, round] = meeting;
    const float scale = arguments.input<ScoreSettings>(kSettingsInput)->scale;
    if (round == 0) {
      for (const Output output : {kOfKey, kOfValue}) {
        const FloatRows sums = gradients_of(arguments, output, head);
        for_each_key_block(
            key_part, [&](KeyRange keys) { std::fill(sums[keys.begin], sums[keys.end], 0.0F); });
      }
    }
    for (int64_t first = (key_part + round) % parts_ * block_rows_; first < heads_.rows();
         first += parts_ * block_rows_) {
      const Range range = {first, std::min(first + block_rows_, heads_.rows())};
      const std::span rows(work.rows, range.end - range.begin);
      describe_rows(arguments, meeting, range, rows);
      heads_.widen_for_non_finite(arguments, kKeyInput, head, rows, work.keys, kTileKeys);
      heads_.read_rows(arguments, kQueryInput, head, range, scale, work.queries);
      heads_.read_rows(arguments, kCotangentInput, head, range, 1, work.cotangents);
      std::fill_n(work.query_gradients.first, std::ssize(rows) * work.query_gradients.stride, 0.0F);
      for_each_key_block(key_part, [&](KeyRange keys) {
        pull_back(arguments, work, meeting.head, rows, heads_.reached(rows, keys));
      });
      const int64_t depth = heads_.shape().depth;
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        heads_.routines().scale(work.query_gradients[i], scale,
                                arguments.output<float>(kOfQuery) + rows[i].index * depth, depth,
                                round > 0);
      }
    }
  }

  void describe_rows(const Arguments& arguments, const Meeting& meeting, Range range,
                     std::span<QueryRow> rows) const {
    const Attention& shape = heads_.shape();
    heads_.describe_rows(arguments, meeting.head, range, rows.data());
    int64_t at = range.begin;
    for (QueryRow& row : rows) {
      const auto* statistics = heads_.row_of<float>(arguments, kStatisticsInput, meeting.head, at);
      row.most = statistics[0];
      row.total = statistics[1];
      row.agreement = *heads_.row_of<float>(arguments, kAgreementInput, meeting.head, at++);
      heads_.widen_reach(*arguments.input<ScoreSettings>(kSettingsInput), row);
      if (!shape.has_bias_gradient) continue;
      row.bias_gradient = arguments.output<float>(kOfBias) + row.index * shape.keys;
      if (meeting.round == 0) std::fill_n(row.bias_gradient, shape.keys, 0.0F);
    }
  }

  void pull_back(const Arguments& arguments, const Work& work, int64_t head,
                 std::span<QueryRow> rows, KeyRange block) const {
    using Product = Heads::Product;
    if (is_empty(block)) return;
    const Attention& shape = heads_.shape();
    heads_.read_keys(arguments, kKeyInput, head, block, false, work.keys);
    heads_.read_keys(arguments, kKeyInput, head, block, true, work.keys_across);
    heads_.read_keys(arguments, kValueInput, head, block, true, work.values_across);
    for (int64_t row = 0; row < std::ssize(rows); row += kTileRows) {
      const int64_t count = std::min(kTileRows, std::ssize(rows) - row);
      const KeyRange keys = heads_.reached(rows.subspan(row, count), block);
      if (is_empty(keys)) continue;
      const int64_t first = keys.begin - block.begin, width = keys.end - keys.begin;
      const FloatRows queries = work.queries.from(row, 0);
      const FloatRows cotangents = work.cotangents.from(row, 0);
      heads_.multiply(Product::kAssign, queries, work.keys_across.from(0, first), work.scores,
                      {count, width, shape.depth});
      heads_.multiply(Product::kAssign, cotangents, work.values_across.from(0, first),
                      work.gradients, {count, width, shape.value_depth});
      heads_.routines().pull_back(
          {*arguments.input<ScoreSettings>(kSettingsInput), shape.zeroes_hidden,
           shape.keeps_non_finite, &rows[row], count, keys, work.scores},
          work.gradients);
      heads_.multiply(Product::kAddTransposed, work.scores, cotangents,
                      gradients_of(arguments, kOfValue, head).from(keys.begin, 0),
                      {width, shape.value_depth, count});
      heads_.multiply(Product::kAddTransposed, work.gradients, queries,
                      gradients_of(arguments, kOfKey, head).from(keys.begin, 0),
                      {width, shape.depth, count});
      heads_.multiply(Product::kAdd, work.gradients, work.keys.from(first, 0),
                      work.query_gradients.from(row, 0), {count, shape.depth, width});
    }
  }

  Heads heads_;
  Isa isa_;
  int64_t parts_;
  int64_t block_rows_;
  int64_t tasks_;
  int threads_;
  int64_t thread_bytes_;
};

}  // namespace

KernelPointer make_attention_gradient(const Target& target, const Attention& attention) {
  return std::make_unique<AttentionGradientKernel>(target, attention);
}

}  // namespace demitasse::kernels

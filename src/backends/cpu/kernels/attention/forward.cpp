// Each row keeps its largest score so far, and rescales what it has summed when that rises.
#include <algorithm>
#include <cfloat>

#include "backends/cpu/kernels/attention/heads.h"
#include "backends/cpu/kernels/gemm/gemm.h"
#include "backends/cpu/kernels/partial_sums.h"
#include "base/message.h"

namespace demitasse::kernels {
namespace {

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Target& target, const Attention& attention)
      : heads_(target.isa, attention), isa_(target.isa) {
    const int64_t wanted = wanted_tasks(target, 2 * heads_.product_cost());
    const int64_t share = ceil_div(heads_.rows(), ceil_div(wanted, heads_.count()));
    block_rows_ = even_block(heads_.rows(), std::clamp(share, kTileRows, kBlockRows), 6);
    items_ = heads_.count() * ceil_div(heads_.rows(), block_rows_);
    tasks_ = std::min(items_, wanted);
    threads_ = static_cast<int>(std::min<int64_t>(target.threads, tasks_));
    ScratchParts parts(nullptr);
    work_in(parts);
    thread_bytes_ = parts.bytes();
  }

  void run(const Arguments& arguments) const override {
    parallel_for(tasks_, threads_, [&](int64_t task, int thread) {
      ScratchParts parts(arguments.scratch + thread * thread_bytes_);
      const Work work = work_in(parts);
      // Dealt out in turn, because later rows often see more keys.
      for (int64_t item = task; item < items_; item += tasks_) {
        const int64_t first = item / heads_.count() * block_rows_;
        attend(arguments, work, item % heads_.count(),
               {first, std::min(first + block_rows_, heads_.rows())});
      }
    });
  }

  size_t scratch_bytes() const override { return threads_ * thread_bytes_; }
  std::string implementation() const override { return concat("attention ", name_of(isa_)); }
  int64_t task_count() const override { return tasks_; }

 private:
  /// The rows that share one widened copy of the keys.
  static constexpr int64_t kBlockRows = 384;
  static constexpr int64_t kTileRows = 48;
  static constexpr int32_t kTileKeys = 256;

  struct Work {
    QueryRow* rows;
    FloatRows queries, mixed, keys_across, values, scores;
  };

  Work work_in(ScratchParts& parts) const {
    const Attention& shape = heads_.shape();
    const int64_t keys = std::min<int64_t>(shape.keys, kTileKeys);
    return {parts.query_rows(block_rows_),
            parts.floats(block_rows_, shape.depth),
            parts.floats(block_rows_, shape.value_depth),
            parts.floats(shape.depth, keys),
            parts.floats(keys, shape.value_depth),
            parts.floats(std::min(block_rows_, kTileRows), keys)};
  }

  void attend(const Arguments& arguments, const Work& work, int64_t head, Range range) const {
    const ScoreSettings& settings = *arguments.input<ScoreSettings>(kSettingsInput);
    const std::span rows(work.rows, range.end - range.begin);
    heads_.describe_rows(arguments, head, range, work.rows);
    heads_.read_rows(arguments, kQueryInput, head, range, settings.scale, work.queries);
    heads_.widen_for_non_finite(arguments, kValueInput, head, rows, work.values, kTileKeys);
    sweep(arguments, work, head, rows);
    bool widened = false;
    for (QueryRow& row : rows) widened |= heads_.widen_reach(settings, row);
    if (widened) sweep(arguments, work, head, rows);

    const int64_t width = heads_.shape().value_depth;
    for (size_t i = 0; i < rows.size(); ++i) {
      const QueryRow& row = rows[i];
      const bool is_zero = heads_.shape().zeroes_hidden && is_empty(row.visible);
      const float inverse = is_zero ? 0 : 1 / row.total;
      heads_.routines().scale(work.mixed[static_cast<int64_t>(i)], inverse,
                              arguments.output<float>(0) + row.index * width, width, false);
      arguments.output<float>(1)[2 * row.index] = row.most;
      arguments.output<float>(1)[2 * row.index + 1] = inverse;
    }
  }

  void sweep(const Arguments& arguments, const Work& work, int64_t head,
             std::span<QueryRow> rows) const {
    using Product = Heads::Product;
    const Attention& shape = heads_.shape();
    for (QueryRow& row : rows) {
      row.most = -FLT_MAX;
      row.total = 0;
    }
    std::fill_n(work.mixed.first, std::ssize(rows) * work.mixed.stride, 0.0F);
    const KeyRange all = heads_.reached(rows, {0, static_cast<int32_t>(shape.keys)});
    for (int32_t key = all.begin; key < all.end; key += kTileKeys) {
      const KeyRange block = heads_.reached(rows, {key, std::min(key + kTileKeys, all.end)});
      if (is_empty(block)) continue;
      heads_.read_keys(arguments, kKeyInput, head, block, true, work.keys_across);
      heads_.read_keys(arguments, kValueInput, head, block, false, work.values);
      for (int64_t row = 0; row < std::ssize(rows); row += kTileRows) {
        const int64_t count = std::min(kTileRows, std::ssize(rows) - row);
        const KeyRange keys = heads_.reached(rows.subspan(row, count), block);
        if (is_empty(keys)) continue;
        const int64_t first = keys.begin - block.begin, width = keys.end - keys.begin;
        heads_.multiply(Product::kAssign, work.queries.from(row, 0),
                        work.keys_across.from(0, first), work.scores, {count, width, shape.depth});
        heads_.routines().weigh(
            {*arguments.input<ScoreSettings>(kSettingsInput), shape.zeroes_hidden,
             shape.keeps_non_finite, &rows[row], count, keys, work.scores},
            work.mixed.from(row, 0), shape.value_depth);
        heads_.multiply(Product::kAdd, work.scores, work.values.from(first, 0),
                        work.mixed.from(row, 0), {count, shape.value_depth, width});
      }
    }
  }

  Heads heads_;
  Isa isa_;
  int64_t block_rows_;
  int64_t items_;
  int64_t tasks_;
  int threads_;
  int64_t thread_bytes_;
};

}  // namespace

KernelPointer make_attention(const Target& target, const Attention& attention) {
  return std::make_unique<AttentionKernel>(target, attention);
}

}  // namespace demitasse::kernels

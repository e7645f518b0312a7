#include "backends/pjrt/attention.h"
#include "ops/attention_op.h"
#include "ops/regions.h"

namespace demitasse::pjrt {
namespace {

/// Enough for the products of a block to fill a device's matrix units.
constexpr int64_t kMaxBlockQueries = 256;
constexpr int64_t kQueryAxis = 3;

class QueryBlocks {
 public:
  explicit QueryBlocks(int64_t queries)
      : queries_(queries),
        count_(ceil_div(queries, kMaxBlockQueries)),
        size_(ceil_div(queries, count_)) {}

  int64_t count() const { return count_; }

  /// Whether this operand differs from block to block.
  static bool divides(const Tensors& operands, size_t which) {
    const Tensor& x = operands[which];
    return which != ops::kKey && which != ops::kValue && x.rank() == 5 && x.dim(kQueryAxis) > 1;
  }

  /// The blocks, along a new first axis. The added queries have no cotangent, and so no effect.
  /// They repeat the last one, since a fully masked row may have NaN weights.
  Tensor cut(const Tensor& x, size_t which) const {
    const Tensor last = slice_axis(x, kQueryAxis, {queries_ - 1, queries_});
    const Tensor padding =
        broadcast_to(which == ops::kCotangent ? zeros_like(last) : last,
                     ops::with_extent(x.shape(), kQueryAxis, count_ * size_ - queries_));
    const Tensor padded = count_ * size_ == queries_ ? x : concatenate({x, padding}, kQueryAxis);
    return moveaxis(reshape(padded, {x.dim(0), x.dim(1), x.dim(2), count_, size_, x.dim(4)}),
                    kQueryAxis, 0);
  }

  Tensor joined(const Tensor& x) const {
    const Tensor padded = reshape(moveaxis(x, 0, kQueryAxis),
                                  {x.dim(1), x.dim(2), x.dim(3), count_ * size_, x.dim(5)});
    return slice_axis(padded, kQueryAxis, {0, queries_});
  }

 private:
  int64_t queries_;
  int64_t count_;
  int64_t size_;
};

Tensors by_query_blocks(const ir::Node& node, const Tensors& operands) {
  const int64_t queries = operands[ops::kQuery].dim(kQueryAxis);
  if (queries <= kMaxBlockQueries) return node.op->decompose(operands, node.attributes);
  const QueryBlocks blocks(queries);
  Tensors sequences, sums;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (QueryBlocks::divides(operands, i)) sequences.push_back(blocks.cut(operands[i], i));
  }
  // The second and third gradients, those of the keys and the values, are sums over all queries.
  if (node.is(ops::kAttentionGrad)) {
    for (const Tensor& x : {operands[ops::kKey], operands[ops::kValue]})
      sums.push_back(zeros(x.shape(), compute_type(x.dtype())));
  }
  const auto step = [&](const Tensors& so_far, const Tensors& slices) {
    Tensors own = operands;
    for (size_t i = 0, next = 0; i < own.size(); ++i) {
      if (QueryBlocks::divides(operands, i)) own[i] = slices[next++];
    }
    Scanned made = {so_far, node.op->decompose(own, node.attributes)};
    for (Tensor& sum : made.carry) {
      sum = sum + made.outputs[1];
      made.outputs.erase(made.outputs.begin() + 1);
    }
    return made;
  };
  auto [totals, results] = scan(step, sums, sequences, blocks.count());
  for (Tensor& result : results) result = blocks.joined(result);
  results.insert(results.begin() + 1, totals.begin(), totals.end());
  return results;
}

Values lower_attention(Lowering& b, const Site& site) {
  if (std::optional<Values> results = fused_attention(b, site)) return *std::move(results);
  return attention_in_blocks(b, site);
}

const LoweringRule kAttentionRule("attention", lower_attention);
const LoweringRule kAttentionGradRule("attention_grad", lower_attention);

}  // namespace

Values attention_in_blocks(Lowering& b, const Site& site) {
  Values operands = site.operands;
  if (site.node.is(ops::kAttentionGrad)) {
    // Or XLA would find that the forward pass has these scores and this dropout mask, and keep
    // them.
    const Values held =
        b.barrier({operands[ops::kQuery], operands[ops::kDraws], operands[ops::kCotangent]});
    operands[ops::kQuery] = held[0];
    operands[ops::kDraws] = held[1];
    operands[ops::kCotangent] = held[2];
  }
  return b.compute(site, operands, [&](const Tensors& x) { return by_query_blocks(site.node, x); });
}

}  // namespace demitasse::pjrt

// Scaled dot-product attention.
#include <cmath>

#include "ops/attention_op.h"
#include "ops/empty.h"

namespace demitasse {

using namespace ops;

namespace {

constexpr std::string_view kName = "dot_product_attention";

void check_operands(const Tensor& query, const Tensor& key, const Tensor& value) {
  const auto reject = [&](std::string_view reason) {
    fail(kName, reason, " (query ", query.type(), ", key ", key.type(), ", value ", value.type(),
         ")");
  };
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4) {
    reject("each operand must be [batch, length, heads, depth]");
  }
  if (with_extent(key.shape(), 3, 0) != with_extent(value.shape(), 3, 0)) {
    reject("the key and the value must agree in batch, length and heads");
  }
  if (query.dim(0) != key.dim(0) || query.dim(3) != key.dim(3)) {
    reject("the query and the key must agree in batch and depth");
  }
  if (key.dim(2) == 0 || query.dim(2) % key.dim(2) != 0) {
    reject("the heads of the query must be a multiple of those of the key");
  }
}

Weighting weighting_of(const AttentionOptions& options, const Shape& scores, int64_t depth) {
  if (options.bias.defined()) check_broadcasts(kName, "bias", options.bias, scores);
  if (options.mask.defined()) check_broadcasts(kName, "mask", options.mask, scores);
  if (options.soft_cap && !(*options.soft_cap > 0)) {
    fail(kName, "the cap must be positive, not ", *options.soft_cap);
  }
  Weighting weighting = {
      .bias = options.bias,
      .scale = options.scale.value_or(depth > 0 ? 1 / std::sqrt(static_cast<double>(depth)) : 1),
      .cap = options.soft_cap.value_or(0)};
  if (element_count(scores) == 0) return weighting;
  if (options.causal) weighting.sight.end = positions_along(scores, 2) + 1;
  if (options.mask.defined()) {
    weighting.sight = both(weighting.sight, sight_of(options.mask, true, scores[3]));
  }
  return weighting;
}

}  // namespace

Tensor dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                             const AttentionOptions& options) {
  check_operands(query, key, value);
  const DType dtype = float_type(result_type({query, key, value}));
  const int64_t batch = query.dim(0), heads = query.dim(2), sets = key.dim(2);
  const Shape scores = {batch, heads, query.dim(1), key.dim(1)};
  const Shape result = with_extent(query.shape(), 3, value.dim(3));
  const Weighting weighting = weighting_of(options, scores, query.dim(3));
  if (element_count(scores) == 0) return make_dependent_zeros({query, key, value}, result, dtype);

  const auto by_head = [&](const Tensor& x) {
    return reshape(swapaxes(cast(x, dtype), 1, 2),
                   {batch, sets, x.dim(2) / sets, x.dim(1), x.dim(3)});
  };
  const Tensor mixed = attend(by_head(query), by_head(key), by_head(value), scores, weighting);
  return loose_cast(swapaxes(reshape(mixed, with_extent(scores, 3, value.dim(3))), 1, 2), dtype);
}

}  // namespace demitasse

#include "ops/attention_op.h"

#include <algorithm>

#include "ops/product_layout.h"
#include "ops/regions.h"

namespace demitasse::ops {
namespace {

bool is_given(const Shape& shape) { return shape != Shape{0}; }

Shape with_width(const TensorType& type, int64_t width) {
  return with_extent(type.shape, 4, width);
}

Types infer_attention(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const TensorType &query = operands[kQuery], &key = operands[kKey], &value = operands[kValue];
  const DType wide = compute_type(query.dtype);
  const auto is_heads = [&](const TensorType& type) {
    return rank_of(type) == 5 && is_float(type.dtype) && compute_type(type.dtype) == wide;
  };
  if (!is_heads(query) || !is_heads(key) || !is_heads(value) ||
      key.shape != with_extent(with_extent(query.shape, 2, 1), 3, key.shape[3]) ||
      with_width(key, 0) != with_width(value, 0) || !within(key.shape[3], 1, INT32_MAX / 2)) {
    fail(op.name, "the query ", query, " does not suit the key ", key, " and the value ", value);
  }
  const auto check = [&](AttentionOperand which, DType dtype, int64_t width) {
    const TensorType& type = operands[which];
    if (which != kRanges && !is_given(type.shape)) return;
    if (type.dtype != dtype || rank_of(type) != 5 || type.shape[4] != width ||
        !broadcasts_to(type.shape, with_width(query, width))) {
      fail(op.name, "operand ", static_cast<int>(which), ", a ", type, ", does not suit the query ",
           query, " and the key ", key);
    }
  };
  check(kRanges, DType::kInt32, 2);
  check(kMask, DType::kBool, key.shape[3]);
  check(kBias, wide, key.shape[3]);
  check(kDraws, DType::kInt32, 4);
  if (operands[kSettings] != TensorType{wide, {4}}) {
    fail(op.name, "the settings cannot be a ", operands[kSettings]);
  }
  check_shape(op.name, with_width(query, std::max(key.shape[3], value.shape[4])));
  return {{wide, with_width(query, value.shape[4])}, {wide, with_width(query, 2)}};
}

Types infer_attention_grad(const Op& op, const Types& operands, const Attributes& attributes) {
  const Types forward = infer_attention(op, operands, attributes);
  const DType wide = forward[0].dtype;
  const TensorType &query = operands[kQuery], &cotangent = operands[kCotangent];
  if (operands[kStatistics] != forward[1] ||
      TensorType{compute_type(cotangent.dtype), cotangent.shape} != forward[0] ||
      operands[kAgreement] != TensorType{wide, with_width(query, 1)} ||
      (attributes.flag("of_bias") && !is_given(operands[kBias].shape))) {
    fail(op.name, "the cotangent ", cotangent, " or what comes with it does not suit ", forward[0]);
  }
  Types results = {
      {wide, query.shape}, {wide, operands[kKey].shape}, {wide, operands[kValue].shape}};
  if (attributes.flag("of_bias")) {
    results.push_back({wide, with_width(query, operands[kKey].shape[3])});
  }
  return results;
}

/// Attention with all of its scores, for a backend or a type that has no kernel.
class SpeltOut {
 public:
  SpeltOut(const Tensors& operands, const Attributes& attributes)
      : x_(operands),
        wide_(compute_type(x_[kQuery].dtype())),
        zeroes_hidden_(attributes.flag("zeroes_hidden")) {
    Tensor scores = by_keys(x_[kQuery], swapaxes(x_[kKey], 3, 4)) * setting(kScale);
    if (has(kBias)) scores = scores + x_[kBias];
    if (attributes.flag("caps")) {
      squashed_ = tanh(scores / setting(kCap));
      scores = squashed_ * setting(kCap);
    }
    const Tensor keys = positions_along(scores.shape(), 4);
    seen_ = (keys >= column(kRanges, 0)) & (keys < column(kRanges, 1));
    if (has(kMask)) seen_ = seen_ & x_[kMask];
    counted_ = seen_;
    if (has(kBias) && !attributes.flag("keeps_non_finite")) {
      const Tensor sunk = scores < -largest_value(wide_);
      scores = where(sunk, -largest_value(wide_), scores);
      counted_ = seen_ & ~sunk;
    }
    scores = where(seen_, scores, setting(kFill));
    most_ = reduce(kReduceMax, stop_gradient(scores), {4});
    const Tensor grown = exp(scores - most_);
    inverse_ = reciprocal(reduce(kReduceSum, grown, {4}));
    weights_ = shares_ = grown * inverse_;
    if (zeroes_hidden_) weights_ = shares_ = where(seen_, weights_, 0);
    if (has(kDraws)) {
      const Tensor bits =
          apply_as(kRandomBits, {column(kDraws, 0) + keys, column(kDraws, 1), column(kDraws, 2)},
                   DType::kInt32);
      weights_ = where(bits >= column(kDraws, 3), weights_ * setting(kGain), 0);
    }
  }

  Tensors results() const {
    return {by_keys(like(kValue, weights_), x_[kValue]), concatenate({most_, inverse_}, 4)};
  }

  /// It reads neither the statistics nor the agreement, so that it can be differentiated again.
  Tensors gradients(bool of_bias) const {
    Tensor pulled = weights_ * by_keys(x_[kCotangent], swapaxes(x_[kValue], 3, 4));
    if (zeroes_hidden_) pulled = where(seen_, pulled, 0);
    Tensor slopes = where(counted_, pulled - shares_ * reduce(kReduceSum, pulled, {4}), 0);
    if (squashed_.defined()) slopes = slopes * (1 - squashed_ * squashed_);
    const Tensor scaled = slopes * setting(kScale);
    Tensors gradients = {by_keys(like(kKey, scaled), x_[kKey]),
                         over_queries(like(kQuery, scaled), x_[kQuery]),
                         over_queries(like(kCotangent, weights_), x_[kCotangent])};
    if (of_bias) gradients.push_back(slopes);
    return gradients;
  }

 private:
  bool has(AttentionOperand which) const { return is_given(x_[which].shape()); }
  Tensor setting(Setting which) const { return slice_axis(x_[kSettings], 0, {which, which + 1}); }
  Tensor column(AttentionOperand which, int64_t at) const {
    return slice_axis(x_[which], 4, {at, at + 1});
  }
  Tensor like(AttentionOperand which, const Tensor& x) const {
    return loose_cast(x, x_[which].dtype());
  }

  /// The members of a group as the rows of one matrix.
  static Tensor stacked(const Tensor& x) {
    return reshape(x, {x.dim(0), x.dim(1), 1, x.dim(2) * x.dim(3), x.dim(4)});
  }
  Tensor by_keys(const Tensor& rows, const Tensor& matrices) const {
    return reshape(matmul(stacked(rows), matrices, wide_),
                   with_width(rows.type(), matrices.dim(4)));
  }
  Tensor over_queries(const Tensor& scores, const Tensor& rows) const {
    return matmul(swapaxes(stacked(scores), 3, 4), stacked(rows), wide_);
  }

  const Tensors& x_;
  DType wide_;
  bool zeroes_hidden_;
  Tensor squashed_, seen_, counted_, most_, inverse_, shares_, weights_;
};

Tensors decompose_attention(const Tensors& operands, const Attributes& attributes) {
  return SpeltOut(operands, attributes).results();
}

Tensors decompose_attention_grad(const Tensors& operands, const Attributes& attributes) {
  return SpeltOut(operands, attributes).gradients(attributes.flag("of_bias"));
}

Tensors attention_gradient(const Backward& backward) {
  const Tensor cotangent = loose_cast(backward.cotangent(), backward.inputs[kValue].dtype());
  Tensor terms = widen(cotangent) * backward.outputs[0];
  // The NaN of a hidden value reaches the result, but not the gradient of a weight that is zeroed.
  if (backward.attributes.flag("zeroes_hidden")) terms = where(cotangent == 0, 0, terms);
  const Tensor agreement = reduce(kReduceSum, terms, {4});
  Tensors operands = backward.inputs;
  append(operands, {stop_gradient(backward.outputs[1]), cotangent, stop_gradient(agreement)});
  Tensors gradients =
      ir::apply_multiple(kAttentionGrad, operands,
                         backward.attributes.with("of_bias", int64_t{backward.needs[kBias]}));
  if (backward.needs[kBias]) gradients.insert(gradients.begin() + kRanges, kBias - kRanges, {});
  return gradients;
}

/// The batch and the heads.
WorkAxes attention_axes(const Types& operands, const Shape& result, const Attributes& attributes) {
  return items_between(ir::broadcasting(operands, result, attributes), 0, 2);
}

constexpr Field kCapsField = {"caps", Field::kFlag};
constexpr Field kZeroesField = {"zeroes_hidden", Field::kFlag};
constexpr Field kNonFiniteField = {"keeps_non_finite", Field::kFlag};
const StoredForm kAttentionForm = {kSettings + 1, {kCapsField, kZeroesField, kNonFiniteField}};
const StoredForm kAttentionGradForm = {
    kAgreement + 1, {kCapsField, kZeroesField, kNonFiniteField, {"of_bias", Field::kFlag}}};

/// Side by side along the last axis.
Tensor as_columns(const Tensors& parts) {
  Shape shape = {1};
  for (const Tensor& part : parts) shape = broadcast_shapes("attention", shape, part.shape());
  Tensors columns;
  for (const Tensor& part : parts) columns.push_back(full(shape, part, DType::kInt32));
  return concatenate(columns, -1);
}

}  // namespace

const Op kAttention("attention", OpKind::kOther, infer_attention, attention_gradient,
                    {.decompose = decompose_attention,
                     .axes = attention_axes,
                     .stored = &kAttentionForm});
const Op kAttentionGrad("attention_grad", OpKind::kOther, infer_attention_grad,
                        through_decomposition<decompose_attention_grad>,
                        {.decompose = decompose_attention_grad,
                         .axes = attention_axes,
                         .stored = &kAttentionGradForm});

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Shape& scores,
              const Weighting& weighting) {
  // Many models repeat each head of the keys for its group of queries.
  if (const Repeats keys = without_repeats(key), values = without_repeats(value);
      keys.count > 1 && keys.count == values.count) {
    const Shape grouped = {query.dim(0), keys.once.dim(1), query.dim(2) * keys.count, query.dim(3),
                           query.dim(4)};
    return reshape(attend(reshape(query, grouped), keys.once, values.once, scores, weighting),
                   with_width(query.type(), value.dim(4)));
  }
  const DType wide = compute_type(query.dtype());
  const int64_t keys = key.dim(3);
  const Shape shape = with_width(query.type(), keys);
  const auto operand = [&](const Tensor& x, DType dtype, int64_t width) {
    if (!x.defined()) return zeros({0}, dtype);
    const Tensor laid = reshaped_along(cast(x, dtype), scores, shape);
    return broadcast_to(laid, with_width(laid.type(), width));
  };
  const auto& [first, end, mask] = weighting.sight;
  const Tensor ranges = as_columns({first.defined() ? first : 0, end.defined() ? end : keys});
  const Tensor draws = weighting.draws.empty() ? Tensor() : as_columns(weighting.draws);
  const double fill =
      weighting.keeps_non_finite ? weighting.fill : std::max(weighting.fill, -largest_value(wide));
  return ir::apply_multiple(
      kAttention,
      {query, key, value, operand(ranges, DType::kInt32, 2), operand(mask, DType::kBool, keys),
       operand(weighting.bias, wide, keys), operand(draws, DType::kInt32, 4),
       Tensor::from_values({weighting.scale, fill, weighting.cap, weighting.gain}, {4}, wide)},
      {{"caps", int64_t{weighting.cap != 0}},
       {"zeroes_hidden", int64_t{weighting.zeroes_hidden}},
       {"keeps_non_finite", int64_t{weighting.keeps_non_finite}}})[0];
}

}  // namespace demitasse::ops

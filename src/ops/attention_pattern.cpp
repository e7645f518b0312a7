// The search runs backwards from the second product: through dropout to the softmax, and from there
// through masks, a cap, biases and scales to the first product.
#include "ops/attention_pattern.h"

#include <algorithm>
#include <set>

#include "ops/attention_op.h"
#include "ops/product_layout.h"

namespace demitasse::ops {
namespace {

using ir::Call;

/// Keeps the search short among sums that only resemble biases.
constexpr int kLongestChain = 16;
/// A deeper product is better left to the product kernels, and its operands outweigh its scores.
constexpr int64_t kDeepestHead = 512;

/// A condition, and the value of it that leaves an element as it is.
using Keeping = std::pair<const ir::TensorState*, bool>;

struct Masking {
  Tensor condition;
  bool wanted;
  Tensor kept;
  double fill;

  Keeping keeping() const { return {&ir::TensorState::of(condition), wanted}; }
};

std::optional<Masking> masking_in(const Call& call, const Tensor& result) {
  for (size_t side = 1; call.op == &kSelect && side <= 2; ++side) {
    const std::optional<double> fill = uniform_value(call.operands[3 - side]);
    if (fill && !std::isnan(*fill) && call.operands[side].shape() == result.shape()) {
      return Masking{call.operands[0], side == 1, call.operands[side], *fill};
    }
  }
  return std::nullopt;
}

/// The other operand of a product with, or a quotient by, a number; and the factor.
std::optional<std::pair<Tensor, double>> scaling_in(const Call& call, const Tensor& result) {
  const size_t sides = call.op == &kMultiply ? 2 : call.op == &kDivide ? 1 : 0;
  for (size_t side = 0; side < sides; ++side) {
    const std::optional<double> number = uniform_value(call.operands[1 - side]);
    if (number && std::isnormal(*number) && call.operands[side].shape() == result.shape()) {
      return std::pair(call.operands[side], call.op == &kMultiply ? *number : 1 / *number);
    }
  }
  return std::nullopt;
}

/// The columns of the op's draws, if `kept` is the mask that `dropout` makes.
Tensors draws_behind(const Tensor& kept, int64_t keys) {
  const std::optional<Call> test = ir::producer(kept);
  if (!test || test->op->name != "less_equal" || test->operands[0].size() != 1) return {};
  const std::optional<Call> hash = ir::producer(test->operands[1], kRandomBits);
  const std::optional<Call> positions =
      hash ? ir::producer(hash->operands[0], kIota) : std::nullopt;
  if (!hash || !positions || kept.rank() == 0 || hash->operands[1].size() != 1) return {};
  const Shape& shape = positions->attributes.integers("shape");
  const Strides& strides = positions->attributes.integers("strides");
  if (shape.empty() || shape.back() != keys || strides.back() != 1) return {};
  // Past 2^32 draws the second key changes. It does so between rows here.
  const Tensor& second = hash->operands[2];
  if (second.size() > 1 && element_count(shape) <= UINT32_MAX) return {};
  return {strided_iota(with_extent(shape, std::ssize(shape) - 1, 1), strides, DType::kInt32),
          hash->operands[1], second.size() > 1 ? slice_axis(second, -1, {0, 1}) : second,
          test->operands[0]};
}

/// What lies between two ends of the pattern, found so far.
struct Chain {
  /// Where the search has got to.
  Tensor at;
  /// The values' type. A cast that the user wrote is skipped only if it rounds to this.
  DType stored;
  std::vector<Turn> turns = {};
  bool has_views = false;
  std::set<Keeping> keepings = {};
  Weighting weighting = {};
  /// A factor that is the same for all keys.
  Tensor query_scale = {};
  std::vector<Masking> masks = {};
  std::vector<std::pair<Tensor, double>> biases = {};

  bool pass_cast(const Call& call) {
    if (call.op != &kCast || compute_type(call.operands[0].dtype()) != DType::kFloat32 ||
        (call.attributes.flag("rounds") && at.dtype() != stored)) {
      return false;
    }
    at = call.operands[0];
    return true;
  }

  bool pass_view(const Call& call) {
    if (call.op != &kReshape && call.op != &kTranspose) return false;
    at = call.operands[0];
    if (call.op == &kTranspose)
      turns.push_back({at.shape(), call.attributes.integers("permutation")});
    return has_views = true;
  }
};

/// From the weights to a softmax over the last axis, which is where the chain ends up.
std::optional<Chain> back_to_softmax(Chain chain) {
  bool has_selected = false;
  for (int step = 0; step < kLongestChain; ++step) {
    const std::optional<Call> call = ir::producer(chain.at);
    if (!call) break;
    if (call->op->name == "softmax") {
      if (call->attributes.integers("axes") != Axes{chain.at.rank() - 1}) break;
      return chain;
    }
    if (chain.pass_cast(*call) || (!has_selected && chain.pass_view(*call))) continue;
    if (const auto scaling = scaling_in(*call, chain.at);
        scaling && !chain.weighting.draws.empty()) {
      chain.at = scaling->first;
      chain.weighting.gain *= scaling->second;
      continue;
    }
    const std::optional<Masking> masking = masking_in(*call, chain.at);
    if (!masking || masking->fill != 0 || chain.at.rank() == 0) break;
    if (masking->wanted && chain.weighting.draws.empty()) {
      chain.weighting.draws = draws_behind(masking->condition, chain.at.dim(-1));
      if (chain.weighting.draws.empty()) chain.keepings.insert(masking->keeping());
    } else {
      chain.keepings.insert(masking->keeping());
    }
    chain.at = masking->kept;
    has_selected = true;
  }
  return std::nullopt;
}

/// From the scores to their product, which is where the chain ends up. The op applies a scale,
/// biases, a cap and masks in that order, so they must be met in the opposite one.
std::optional<Chain> back_to_product(Chain chain, int steps_left) {
  const std::optional<Call> call = ir::producer(chain.at);
  if (!call || steps_left == 0) return std::nullopt;
  if (call->op == &kMatmul) return chain;
  Weighting& weighting = chain.weighting;
  const auto go_on = [&](const Tensor& next, Chain with) -> std::optional<Chain> {
    if (next.shape() != with.at.shape()) return std::nullopt;
    with.at = next;
    return back_to_product(std::move(with), steps_left - 1);
  };
  if (chain.pass_cast(*call) || chain.pass_view(*call)) return go_on(chain.at, chain);
  if (const auto scaling = scaling_in(*call, chain.at)) {
    weighting.scale *= scaling->second;
    return go_on(scaling->first, chain);
  }
  if (chain.has_views || chain.query_scale.defined()) return std::nullopt;
  const bool is_outermost = chain.biases.empty() && weighting.cap == 0;
  if (const auto masking = masking_in(*call, chain.at); masking && is_outermost) {
    const double fill = masking->fill * weighting.scale;
    if (!chain.masks.empty() && fill != weighting.fill) return std::nullopt;
    weighting.fill = fill;
    chain.masks.push_back(*masking);
    return go_on(masking->kept, chain);
  }
  if (call->op->name == "tanh" && is_outermost && weighting.scale > 0) {
    weighting.cap = weighting.scale;
    return go_on(call->operands[0], chain);
  }
  const size_t sides = call->op == &kAdd || call->op == &kMultiply      ? 2
                       : call->op == &kSubtract || call->op == &kDivide ? 1
                                                                        : 0;
  for (size_t side = 0; side < sides; ++side) {
    const Tensor& other = call->operands[1 - side];
    Chain next = chain;
    if (call->op == &kAdd || call->op == &kSubtract) {
      next.biases.emplace_back(other, call->op == &kAdd ? weighting.scale : -weighting.scale);
    } else if (other.rank() == 0 || other.dim(-1) == 1) {
      next.query_scale = call->op == &kMultiply ? widen(other) : 1 / widen(other);
    } else {
      continue;
    }
    if (std::optional<Chain> found = go_on(call->operands[side], next)) return found;
  }
  return std::nullopt;
}

/// [batch, heads, group, queries, keys] for scores that use `sets` sets of keys.
Shape five_axes(const Shape& scores, int64_t sets) {
  const int64_t batch = sets % scores[0] == 0 ? scores[0] : 1;
  const int64_t rows = element_count(scores) / scores.back() / sets;
  const int64_t queries = rows % scores.end()[-2] == 0 ? scores.end()[-2] : rows;
  return {batch, sets / batch, rows / queries, queries, scores.back()};
}

/// Nothing unless operand `side` of the product holds attention weights.
Tensor attention_ending_in(const Tensor& product, const Tensors& operands, size_t side) {
  const Tensor& weights = operands[side];
  const std::optional<Chain> after = back_to_softmax({weights, weights.dtype()});
  const std::optional<Call> softmax = after ? ir::producer(after->at) : std::nullopt;
  if (!after || !softmax || after->at.rank() < 3) return {};
  const Shape scores = after->at.shape();
  std::optional<Chain> before = back_to_product(
      {.at = softmax->operands[0], .stored = weights.dtype(), .weighting = after->weighting},
      kLongestChain);
  const std::optional<Call> first = before ? ir::producer(before->at) : std::nullopt;
  if (!before || !first || first->operands[0].dim(-1) > kDeepestHead) return {};

  std::ranges::reverse(before->turns);
  std::vector<Turn> undoing;
  for (const Turn& turn : after->turns) undoing.push_back(turn.inverse());
  const auto scoring = ProductLayout::of(before->at.shape(), before->turns, scores);
  const auto mixing = ProductLayout::of(weights.shape(), undoing, scores);
  if (!scoring || !mixing || scoring->sets() != mixing->sets() ||
      mixing->has_keys_across() != (side == 0)) {
    return {};
  }
  const Shape shape = five_axes(scores, scoring->sets());
  // Keys that all samples share are weights, and ranks could not divide the batch.
  if (scoring->sets() == 1 && shape[2] > 1) return {};

  Weighting& weighting = before->weighting;
  std::set<Keeping> hiding;
  for (const Masking& mask : before->masks) hiding.insert(mask.keeping());
  weighting.zeroes_hidden = !after->keepings.empty();
  if (weighting.zeroes_hidden && hiding != after->keepings) return {};
  for (const Masking& mask : before->masks) {
    weighting.sight = both(weighting.sight, sight_of(mask.condition, mask.wanted, scores.back()));
  }
  weighting.keeps_non_finite = true;
  // A float16 softmax takes minus infinity as the lowest float32.
  const bool saturates = softmax->operands[0].dtype() == DType::kFloat16;
  const double lowest = -largest_value(DType::kFloat32);
  const auto saturate_bias = [&](const Tensor& bias) {
    return saturates ? where(bias < lowest, lowest, bias) : bias;
  };
  if (saturates && !before->masks.empty()) weighting.fill = std::max(weighting.fill, lowest);
  for (const auto& [bias, factor] : before->biases) {
    const Tensor scaled = saturate_bias(factor == 1 ? widen(bias) : widen(bias) * factor);
    weighting.bias = weighting.bias.defined() ? saturate_bias(weighting.bias + scaled) : scaled;
  }

  const Tensors pair = {first->operands[0], swapaxes(first->operands[1], -1, -2)};
  const size_t of_keys = scoring->has_keys_across() ? 1 : 0;
  Tensor query = scoring->by_query(pair[1 - of_keys], shape);
  if (before->query_scale.defined()) {
    query = widen(query) * reshaped_along(before->query_scale, scores, shape);
  }
  const Tensor values = side == 0 ? operands[1] : swapaxes(operands[0], -1, -2);
  const Tensor mixed = attend(query, scoring->by_key(pair[of_keys], shape),
                              mixing->by_key(values, shape), scores, weighting);
  const Tensor rows = mixing->as_rows(loose_cast(mixed, product.dtype()));
  return side == 0 ? rows : swapaxes(rows, -1, -2);
}

Types infer_recognised(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  if (operands[0] != operands[1]) fail(op.name, operands[0], " cannot stand for ", operands[1]);
  return {operands[0]};
}

}  // namespace

const Op kRecognised("recognised", OpKind::kOther, infer_recognised,
                     [](const Backward& backward) { return backward.cotangents; },
                     {.decompose = [](const Tensors& operands, const Attributes&) {
                       return Tensors{operands[0]};
                     }});

Tensor with_attention_recognised(const Tensor& product) {
  // An eager op has computed its scores already, and float64 has no kernel.
  if (!is_tracing() || product.dtype() == DType::kFloat64) return product;
  const std::optional<Call> call = ir::producer(product, kMatmul);
  for (size_t side = 0; call && side < 2; ++side) {
    const Tensor fused = attention_ending_in(product, call->operands, side);
    if (fused.defined()) return ir::apply(kRecognised, {fused, product});
  }
  return product;
}

}  // namespace demitasse::ops

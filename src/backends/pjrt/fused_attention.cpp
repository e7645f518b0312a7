// Which attention cuDNN can compute, and our masks in its terms.
#include <algorithm>
#include <cmath>

#include "backends/pjrt/attention.h"
#include "backends/pjrt/cudnn.h"
#include "base/settings.h"
#include "ops/attention_op.h"
#include "ops/regions.h"

namespace demitasse::pjrt {
namespace {

using ops::kCotangent, ops::kKey, ops::kMask, ops::kQuery, ops::kRanges, ops::kValue;

/// With fewer queries or keys, most of cuDNN's smallest tile would be padding.
constexpr int64_t kMinFusedLength = 16;
/// cuDNN takes a mask as a bias for each query and key. This many take 32 MiB a sample.
constexpr int64_t kMaxBiasElements = int64_t{1} << 24;
/// A hidden key with a higher score might keep some weight.
constexpr double kHighestFill = -1e4;

struct Fusion {
  double scale;
  bool is_causal;
  bool has_bias;
  bool zeroes_hidden;
  /// The weight of each key in a fully masked row, times the number of keys: 1, or NaN.
  double masked_row_weight;
};

bool is_present(const Value& x) { return x.shape() != Shape{0}; }

bool has_kernel_for(const Hardware& hardware, const Values& x) {
  const DType dtype = x[kQuery].dtype();
  const int64_t depth = x[kQuery].shape()[4];
  const bool has_cotangent_of_other_type = x.size() > kCotangent && x[kCotangent].dtype() != dtype;
  return hardware.platform == "cuda" && hardware.generation >= 8 && ops::is_half(dtype) &&
         x[kKey].dtype() == dtype && x[kValue].dtype() == dtype && !has_cotangent_of_other_type &&
         x[kValue].shape()[4] == depth && depth > 0 && depth % 8 == 0 &&
         depth <= (hardware.generation == 9 ? 256 : 128) &&
         std::min(x[kQuery].shape()[3], x[kKey].shape()[3]) >= kMinFusedLength;
}

/// Whether each query is known to see the keys from the first up to `end` of its position.
template <typename End>
bool sees_up_to(const Tensor& ranges, int64_t keys, End end) {
  if (!ranges.defined()) return false;
  const std::vector<double> bounds = ranges.to_vector();
  for (int64_t row = 0; row < std::ssize(bounds) / 2; ++row) {
    const double last = std::min(bounds[2 * row + 1], static_cast<double>(keys));
    if (bounds[2 * row] > 0 || last != static_cast<double>(end(row % ranges.dim(3)))) return false;
  }
  return true;
}

std::optional<Fusion> fusion_for(const Hardware& hardware, const Site& site) {
  const Values& x = site.operands;
  // cuDNN would round a bias to 16 bits, and draws a dropout mask of its own.
  if (!has_kernel_for(hardware, x) || is_present(x[ops::kBias]) || is_present(x[ops::kDraws]) ||
      site.attributes.flag("caps") ||
      choice_setting("DEMITASSE_CUDNN_ATTENTION", {"0", "1"}) == 0) {
    return std::nullopt;
  }
  const Tensor settings = site.known_operand(ops::kSettings), ranges = site.known_operand(kRanges);
  if (!settings.defined()) return std::nullopt;
  const std::vector<double> setting = settings.to_vector();
  const int64_t queries = x[kQuery].shape()[3], keys = x[kKey].shape()[3];
  const bool sees_all = sees_up_to(ranges, keys, [&](int64_t /*query*/) { return keys; });
  const bool is_causal = queries == keys && x[kRanges].shape()[3] == queries &&
                         sees_up_to(ranges, keys, [](int64_t query) { return query + 1; });
  const bool has_bias = is_present(x[kMask]) || !(sees_all || is_causal);
  const auto differs_by_head = [](const Value& y) {
    return is_present(y) && y.shape()[1] * y.shape()[2] > 1;
  };
  if (has_bias && (queries % 2 != 0 || keys % 2 != 0 || queries * keys > kMaxBiasElements ||
                   differs_by_head(x[kRanges]) || differs_by_head(x[kMask]))) {
    return std::nullopt;
  }
  if (!(setting[ops::kScale] > 0) ||
      ((has_bias || is_causal) && setting[ops::kFill] > kHighestFill))
    return std::nullopt;
  return Fusion{setting[ops::kScale], is_causal, has_bias, site.attributes.flag("zeroes_hidden"),
                std::isinf(setting[ops::kFill]) ? std::nan("") : 1};
}

/// Whether each query sees each key, as bool[1 or b, 1, 1, t, s].
Tensor seen_keys(const Tensors& x) {
  const Shape pairs = {1, 1, 1, x[kQuery].dim(3), x[kKey].dim(3)};
  const Tensor keys = ops::positions_along(pairs, 4);
  Tensor seen =
      (keys >= slice_axis(x[kRanges], 4, {0, 1})) & (keys < slice_axis(x[kRanges], 4, {1, 2}));
  if (x[kMask].rank() == 5) seen = seen & x[kMask];
  return broadcast_to(seen, ops::with_extent(pairs, 0, seen.dim(0)));
}

/// The queries that see no key. They show cuDNN every key, and their results are replaced.
Tensor blind_queries(const Tensors& x) { return ~ops::reduce(ops::kReduceMax, seen_keys(x), {4}); }

Tensor positions_first(const Tensor& x) {
  return swapaxes(reshape(x, {x.dim(0), x.dim(1) * x.dim(2), x.dim(3), x.dim(4)}), 1, 2);
}

/// The query, the key, the value, any cotangent and any bias.
Tensors cudnn_operands(const Tensors& x, const Fusion& fusion) {
  Tensors operands = ops::items_between(x, 0, kRanges);
  if (x.size() > kCotangent) {
    operands.push_back(fusion.has_bias ? where(blind_queries(x), 0, x[kCotangent]) : x[kCotangent]);
  }
  for (Tensor& operand : operands) operand = positions_first(operand);
  if (!fusion.has_bias) return operands;
  // Far from the type's lowest number, because cuDNN subtracts such scores from one another.
  const DType dtype = x[kQuery].dtype();
  const Tensor hidden = ops::scalar(dtype == DType::kFloat16 ? -0x1p15 : -0x1p41, dtype);
  operands.push_back(squeeze(where(seen_keys(x) | blind_queries(x), 0, hidden), {2}));
  return operands;
}

Tensor widened_like(const Tensor& made, const Tensor& operand) {
  return reshape(ops::widen(made), operand.shape());
}

Tensors forward_results(const Tensors& x, const Tensors& made, const Fusion& fusion) {
  Tensor mixed = widened_like(made[0], x[kQuery]);
  if (fusion.has_bias) {
    const Tensor evenly = ops::reduce(ops::kReduceSum, x[kValue], {3}) / x[kValue].dim(3);
    mixed = where(blind_queries(x), fusion.zeroes_hidden ? 0 : evenly * fusion.masked_row_weight,
                  mixed);
  }
  // No gradient on a device reads these. The logarithm stands in for the largest score.
  const Tensor logarithms = reshape(made[1], ops::with_extent(mixed.shape(), 4, 1));
  return {mixed, ops::pad_axis(logarithms, 4, 0, 1, ops::scalar(1, logarithms.dtype()))};
}

Tensors backward_results(const Tensors& x, const Tensors& made, const Fusion& fusion) {
  Tensors gradients;
  for (size_t i = 0; i < made.size(); ++i) gradients.push_back(widened_like(made[i], x[i]));
  if (fusion.has_bias && !fusion.zeroes_hidden) {
    const Tensor evenly =
        ops::reduce(ops::kReduceSum,
                    where(blind_queries(x), x[kCotangent] * fusion.masked_row_weight, 0), {2, 3});
    gradients[kValue] = gradients[kValue] + evenly / x[kValue].dim(3);
  }
  return gradients;
}

}  // namespace

std::optional<Values> fused_attention(Lowering& b, const Site& site) {
  const std::optional<Fusion> found = fusion_for(b.hardware(), site);
  if (!found) return std::nullopt;
  const Fusion& fusion = *found;
  const bool backward = site.node.is(ops::kAttentionGrad);
  const Values given =
      b.compute(site, site.operands, [&](const Tensors& x) { return cudnn_operands(x, fusion); });
  CudnnAttention call = {given[0], given[1], given[2], {}, {}, fusion.scale, fusion.is_causal};
  if (backward) call.cotangent = given[3];
  if (fusion.has_bias) call.bias = given.back();
  Values all = site.operands;
  ops::append(all, call_cudnn(b, call));
  return b.compute(site, all, [&](const Tensors& x) {
    const Tensors made = ops::items_between(x, site.operands.size(), x.size());
    return (backward ? backward_results : forward_results)(x, made, fusion);
  });
}

}  // namespace demitasse::pjrt

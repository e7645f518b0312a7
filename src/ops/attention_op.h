// Attention as one op, whose gradient is one op too.
#pragma once

#include <cmath>

#include "ops/attention_masks.h"

namespace demitasse::ops {

/// attention(query[b, h, g, t, d], key[b, h, 1, s, d], value[b, h, 1, s, e], ranges, mask, bias,
/// draws, settings) -> mixed[b, h, g, t, e], statistics[b, h, g, t, 2]
///
/// Each of the h heads is shared by a group of g. The three may have different 16-bit or 32-bit
/// types, and the results have their compute type. The next four operands have five axes, of which
/// the first four broadcast; the last three of them are absent if their shape is [0].
///
///   ranges    int32[..., 2]  the first key that a query sees, and the one after its last
///   mask      bool[..., s]   false hides a key too
///   bias      [..., s]       added to the scaled products, before any cap
///   draws     int32[..., 4]  dropout keeps key j if random_bits(first + j, second, third) >=
///   fourth settings  [4]            the scale, the score of a hidden key, the cap or 0, dropout's
///   gain
///
/// With the flag "caps", scores s become cap * tanh(s / cap). With "zeroes_hidden", a hidden key's
/// weight is set to zero after the softmax. The statistics are a row's largest score, and the
/// inverse of the sum of its exponentials below that.
///
/// Scores are clamped to the lowest finite number, so a fully masked row has equal weights. With
/// "keeps_non_finite" they are not, and the op gives NaN where a product, a softmax and a product
/// do.
extern const Op kAttention;

/// attention_grad(attention's operands, statistics, cotangent of mixed, agreement[b, h, g, t, 1])
/// -> the gradients of the query, the key and the value; with "of_bias", that of the biased scores.
/// The agreement is the dot product of each mixed row and its cotangent.
extern const Op kAttentionGrad;

/// The positions of those ops' operands.
enum AttentionOperand : uint8_t {
  kQuery,
  kKey,
  kValue,
  kRanges,
  kMask,
  kBias,
  kDraws,
  kSettings,
  kStatistics,
  kCotangent,
  kAgreement,
};

enum Setting : uint8_t { kScale, kFill, kCap, kGain };

/// How the scores become weights. The tensors broadcast to the shape that the scores have.
struct Weighting {
  Sight sight;
  Tensor bias;
  /// The four columns of the operand, or none.
  Tensors draws;
  double scale = 1;
  double fill = -HUGE_VAL;
  double cap = 0;
  double gain = 1;
  bool zeroes_hidden = false;
  bool keeps_non_finite = false;
};

/// The mixed values, from operands with the op's five axes. `scores` is any shape with as many
/// elements as [b, h, g, t, s], and the same last axis.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Shape& scores,
              const Weighting& weighting);

}  // namespace demitasse::ops

// Attention.
#pragma once

#include <optional>

#include "demitasse/tensor.h"

namespace demitasse {

struct AttentionOptions {
  /// Added to the scores, [batch, heads, queries, keys], to which it must broadcast.
  Tensor bias = {};
  /// False where a query may not see a key. It broadcasts as `bias` does.
  Tensor mask = {};
  /// By default one over the square root of the depth.
  std::optional<double> scale = std::nullopt;
  /// Whether query i sees only the keys up to i.
  bool causal = false;
  /// Replaces the scaled scores s by cap * tanh(s / cap).
  std::optional<double> soft_cap = std::nullopt;
};

/// softmax(scale * query . key) . value, with each laid out as [batch, length, heads, depth].
/// Keys and values may have fewer heads, each shared by a group of query heads. The scores are
/// never held in 16 bits. A query that may see no key gets the mean of the values.
Tensor dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                             const AttentionOptions& options = {});

}  // namespace demitasse

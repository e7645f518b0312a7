// Calls of cuDNN's fused attention, in the form that XLA's CUDA plugin takes.
#pragma once

#include "backends/pjrt/lowering.h"

namespace demitasse::pjrt {

/// softmax(scale * query * key + bias) * value, all of one 16-bit type. The query and the cotangent
/// are [b, t, n, d], the key and the value [b, s, h, d], and the bias [1 or b, 1, t, s].
struct CudnnAttention {
  Value query, key, value;
  std::optional<Value> bias;
  std::optional<Value> cotangent;
  double scale = 1;
  /// Whether query i sees only the keys up to i.
  bool is_causal = false;
};

/// The mixed values [b, n, t, d], and the logarithms of the softmax's sums, float32[b, n, t]. With
/// a cotangent, instead the three gradients, with their heads ahead of their positions too.
Values call_cudnn(Lowering& b, const CudnnAttention& call);

}  // namespace demitasse::pjrt

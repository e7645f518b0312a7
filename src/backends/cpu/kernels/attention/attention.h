// Attention and its gradient, a tile of scores at a time. ops/attention_op.h defines the operands.
#pragma once

#include <array>

#include "backends/cpu/kernels/kernel.h"
#include "demitasse/dtype.h"

namespace demitasse::kernels {

/// The inputs in order. Those from `kStatistics` on are the gradient's.
enum AttentionInput : uint8_t {
  kQueryInput,
  kKeyInput,
  kValueInput,
  kRangesInput,
  kMaskInput,
  kBiasInput,
  kDrawsInput,
  kSettingsInput,
  kStatisticsInput,
  kCotangentInput,
  kAgreementInput,
  kAttentionInputs,
};

/// A [batch, heads, group, length, width] whose last axis is contiguous. Distances are in elements.
struct HeadLayout {
  bool exists = false;
  DType dtype = DType::kFloat32;
  int64_t offset = 0;
  std::array<int64_t, 4> strides = {};
};

/// No extent is zero. All results are row-major float32.
struct Attention {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t group = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
  bool zeroes_hidden = false;
  bool keeps_non_finite = false;
  bool has_bias_gradient = false;
  std::array<HeadLayout, kAttentionInputs> inputs = {};
};

/// Outputs: the mixed values, and the statistics.
KernelPointer make_attention(const Target& target, const Attention& attention);
/// Outputs: the gradients of the query, the key, the value and perhaps the bias.
KernelPointer make_attention_gradient(const Target& target, const Attention& attention);

}  // namespace demitasse::kernels

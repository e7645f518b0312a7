// What a `Tensor` handle points at.
#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "demitasse/tensor.h"
#include "ir/loss_scale_tag.h"
#include "ir/op.h"
#include "platform/buffer.h"

namespace demitasse::ir {

using ValueId = int32_t;

/// The logits that a softmax or sigmoid turned into a tensor of probabilities. A loss uses them
/// instead, because the probabilities may have been rounded to 0 or 1.
struct Logits {
  Tensor tensor;
  /// The softmax's axis; nothing for a sigmoid.
  std::optional<int64_t> axis;
};

struct TensorState {
  TensorType type;
  /// Null while the tensor only stands for a value in a trace.
  std::shared_ptr<Buffer> buffer;
  /// The trace that recorded this tensor (zero for none), and as which value.
  uint64_t trace = 0;
  ValueId value = -1;
  /// A weak scalar's number, at full precision.
  std::variant<std::monostate, bool, int64_t, double> weak;
  std::optional<Logits> logits;
  /// False for a constant: what depends on no variable, no watched tensor and no parameter.
  bool varies = false;
  /// Set on tensors that have values. A program infers it for the others.
  LossScaleTag loss_scale;

  /// Throws ValueError for an undefined tensor.
  static const TensorState& of(const Tensor& tensor);
  Tensor into_tensor() &&;
};

Tensor tensor_over(TensorType type, std::shared_ptr<Buffer> buffer, bool varies = false,
                   LossScaleTag loss_scale = {});
Types types_of(const Tensors& tensors);

/// A weak scalar's number, converted once to a tensor of `dtype` that is not weak.
Tensor strengthen(const Tensor& weak, DType dtype);

/// `probabilities`, remembering their logits.
Tensor with_logits(const Tensor& probabilities, Logits logits);

/// The value of a one-element tensor, if it is known already and is not being differentiated.
std::optional<double> constant_value(const Tensor& tensor);

/// Whether a trace has recorded the two as the same value.
bool are_one_value(const Tensor& a, const Tensor& b);

/// One application of an op.
struct Call {
  const Op* op;
  Tensors operands;
  Attributes attributes;
};

/// The application that made `tensor` in the current trace. Lets a builder or a rewrite rule look
/// through its operands; it must also work, if more slowly, when this gives nothing.
std::optional<Call> producer(const Tensor& tensor);
/// The same, but only if the op is `op`.
std::optional<Call> producer(const Tensor& tensor, const Op& op);

}  // namespace demitasse::ir

// Softmax and its relatives, and the cross-entropies that are computed from their logits.
#include <cmath>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

/// Keras's bound on probabilities that have no logits.
constexpr double kMinProbability = 1e-7;

/// The logits less their maximum, in the compute type.
Tensor centred(const Tensor& logits, const Axes& axes) {
  Tensor wide = widen(logits);
  if (logits.dtype() == DType::kFloat16) {
    // A mask of -1e9 is stored as -infinity. A row of those is uniform in float32, so also here.
    wide = clip(wide, -largest_value(DType::kFloat32), {});
  }
  return wide - reduce(kReduceMax, stop_gradient(wide), axes);
}

Tensor wide_softmax(const Tensor& logits, const Axes& axes) {
  const Tensor weights = exp(centred(logits, axes));
  return weights * reciprocal(reduce(kReduceSum, weights, axes));
}

Tensor log_of_total(const Tensor& centred_logits, const Axes& axes) {
  return log(reduce(kReduceSum, exp(centred_logits), axes));
}

Tensor wide_log_softmax(const Tensor& logits, const Axes& axes) {
  const Tensor shifted = centred(logits, axes);
  return shifted - log_of_total(shifted, axes);
}

Types infer_softmax(const Op& op, const Types& operands, const Attributes& attributes) {
  return infer_elementwise(op, operands, attributes, Domain::kFloats);
}

template <Tensor (*kFormula)(const Tensor&, const Axes&)>
Tensors over_axes(const Tensors& operands, const Attributes& attributes) {
  return {loose_cast(kFormula(operands[0], attributes.integers("axes")), attributes.dtype())};
}

Tensors softmax_gradient(const Backward& backward) {
  const Axes& axes = backward.attributes.integers("axes");
  const Tensor y = wide_softmax(backward.inputs[0], axes), dy = widen(backward.cotangent());
  return {y * (dy - reduce(kReduceSum, dy * y, axes))};
}

Tensors log_softmax_gradient(const Backward& backward) {
  const Axes& axes = backward.attributes.integers("axes");
  const Tensor& dy = backward.cotangent();
  return {dy - wide_softmax(backward.inputs[0], axes) * reduce(kReduceSum, dy, axes)};
}

/// "axes", "dtype"
const Op kSoftmax("softmax", OpKind::kOther, infer_softmax, softmax_gradient,
                  {.decompose = over_axes<wide_softmax>});
const Op kLogSoftmax("log_softmax", OpKind::kOther, infer_softmax, log_softmax_gradient,
                     {.decompose = over_axes<wide_log_softmax>});

Tensor apply_softmax(const Op& op, const Tensor& x, const Axes& axes) {
  const DType dtype = float_type(x.dtype());
  if (x.size() == 0) return cast(x, dtype);
  return ir::apply(op, {cast(x, dtype)}, {{"axes", axes}, {"dtype", dtype}});
}

Tensor is_label(const Tensor& labels, const Shape& shape, int64_t axis) {
  return positions_along(shape, axis) == labels;
}

Types infer_label_loss(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType &logits = operands[0], &labels = operands[1];
  const Shape shape = with_extent(logits.shape, attributes.integer("axis"), 1);
  if (!is_float(logits.dtype) || labels != TensorType{DType::kInt32, shape}) {
    fail(op.name, "the labels ", labels, " do not suit the logits ", logits);
  }
  return {{compute_type(logits.dtype), shape}};
}

Tensors label_loss_gradient(const Backward& backward) {
  const Tensor& logits = backward.inputs[0];
  const int64_t axis = backward.attributes.integer("axis");
  const Tensor y = wide_softmax(logits, {axis});
  const Tensor target = cast(is_label(backward.inputs[1], logits.shape(), axis), y.dtype());
  return {(y - target) * backward.cotangent()};
}

Tensors decompose_label_loss(const Tensors& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  const Tensor shifted = centred(operands[0], {axis});
  const Tensor picked = where(is_label(operands[1], shifted.shape(), axis), shifted, 0);
  return {log_of_total(shifted, {axis}) - reduce(kReduceSum, picked, {axis})};
}

/// softmax_crossentropy(logits, int32 labels); "axis", which has extent one in labels and result.
const Op kSoftmaxCrossentropy("softmax_crossentropy", OpKind::kOther, infer_label_loss,
                              label_loss_gradient, {.decompose = decompose_label_loss});

Tensors binary_loss_gradient(const Backward& backward) {
  const Tensor &logits = backward.inputs[0], &dy = backward.cotangent();
  return {dy * (sigmoid(logits) - backward.inputs[1]), backward.needs[1] ? -dy * logits : Tensor()};
}

Tensors decompose_binary_loss(const Tensors& operands, const Attributes& attributes) {
  const Tensor logits = widen(operands[0]), target = widen(operands[1]);
  const Tensor weight = cast(logits > 0, target.dtype()) - target;
  // A logit that overflowed on the side of its target costs nothing.
  const Tensor linear = where(weight == 0, 0, logits * weight);
  return {loose_cast(linear + log1p(exp(-abs(logits))), attributes.dtype())};
}

/// sigmoid_crossentropy(logits, target)
const Op kSigmoidCrossentropy("sigmoid_crossentropy", OpKind::kElementwise, kOnFloats,
                              binary_loss_gradient, {.decompose = decompose_binary_loss});

/// The logits of a softmax over `axis`, or of a sigmoid if there is none. Undefined if unknown.
Tensor logits_of(const Tensor& prediction, bool from_logits, std::optional<int64_t> axis) {
  if (from_logits) return cast(prediction, float_type(prediction.dtype()));
  const std::optional<ir::Logits>& logits = ir::TensorState::of(prediction).logits;
  if (!logits || logits->axis != axis) return {};
  return cast(logits->tensor, float_type(logits->tensor.dtype()));
}

Tensor clipped(const Tensor& probabilities) {
  return clip(probabilities, kMinProbability, 1 - kMinProbability);
}

Tensor log_of_shares(const Tensor& prediction, int64_t axis) {
  const Tensor wide = widen(prediction);
  return log(clipped(wide / reduce(kReduceSum, wide, {axis})));
}

void check_same_shape(std::string_view op, const Tensor& target, const Tensor& prediction) {
  if (target.shape() != prediction.shape()) {
    fail(op, "the target ", target.type(), " and the prediction ", prediction.type(),
         " must have the same shape");
  }
}

int64_t class_axis(std::string_view op, const Tensor& prediction, int64_t axis) {
  axis = normalize_axis(op, axis, prediction.rank());
  if (prediction.dim(axis) == 0) fail(op, "the prediction ", prediction.type(), " has no classes");
  return axis;
}

}  // namespace
}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor softmax(const Tensor& x, const AxisSet& axes) {
  const Axes along = resolve_axes("softmax", axes, x.rank());
  const Tensor y = apply_softmax(kSoftmax, x, along);
  return along.size() == 1 ? ir::with_logits(y, {x, along[0]}) : y;
}

Tensor log_softmax(const Tensor& x, const AxisSet& axes) {
  return apply_softmax(kLogSoftmax, x, resolve_axes("log_softmax", axes, x.rank()));
}

Tensor sparsemax(const Tensor& x, int64_t axis) {
  axis = normalize_axis("sparsemax", axis, x.rank());
  if (x.size() == 0) return round_like(x, x);
  const Tensor shifted = centred(x, {axis});
  // The level that the result is measured from is the best of those that the top k would need.
  const Tensor counts = positions_along(x.shape(), axis, shifted.dtype()) + 1;
  const Tensor levels = (cumsum(sort(shifted, axis, true), axis) - 1) / counts;
  return round_like(relu(shifted - max(levels, axis, true)), x);
}

Tensor categorical_crossentropy(const Tensor& target, const Tensor& prediction, bool from_logits,
                                int64_t axis) {
  constexpr std::string_view kName = "categorical_crossentropy";
  check_same_shape(kName, target, prediction);
  axis = class_axis(kName, prediction, axis);
  const Tensor logits = logits_of(prediction, from_logits, axis);
  Tensor logs =
      logits.defined() ? log_softmax(widen(logits), axis) : log_of_shares(prediction, axis);
  // A class that is masked out and is not the target costs nothing.
  if (logits.defined()) logs = where((logs == -HUGE_VAL) & (target == 0), 0, logs);
  return loose_cast(-sum(logs * target, axis), float_type(result_type({target, prediction})));
}

Tensor sparse_categorical_crossentropy(const Tensor& labels, const Tensor& prediction,
                                       bool from_logits, int64_t axis) {
  constexpr std::string_view kName = "sparse_categorical_crossentropy";
  axis = class_axis(kName, prediction, axis);
  Shape expected = prediction.shape();
  expected.erase(expected.begin() + axis);
  if (labels.shape() != expected) {
    fail(kName, "the labels are ", labels.type(), " but the prediction ", prediction.type(),
         " needs labels of shape ", expected);
  }
  const Tensor classes =
      expand_dims(cast(checked_labels(kName, labels, prediction.dim(axis)), DType::kInt32), {axis});
  const Tensor logits = logits_of(prediction, from_logits, axis);
  if (logits.defined()) {
    const Tensor loss = ir::apply(kSoftmaxCrossentropy, {logits, classes}, {{"axis", axis}});
    return round_like(squeeze(loss, {axis}), prediction);
  }
  const Tensor chosen = is_label(classes, prediction.shape(), axis);
  return round_like(-sum(where(chosen, log_of_shares(prediction, axis), 0), axis), prediction);
}

Tensor binary_crossentropy(const Tensor& target, const Tensor& prediction, bool from_logits) {
  check_same_shape("binary_crossentropy", target, prediction);
  const DType dtype = float_type(result_type({target, prediction}));
  const Tensor logits = logits_of(prediction, from_logits, std::nullopt);
  if (logits.defined()) return apply_as(kSigmoidCrossentropy, {logits, target}, dtype);
  const Tensor p = clipped(cast(prediction, compute_type(dtype)));
  const Tensor t = cast(target, p.dtype());
  return loose_cast((t - 1) * log1p(-p) - t * log(p), dtype);
}

}  // namespace demitasse

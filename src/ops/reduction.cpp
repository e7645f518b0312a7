// Reductions and running totals.
#include <algorithm>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

/// Kernels compute these in 32 bits anyway.
bool is_small(DType dtype) { return !is_float(dtype) && size_of(dtype) < 4; }

Types infer_reduction(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType& x = operands[0];
  const Axes axes = normalize_axes(op.name, attributes.integers("axes"), std::ssize(x.shape));
  const DType dtype = attributes.dtype();
  const bool sums = &op == &kReduceSum || &op == &kReduceSumOfSquares;
  const bool widens = is_float(x.dtype)
                          ? sums && dtype == DType::kFloat64
                          : &op == &kReduceSum && is_small(x.dtype) && dtype == DType::kInt32;
  if (dtype != compute_type(x.dtype) && !widens) {
    fail<TypeError>(op.name, x, " cannot be accumulated in ", dtype);
  }
  return {{dtype, reduced_shape(x.shape, axes)}};
}

Tensors sum_gradient(const Backward& backward) {
  const Tensor& x = backward.inputs[0];
  return {broadcast_to(cast(backward.cotangent(), compute_type(x.dtype())), x.shape())};
}

Tensors sum_of_squares_gradient(const Backward& backward) {
  const Tensor& x = backward.inputs[0];
  return {x * cast(backward.cotangent() * 2, compute_type(x.dtype()))};
}

/// Moves the elements `distance` places along `axis`, backwards if `reverse` is set.
Tensor shifted(const Tensor& x, int64_t axis, int64_t distance, bool reverse, double fill) {
  if (reverse) return pad_axis(slice_axis(x, axis, {.start = distance}), axis, 0, distance, fill);
  return pad_axis(slice_axis(x, axis, {.stop = x.dim(axis) - distance}), axis, distance, 0, fill);
}

Tensor product_of_earlier(const Tensor& x, int64_t axis, bool reverse) {
  return shifted(cumprod(x, axis, reverse), axis, 1, reverse, 1);
}

/// Multiplies the other factors together, because dividing by this one would fail at zero.
Tensors product_gradient(const Backward& backward) {
  const Tensor& x = backward.inputs[0];
  if (x.size() == 0) return {zeros(x.shape(), backward.cotangent().dtype())};
  const Axes& axes = backward.attributes.integers("axes");
  Axes order = axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!std::binary_search(axes.begin(), axes.end(), axis)) order.push_back(axis);
  }
  const Tensor moved = transpose(widen(x), order);
  const Tensor factors = reshape(moved, {count_along(x.shape(), axes), -1});
  const Tensor others =
      product_of_earlier(factors, 0, false) * product_of_earlier(factors, 0, true);
  return {backward.cotangent() *
          transpose(reshape(others, moved.shape()), inverse_permutation(order))};
}

Tensors extreme_gradient(const Backward& backward) {
  const Tensor& dy = backward.cotangent();
  const Tensor chosen = backward.inputs[0] == backward.outputs[0];
  const Tensor count =
      reduce(kReduceSum, cast(chosen, dy.dtype()), backward.attributes.integers("axes"));
  return {where(chosen, dy / count, 0)};
}

Types infer_cumulative(const Op& op, const Types& operands, const Attributes& attributes) {
  check_kernel_type(op, operands[0].dtype);
  normalize_axis(op.name, attributes.integer("axis"), std::ssize(operands[0].shape));
  return operands;
}

Tensors cumsum_gradient(const Backward& backward) {
  return {cumsum(backward.cotangent(), backward.attributes.integer("axis"),
                 !backward.attributes.flag("reverse"))};
}

Tensors cumprod_gradient(const Backward& backward) {
  const Tensor& x = backward.inputs[0];
  if (x.size() == 0) return {zeros(x.shape(), backward.cotangent().dtype())};
  const int64_t axis = backward.attributes.integer("axis");
  const bool reverse = backward.attributes.flag("reverse");
  // Solves tail[i] = dy[i] + x[i + 1] * tail[i + 1] by doubling the reach, with no division.
  Tensor tail = backward.cotangent();
  Tensor link = shifted(x, axis, 1, !reverse, 0);
  for (int64_t reach = 1; reach < x.dim(axis); reach *= 2) {
    tail = tail + link * shifted(tail, axis, reach, !reverse, 0);
    link = link * shifted(link, axis, reach, !reverse, 0);
  }
  return {tail * product_of_earlier(x, axis, reverse)};
}

DType total_type(DType dtype) {
  if (!is_small(dtype)) return dtype;
  return is_unsigned(dtype) ? DType::kUInt32 : DType::kInt32;
}

Tensor total(const Op& op, std::string_view name, const Tensor& x, const AxisSet& set,
             bool keepdims) {
  const Axes axes = resolve_axes(name, set, x.rank());
  if (&op == &kReduceSum && is_small(x.dtype())) {
    // With no widened copy. An unsigned total wraps to the same bits.
    return cast(drop_axes(reduce(op, x, axes, DType::kInt32), axes, keepdims),
                total_type(x.dtype()));
  }
  const DType dtype = total_type(x.dtype());
  return loose_cast(drop_axes(reduce(op, cast(x, dtype), axes), axes, keepdims), dtype);
}

Tensor extreme(const Op& op, std::string_view name, const Tensor& x, const AxisSet& set,
               bool keepdims) {
  const Axes axes = resolve_axes(name, set, x.rank());
  if (count_along(x.shape(), axes) == 0) {
    fail(name, x.type(), " has no elements along the axes ", axes);
  }
  return loose_cast(drop_axes(reduce(op, x, axes), axes, keepdims), x.dtype());
}

Tensor quantify(const Op& op, std::string_view name, const Tensor& x, const AxisSet& set,
                bool keepdims) {
  const Axes axes = resolve_axes(name, set, x.rank());
  const Tensor result = x.size() == 0
                            ? full(reduced_shape(x.shape(), axes), &op == &kReduceMin, DType::kBool)
                            : reduce(op, cast(x, DType::kBool), axes);
  return drop_axes(result, axes, keepdims);
}

Tensor wide_variance(std::string_view name, const Tensor& x, const AxisSet& set, bool keepdims,
                     int64_t ddof) {
  const Axes axes = resolve_axes(name, set, x.rank());
  Tensor variance = wide_moments(x, axes).variance;
  if (ddof != 0) {
    const int64_t count = count_along(x.shape(), axes);
    variance = variance * count / std::max<int64_t>(count - ddof, 0);
  }
  return drop_axes(variance, axes, keepdims);
}

Tensor running(const Op& op, const Tensor& x, int64_t axis, bool reverse) {
  const DType dtype = x.dtype() == DType::kBool ? DType::kInt32 : x.dtype();
  const Attributes attributes = {{"axis", normalize_axis(op.name, axis, x.rank())},
                                 {"reverse", int64_t{reverse}}};
  return loose_cast(ir::apply(op, {cast(x, kernel_type(dtype))}, attributes), dtype);
}

template <Combine kCombine>
WorkAxes reducing(const Types& operands, const Shape& result, const Attributes& attributes) {
  WorkAxes axes = ir::aligned_axes(operands, result, {});
  for (const int64_t axis : attributes.integers("axes"))
    axes[axis] = {AxisKind::kReduced, {axis}, kAbsent, kCombine};
  return axes;
}

bool orders(const Types& operands, const Attributes& attributes) {
  const Axes& axes = attributes.integers("axes");
  return all_within(axes, std::ssize(axes), 0, rank_of(operands[0]) - 1) &&
         std::ranges::is_sorted(axes);
}

bool accumulates(const Types& operands, const Attributes& attributes) {
  return attributes.dtype() != DType::kBool && orders(operands, attributes);
}

const StoredForm kTotalForm = {1, {{"axes", Field::kIntegers}, kTypeField}, accumulates};
const StoredForm kExtremeForm = {1, {{"axes", Field::kIntegers}, kTypeField}, orders};
const StoredForm kRunningForm = {1, {kAxisField, {"reverse", Field::kInteger}}, has_axis};

}  // namespace

const Op kReduceSum("reduce_sum", OpKind::kReduction, infer_reduction, sum_gradient,
                    {.axes = reducing<Combine::kAdd>, .stored = &kTotalForm});
const Op kReduceSumOfSquares("reduce_sum_of_squares", OpKind::kReduction, infer_reduction,
                             sum_of_squares_gradient,
                             {.axes = reducing<Combine::kAdd>, .stored = &kTotalForm});
const Op kReduceProduct("reduce_product", OpKind::kReduction, infer_reduction, product_gradient,
                        {.axes = reducing<Combine::kMultiply>, .stored = &kTotalForm});
const Op kReduceMax(
    "reduce_max", OpKind::kReduction, infer_reduction, extreme_gradient,
    {.axes = reducing<Combine::kMax>, .stored = &kExtremeForm, .selects = true, .compares = true});
const Op kReduceMin(
    "reduce_min", OpKind::kReduction, infer_reduction, extreme_gradient,
    {.axes = reducing<Combine::kMin>, .stored = &kExtremeForm, .selects = true, .compares = true});
const Op kCumsum("cumsum", OpKind::kOther, infer_cumulative, cumsum_gradient,
                 {.axes = ir::along_axis, .stored = &kRunningForm});
const Op kCumprod("cumprod", OpKind::kOther, infer_cumulative, cumprod_gradient,
                  {.axes = ir::along_axis, .stored = &kRunningForm});

Tensor reduce(const Op& op, const Tensor& x, const Axes& axes, std::optional<DType> dtype) {
  const DType result = dtype.value_or(compute_type(x.dtype()));
  if (count_along(x.shape(), axes) == 1) {
    return &op == &kReduceSumOfSquares ? square(cast(x, result)) : cast(x, result);
  }
  return ir::apply(op, {x}, {{"axes", axes}, {"dtype", result}});
}

Tensor drop_axes(const Tensor& reduced, const Axes& axes, bool keepdims) {
  return keepdims ? reduced : squeeze(reduced, axes);
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  const int64_t lead = x.rank() - std::ssize(shape);
  Axes axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != (axis < lead ? 1 : shape[axis - lead])) axes.push_back(axis);
  }
  return reshape(reduce(kReduceSum, x, axes), shape);
}

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor sum(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return total(kReduceSum, "sum", x, axes, keepdims);
}

Tensor prod(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return total(kReduceProduct, "prod", x, axes, keepdims);
}

Tensor mean(const Tensor& x, const AxisSet& axes, bool keepdims) {
  const Axes along = resolve_axes("mean", axes, x.rank());
  const Tensor sums = reduce(kReduceSum, cast(x, float_type(x.dtype())), along);
  return round_like(drop_axes(sums / count_along(x.shape(), along), along, keepdims), x);
}

Tensor max(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return extreme(kReduceMax, "max", x, axes, keepdims);
}

Tensor min(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return extreme(kReduceMin, "min", x, axes, keepdims);
}

Tensor all(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return quantify(kReduceMin, "all", x, axes, keepdims);
}

Tensor any(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return quantify(kReduceMax, "any", x, axes, keepdims);
}

Tensor logsumexp(const Tensor& x, const AxisSet& axes, bool keepdims) {
  const Axes along = resolve_axes("logsumexp", axes, x.rank());
  const Tensor wide = widen(x);
  Tensor shift = 0;
  if (x.size() > 0) {
    const Tensor largest = reduce(kReduceMax, stop_gradient(wide), along);
    shift = where(isfinite(largest), largest, 0);
  }
  const Tensor result = log(reduce(kReduceSum, exp(wide - shift), along)) + shift;
  return round_like(drop_axes(result, along, keepdims), x);
}

Tensor var(const Tensor& x, const AxisSet& axes, bool keepdims, int64_t ddof) {
  return round_like(wide_variance("var", x, axes, keepdims, ddof), x);
}

Tensor stddev(const Tensor& x, const AxisSet& axes, bool keepdims, int64_t ddof) {
  return round_like(sqrt(wide_variance("stddev", x, axes, keepdims, ddof)), x);
}

Tensor cumsum(const Tensor& x, int64_t axis, bool reverse) {
  return running(kCumsum, x, axis, reverse);
}

Tensor cumprod(const Tensor& x, int64_t axis, bool reverse) {
  return running(kCumprod, x, axis, reverse);
}

}  // namespace demitasse

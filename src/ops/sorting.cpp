// Ordering elements, searching them, and finding the extreme ones.
#include <bit>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types positions_type(const Op& op, const TensorType& x, int64_t axis, int64_t count) {
  if (count < 0 || count > x.shape[axis]) {
    fail(op.name, "axis ", axis, " of ", x, " does not have ", count, " elements to choose");
  }
  return {{DType::kInt64, with_extent(x.shape, axis, count)}};
}

Types infer_arg_extreme(const Op& op, const Types& operands, const Attributes& attributes) {
  if (!is_integer(operands[0].dtype)) check_kernel_type(op, operands[0].dtype);
  return positions_type(op, operands[0], attributes.integer("axis"), 1);
}

Types infer_argsort(const Op& op, const Types& operands, const Attributes& attributes) {
  check_kernel_type(op, operands[0].dtype);
  return positions_type(op, operands[0], attributes.integer("axis"), attributes.integer("count"));
}

Tensor narrowed(const Tensor& positions, int64_t extent) {
  return extent > INT32_MAX ? positions : cast(positions, DType::kInt32);
}

Tensor arg_extreme(const Op& op, const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  if (!axis) return reshape(arg_extreme(op, ravel(x), 0, false), Shape(keepdims ? x.rank() : 0, 1));
  const int64_t along = normalize_axis(op.name, *axis, x.rank());
  if (x.dim(along) == 0) fail(op.name, x.type(), " has no elements along axis ", along);
  const DType dtype = x.dtype() == DType::kBool ? DType::kUInt8 : compute_type(x.dtype());
  const Tensor positions = ir::apply(op, {cast(x, dtype)}, {{"axis", along}});
  return narrowed(drop_axes(positions, {along}, keepdims), x.dim(along));
}

Tensor first_in_order(const Tensor& x, int64_t axis, int64_t count, bool descending) {
  return ir::apply(kArgsort, {cast(x, kernel_type(x.dtype()))},
                   {{"axis", axis}, {"count", count}, {"descending", int64_t{descending}}});
}

Types infer_search(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const TensorType &sequence = operands[0], &values = operands[1];
  check_kernel_type(op, sequence.dtype);
  if (values.dtype != sequence.dtype) {
    fail<TypeError>(op.name, "the sequence is a ", sequence, " but the values are a ", values);
  }
  if (sequence.shape.size() != 1 || sequence.shape[0] > INT32_MAX) {
    fail(op.name, "the sequence must have one axis and fewer than 2^31 elements, but is a ",
         sequence);
  }
  return {{DType::kInt32, values.shape}};
}

WorkAxes search_axes(const Types& operands, const Shape& result, const Attributes& /*attributes*/) {
  WorkAxes axes = ir::aligned_axes(operands, result, {});
  for (ir::WorkAxis& axis : axes) axis.operands[0] = kAbsent;
  return axes;
}

Tensors decompose_search(const Tensors& operands, const Attributes& attributes) {
  constexpr int64_t kMaxCompared = 8;
  const Tensor &sequence = operands[0], values = ravel(operands[1]);
  const auto precedes = [&](const Tensor& x) {
    return attributes.flag("right") ? (x <= values) | isnan(values) : ~((x >= values) | isnan(x));
  };
  const int64_t length = sequence.size();
  Tensor found = zeros(values.shape(), DType::kInt32);
  if (length <= kMaxCompared) {
    for (int64_t i = 0; i < length; ++i) {
      found = found + cast(precedes(slice_axis(sequence, 0, {i, i + 1})), DType::kInt32);
    }
  } else {
    for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(length)); step > 0; step /= 2) {
      const Tensor probe = minimum(found, length - step) + step;
      found = where(precedes(take_along_unchecked(sequence, probe - 1, 0)), probe, found);
    }
  }
  return {reshape(found, operands[1].shape())};
}

const StoredForm kSearchForm = {2, {{"right", Field::kFlag}}};

/// searchsorted(sequence[n], values), of one kernel type; "right"
const Op kSearchsorted(
    "searchsorted", OpKind::kOther, infer_search, ir::no_gradient,
    {.decompose = decompose_search, .axes = search_axes, .stored = &kSearchForm, .compares = true});

const StoredForm kArgExtremeForm = {1, {kAxisField}, has_axis};
const StoredForm kArgsortForm = {
    1, {kAxisField, {"count", Field::kInteger}, {"descending", Field::kInteger}}, has_axis};

}  // namespace

const Op kArgmax("argmax", OpKind::kOther, infer_arg_extreme, ir::no_gradient,
                 {.axes = ir::along_axis, .stored = &kArgExtremeForm, .compares = true});
const Op kArgmin("argmin", OpKind::kOther, infer_arg_extreme, ir::no_gradient,
                 {.axes = ir::along_axis, .stored = &kArgExtremeForm, .compares = true});
const Op kArgsort("argsort", OpKind::kOther, infer_argsort, ir::no_gradient,
                  {.axes = ir::along_axis, .stored = &kArgsortForm, .compares = true});

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return arg_extreme(kArgmax, x, axis, keepdims);
}

Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return arg_extreme(kArgmin, x, axis, keepdims);
}

Tensor sort(const Tensor& x, int64_t axis, bool descending) {
  axis = normalize_axis("sort", axis, x.rank());
  return take_along_unchecked(x, first_in_order(x, axis, x.dim(axis), descending), axis);
}

Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  axis = normalize_axis("argsort", axis, x.rank());
  return narrowed(first_in_order(x, axis, x.dim(axis), descending), x.dim(axis));
}

Tensor searchsorted(const Tensor& sequence, const Tensor& values, bool right) {
  const DType dtype = kernel_type(result_type({sequence, values}));
  return ir::apply(kSearchsorted, {cast(sequence, dtype), cast(values, dtype)},
                   {{"right", int64_t{right}}});
}

TopK top_k(const Tensor& x, int64_t k, int64_t axis) {
  axis = normalize_axis("top_k", axis, x.rank());
  if (k < 0 || k > x.dim(axis)) {
    fail("top_k", "k is ", k, " but axis ", axis, " of ", x.type(), " has ", x.dim(axis),
         " elements");
  }
  const Tensor positions = first_in_order(x, axis, k, true);
  return {take_along_unchecked(x, positions, axis), narrowed(positions, x.dim(axis))};
}

Unique unique(const Tensor& x, std::optional<int64_t> size) {
  if (x.rank() == 0) fail("unique", "it needs at least one axis, but got ", x.type());
  if (size && *size < 0) fail("unique", "the size must not be negative, but is ", *size);
  const int64_t count = x.dim(0);
  if (count == 0) {
    const Tensor none = zeros({size.value_or(0)}, DType::kInt32);
    return {zeros(with_extent(x.shape(), 0, none.size()), x.dtype()), none, none,
            zeros({0}, DType::kInt32)};
  }
  const Tensor rows = reshape(x, {count, x.size() / count});
  const Tensor positions = iota({count}, 0);
  // Stable sorts, from the last column to the first.
  Tensor order = positions;
  for (const Tensor& column : unstack(flip(rows, {1}), 1)) {
    order = take(order, argsort(take(column, order)));
  }
  const Tensor sorted = take(rows, order);
  const Tensor is_new = any(sorted != roll(sorted, 1, 0), 1) | (positions == 0);
  const Tensor ids = cumsum(cast(is_new, DType::kInt32), 0) - 1;
  const int64_t wanted = size ? *size : static_cast<int64_t>(max(ids).item()) + 1;
  const Tensor counts = segment_sum(ones_like(ids), ids, wanted);
  const Tensor firsts = where(counts > 0, segment_reduce(order, ids, wanted, Combine::kMin),
                              slice_axis(order, 0, {.stop = 1}));
  return {take(x, firsts), firsts, counts, scatter(zeros_like(ids), {order}, ids)};
}

}  // namespace demitasse

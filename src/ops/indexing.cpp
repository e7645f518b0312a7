// Gathers and scatters. Every form is reduced to one list of flat positions along a middle axis.
#include "ir/trace.h"
#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_gather(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const TensorType &x = operands[0], &indices = operands[1];
  if (x.shape.size() != 3 || indices.shape.size() != 1 || indices.dtype != DType::kInt64) {
    fail(op.name, x, " cannot be indexed by ", indices);
  }
  const Shape shape = with_extent(x.shape, 1, indices.shape[0]);
  check_shape(op.name, shape);
  return {{x.dtype, shape}};
}

Combine combine_of(const Attributes& attributes) {
  return static_cast<Combine>(attributes.integer("combine"));
}

Types infer_scatter(const Op& op, const Types& operands, const Attributes& attributes) {
  if (operands[2] != infer_gather(op, operands, attributes)[0]) {
    fail(op.name, "the updates ", operands[2], " do not suit ", operands[0], " at ", operands[1]);
  }
  if (combine_of(attributes) != Combine::kReplace) check_kernel_type(op, operands[0].dtype);
  return {operands[0]};
}

Types infer_check(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  if (operands[0].dtype != DType::kInt64 && operands[0].dtype != DType::kFloat64) {
    fail<TypeError>(op.name, operands[0], " must be widened first");
  }
  return {{DType::kInt64, operands[0].shape}};
}

Tensor read_rows(const Tensor& x, const Tensor& rows) { return ir::apply(kGather, {x, rows}); }

/// The result has the type that the updates were combined in.
Tensor write_rows(const Tensor& x, const Tensor& rows, const Tensor& updates, Combine combine) {
  const DType dtype = combine == Combine::kReplace ? x.dtype() : kernel_type(x.dtype());
  const Tensor spread = full(with_extent(x.shape(), 1, rows.size()), updates, dtype);
  return ir::apply(kScatter, {cast(x, dtype), rows, spread},
                   {{"combine", static_cast<int64_t>(combine)}});
}

Tensors gather_gradient(const Backward& backward) {
  const Tensor& x = backward.inputs[0];
  return {write_rows(zeros(x.shape(), compute_type(x.dtype())), backward.inputs[1],
                     backward.cotangent(), Combine::kAdd)};
}

Tensors replace_gradient(const Backward& backward) {
  const Tensor &rows = backward.inputs[1], &dy = backward.cotangent();
  Tensors gradients(3);
  // First, so that the cotangent can then be changed in place.
  if (backward.needs[2]) {
    const Tensor turn = iota({1, rows.size(), 1}, 1, DType::kInt64);
    const Tensor last =
        write_rows(zeros({1, dy.dim(1), 1}, turn.dtype()), rows, turn, Combine::kMax);
    gradients[2] = where(read_rows(last, rows) == turn, read_rows(dy, rows), 0);
  }
  if (backward.needs[0]) gradients[0] = write_rows(dy, rows, 0, Combine::kReplace);
  return gradients;
}

Tensors scatter_product_gradient(const Backward& backward) {
  const Tensor &x = backward.inputs[0], &rows = backward.inputs[1], &updates = backward.inputs[2];
  const Tensor& dy = backward.cotangent();
  // The product of the other factors is zero if one of them is, and otherwise a quotient.
  const Tensor vanishes = cast(updates == 0, x.dtype());
  const Tensor divisor = where(vanishes, 1, updates);
  const Tensor other_zeros =
      read_rows(write_rows(zeros_like(x), rows, vanishes, Combine::kAdd), rows) - vanishes;
  const Tensor others = read_rows(write_rows(x * dy, rows, divisor, Combine::kMultiply), rows);
  return {write_rows(dy, rows, updates, Combine::kMultiply), Tensor(),
          where(other_zeros == 0, others / divisor, 0)};
}

/// All that equal the extreme share its gradient.
Tensors scatter_extreme_gradient(const Backward& backward) {
  const Tensor &rows = backward.inputs[1], &y = backward.outputs[0];
  const Tensor kept = cast(backward.inputs[0] == y, y.dtype());
  const Tensor written = backward.inputs[2] == read_rows(y, rows);
  const Tensor share = backward.cotangent() / write_rows(kept, rows, written, Combine::kAdd);
  return {where(kept, share, 0), Tensor(), where(written, read_rows(share, rows), 0)};
}

Tensors scatter_gradient(const Backward& backward) {
  switch (combine_of(backward.attributes)) {
    case Combine::kReplace:
      return replace_gradient(backward);
    case Combine::kAdd:
      return {backward.cotangent(), Tensor(), read_rows(backward.cotangent(), backward.inputs[1])};
    case Combine::kMultiply:
      return scatter_product_gradient(backward);
    default:
      return scatter_extreme_gradient(backward);
  }
}

Tensor as_int64(std::string_view op, const Tensor& indices) {
  if (!is_integer(indices.dtype())) {
    fail<TypeError>(op, "indices must be integers, not ", indices.type());
  }
  // Wrapped, a huge unsigned index would count from the end.
  const bool may_wrap = indices.dtype() == DType::kUInt64;
  return cast(may_wrap ? minimum(indices, INT64_MAX) : indices, DType::kInt64);
}

Tensor apply_check(std::string_view op, const Tensor& numbers, int64_t extent, int64_t labels) {
  return ir::apply(kCheckIndices, {numbers},
                   {{"caller", std::string(op)}, {"extent", extent}, {"labels", labels}});
}

Tensor checked(std::string_view op, const Tensor& indices, int64_t extent) {
  return apply_check(op, as_int64(op, indices), extent, 0);
}

/// Some elements of a tensor: rows of its view as [outer, n, inner].
struct Selection {
  /// The axes from `begin` up to `end` make up n.
  Selection(const Shape& source, int64_t begin, int64_t end, const Tensor& positions)
      : view{count_between(source, 0, begin), count_between(source, begin, end),
             count_between(source, end, std::ssize(source))},
        rows(ravel(positions)),
        shape(source.begin(), source.begin() + begin) {
    shape.insert(shape.end(), positions.shape().begin(), positions.shape().end());
    shape.insert(shape.end(), source.begin() + end, source.end());
  }

  Tensor read(const Tensor& x) const {
    // An embedding would otherwise round its whole table to read a few rows.
    const std::optional<ir::Call> call = is_half(x.dtype()) ? ir::producer(x, kCast) : std::nullopt;
    // An open tape may be asked for the gradient of the result of an explicit cast.
    const bool sparse =
        call && rows.size() < view[1] && !(call->attributes.flag("rounds") && ir::is_tape_open());
    const Tensor& source = sparse ? call->operands[0] : x;
    return cast(reshape(read_rows(reshape(source, view), rows), shape), x.dtype());
  }

  Tensor write(std::string_view op, const Tensor& x, const Tensor& updates, Combine combine) const {
    check_broadcasts(op, "updates", updates, shape);
    const bool keeps_precision = is_float(x.dtype()) && combine != Combine::kReplace;
    const Tensor spread =
        full(shape, updates, keeps_precision ? compute_type(x.dtype()) : x.dtype());
    const Tensor written = write_rows(reshape(x, view), rows,
                                      reshape(spread, with_extent(view, 1, rows.size())), combine);
    return cast(reshape(written, x.shape()), x.dtype());
  }

  Shape view;
  Tensor rows;
  /// Of the selected elements.
  Shape shape;
};

Selection select_by_axes(std::string_view op, const Tensor& x, const Tensors& indices,
                         int64_t axis) {
  if (indices.empty()) fail(op, "it needs at least one tensor of indices");
  axis = normalize_axis(op, axis, x.rank());
  const int64_t end = axis + std::ssize(indices);
  if (end > x.rank()) {
    fail<IndexError>(op, indices.size(), " indices from axis ", axis, " are too many for ",
                     x.type());
  }
  Tensor positions = checked(op, indices[0], x.dim(axis));
  for (int64_t next = axis + 1; next < end; ++next) {
    const Tensor& index = indices[next - axis];
    broadcast_shapes(op, positions.shape(), index.shape());
    positions = positions * x.dim(next) + checked(op, index, x.dim(next));
  }
  return {x.shape(), axis, end, positions};
}

Selection select_along(std::string_view op, const Tensor& x, const Tensor& indices, int64_t axis) {
  const int64_t rank = x.rank();
  if (indices.rank() != rank) {
    fail(op, "the indices ", indices.shape(), " must have as many axes as ", x.type());
  }
  Shape shape = with_extent(x.shape(), axis, 1);
  broadcast_shapes(op, shape, indices.shape());
  // Trailing axes that the indices do not vary along are moved as whole rows.
  int64_t end = rank;
  while (end > axis + 1 && indices.dim(end - 1) == 1) --end;
  shape.resize(end);
  const Strides strides = dense_strides(Shape(x.shape().begin(), x.shape().begin() + end));
  const Tensor offsets =
      reshape(indices, Shape(indices.shape().begin(), indices.shape().begin() + end));
  return {x.shape(), 0, end, offsets * strides[axis] + strided_iota(shape, strides, DType::kInt64)};
}

Selection select_block(std::string_view op, const Tensor& x, const Tensors& starts,
                       const Shape& sizes) {
  bool fits = std::ssize(starts) == x.rank() && std::ssize(sizes) == x.rank();
  for (int64_t axis = 0; fits && axis < x.rank(); ++axis) {
    fits = sizes[axis] >= 0 && sizes[axis] <= x.dim(axis);
  }
  if (!fits) {
    fail(op, "a block of shape ", sizes, " with ", starts.size(), " starts does not suit ",
         x.type());
  }
  int64_t end = x.rank();
  while (end > 0 && sizes[end - 1] == x.dim(end - 1)) --end;
  const Strides strides = dense_strides(Shape(x.shape().begin(), x.shape().begin() + end));
  Tensor corner = scalar(0, DType::kInt64);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (starts[axis].size() != 1) fail(op, "a start must be a scalar, not ", starts[axis].type());
    const Tensor start = as_int64(op, reshape(starts[axis], {}));
    const int64_t extent = x.dim(axis);
    if (axis >= end) continue;
    corner = corner +
             clip(where(start < 0, start + extent, start), 0, extent - sizes[axis]) * strides[axis];
  }
  const Shape block(sizes.begin(), sizes.begin() + end);
  return {x.shape(), 0, end, corner + strided_iota(block, strides, DType::kInt64)};
}

WorkAxes gather_axes(const Types& /*operands*/, const Shape& /*result*/,
                     const Attributes& /*attributes*/) {
  return {{AxisKind::kParallel, {0, kAbsent}, 0},
          {AxisKind::kParallel, {kAbsent, 0}, 1},
          {AxisKind::kParallel, {2, kAbsent}, 2}};
}

WorkAxes scatter_axes(const Types& /*operands*/, const Shape& /*result*/,
                      const Attributes& attributes) {
  const bool adds = combine_of(attributes) == Combine::kAdd;
  return {{AxisKind::kParallel, {0, kAbsent, 0}, 0},
          {adds ? AxisKind::kReduced : AxisKind::kWindowed, {kAbsent, 0, 1}},
          {AxisKind::kParallel, {2, kAbsent, 2}, 2}};
}

bool scatters(const Types& /*operands*/, const Attributes& attributes) {
  return within(attributes.integer("combine"), 0, static_cast<int64_t>(Combine::kMin));
}

bool checks(const Types& /*operands*/, const Attributes& attributes) {
  return within(attributes.integer("extent"), 0, INT32_MAX) &&
         within(attributes.integer("labels"), 0, 2);
}

const StoredForm kGatherForm = {2};
const StoredForm kScatterForm = {3, {{"combine", Field::kInteger}}, scatters};
const StoredForm kCheckForm = {
    1,
    {{"caller", Field::kText}, {"extent", Field::kInteger}, {"labels", Field::kInteger}},
    checks};

}  // namespace

const Op kGather("gather", OpKind::kOther, infer_gather, gather_gradient,
                 {.axes = gather_axes, .stored = &kGatherForm, .selects = true});
const Op kScatter("scatter", OpKind::kOther, infer_scatter, scatter_gradient,
                  {.axes = scatter_axes, .stored = &kScatterForm, .selects = true});
const Op kCheckIndices(
    "check_indices", OpKind::kOther, infer_check, ir::no_gradient,
    {.axes = ir::broadcasting, .stored = &kCheckForm, .compares = true, .may_fail = true});

Tensor identity_of(Combine combine, DType dtype) {
  if (combine == Combine::kMax) return lowest_of(dtype);
  if (combine == Combine::kMin) return highest_of(dtype);
  return scalar(combine == Combine::kMultiply ? 1 : 0, dtype);
}

Tensor check_range(std::string_view op, const Tensor& values, int64_t extent) {
  return apply_check(op, as_int64(op, values), extent, 2);
}

Tensor take_along_unchecked(const Tensor& x, const Tensor& indices, int64_t axis) {
  return select_along("take_along_axis", x, cast(indices, DType::kInt64), axis).read(x);
}

Tensor checked_labels(std::string_view op, const Tensor& labels, int64_t classes) {
  const DType dtype = is_float(labels.dtype()) ? DType::kFloat64 : DType::kInt64;
  return apply_check(op, cast(labels, dtype), classes, 1);
}

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return select_by_axes("take", x, {indices}, axis).read(x);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  constexpr std::string_view kName = "take_along_axis";
  axis = normalize_axis(kName, axis, x.rank());
  return select_along(kName, x, checked(kName, indices, x.dim(axis)), axis).read(x);
}

Tensor put_along_axis(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
                      Combine combine) {
  constexpr std::string_view kName = "put_along_axis";
  axis = normalize_axis(kName, axis, x.rank());
  return select_along(kName, x, checked(kName, indices, x.dim(axis)), axis)
      .write(kName, x, updates, combine);
}

Tensor gather(const Tensor& x, const Tensors& indices, int64_t axis) {
  return select_by_axes("gather", x, indices, axis).read(x);
}

Tensor scatter(const Tensor& x, const Tensors& indices, const Tensor& updates, Combine combine,
               int64_t axis) {
  return select_by_axes("scatter", x, indices, axis).write("scatter", x, updates, combine);
}

Tensor segment_reduce(const Tensor& x, const Tensor& segment_ids, int64_t segment_count,
                      Combine combine) {
  constexpr std::string_view kName = "segment_reduce";
  if (x.rank() == 0 || segment_ids.shape() != Shape{x.dim(0)}) {
    fail(kName, "the ids, ", segment_ids.type(), ", must name one segment per row of ", x.type());
  }
  const Shape shape = with_extent(x.shape(), 0, segment_count);
  check_shape(kName, shape);
  return Selection(shape, 0, 1, as_int64(kName, segment_ids))
      .write(kName, full(shape, identity_of(combine, x.dtype())), x, combine);
}

Tensor segment_sum(const Tensor& x, const Tensor& segment_ids, int64_t segment_count) {
  return segment_reduce(x, segment_ids, segment_count, Combine::kAdd);
}

Tensor dynamic_slice(const Tensor& x, const Tensors& starts, const Shape& sizes) {
  return select_block("dynamic_slice", x, starts, sizes).read(x);
}

Tensor dynamic_update_slice(const Tensor& x, const Tensor& update, const Tensors& starts) {
  constexpr std::string_view kName = "dynamic_update_slice";
  return select_block(kName, x, starts, update.shape()).write(kName, x, update, Combine::kReplace);
}

}  // namespace demitasse

// Rearrangements that a backend can express as strides.
#include <algorithm>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_reshape(const Op& op, const Types& operands, const Attributes& attributes) {
  const Shape& shape = attributes.integers("shape");
  check_shape(op.name, shape);
  if (element_count(shape) != element_count(operands[0].shape)) {
    fail(op.name, operands[0], " cannot take the shape ", shape);
  }
  return {{operands[0].dtype, shape}};
}

Tensors reshape_gradient(const Backward& backward) {
  return {reshape(backward.cotangent(), backward.inputs[0].shape())};
}

Types infer_transpose(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType& x = operands[0];
  const Axes& permutation = attributes.integers("permutation");
  Axes sorted = permutation;
  std::sort(sorted.begin(), sorted.end());
  if (sorted != all_axes(std::ssize(x.shape))) {
    fail(op.name, permutation, " is not a permutation of the axes of ", x);
  }
  return {{x.dtype, permuted(x.shape, permutation)}};
}

Tensors transpose_gradient(const Backward& backward) {
  return {transpose(backward.cotangent(),
                    inverse_permutation(backward.attributes.integers("permutation")))};
}

Types infer_broadcast(const Op& op, const Types& operands, const Attributes& attributes) {
  const Shape& shape = attributes.integers("shape");
  check_shape(op.name, shape);
  if (!broadcasts_to(operands[0].shape, shape)) {
    fail(op.name, operands[0], " cannot be broadcast to ", shape);
  }
  return {{operands[0].dtype, shape}};
}

Tensors broadcast_gradient(const Backward& backward) { return {backward.cotangent()}; }

Types infer_slice(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType& x = operands[0];
  const Shape &starts = attributes.integers("starts"), &steps = attributes.integers("steps");
  const Shape& shape = attributes.integers("shape");
  const size_t rank = x.shape.size();
  bool fits = starts.size() == rank && steps.size() == rank && shape.size() == rank;
  for (size_t axis = 0; fits && axis < rank; ++axis) {
    const int64_t last = starts[axis] + (shape[axis] - 1) * steps[axis];
    fits = shape[axis] == 0 ||
           (std::min(starts[axis], last) >= 0 && std::max(starts[axis], last) < x.shape[axis]);
  }
  if (!fits) {
    fail(op.name, shape, " elements from ", starts, " in steps of ", steps, " do not lie in ", x);
  }
  return {{x.dtype, shape}};
}

Tensors slice_gradient(const Backward& backward) {
  const Tensor &x = backward.inputs[0], &dy = backward.cotangent();
  if (dy.size() == 0) return {zeros(x.shape(), dy.dtype())};
  const Shape& starts = backward.attributes.integers("starts");
  const Shape& steps = backward.attributes.integers("steps");
  Axes reversed;
  Shape low, high, interior;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t last = starts[axis] + (dy.dim(axis) - 1) * steps[axis];
    if (steps[axis] < 0) reversed.push_back(axis);
    low.push_back(std::min(starts[axis], last));
    high.push_back(x.dim(axis) - 1 - std::max(starts[axis], last));
    interior.push_back(std::abs(steps[axis]) - 1);
  }
  const Tensor ordered = flip(dy, reversed);
  if (dy.shape() == x.shape()) return {ordered};
  return {ir::apply(kPad, {ordered, scalar(0, dy.dtype())},
                    {{"low", low}, {"high", high}, {"interior", interior}})};
}

struct Stretch {
  int64_t start;
  int64_t step;
  int64_t count;
};

Stretch resolve(const Slice& range, int64_t extent) {
  if (range.step == 0) fail("slice", "the step cannot be zero");
  const int64_t step = std::clamp(range.step, -extent - 1, extent + 1);
  const int64_t first = step > 0 ? 0 : extent - 1;
  const int64_t beyond = step > 0 ? extent : -1;
  const auto place = [&](std::optional<int64_t> bound, int64_t fallback) {
    if (!bound) return fallback;
    return std::clamp(*bound < 0 ? *bound + extent : *bound, std::min(first, beyond),
                      std::max(first, beyond));
  };
  const int64_t start = place(range.start, first), stop = place(range.stop, beyond);
  const int64_t distance = step > 0 ? stop - start : start - stop;
  if (distance <= 0) return {0, 1, 0};
  const int64_t count = ceil_div(distance, std::abs(step));
  return {start, count == 1 ? 1 : step, count};
}

Shape with_inferred_extent(const Tensor& x, Shape shape) {
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown == shape.end()) return shape;
  const Shape given = shape;
  *unknown = 1;
  if (std::count(shape.begin(), shape.end(), -1) > 0) {
    fail("reshape", "only one extent of ", given, " may be -1");
  }
  check_shape("reshape", shape);
  const int64_t known = element_count(shape);
  if (known == 0 || x.size() % known != 0) {
    fail("reshape", x.type(), " cannot take the shape ", given);
  }
  *unknown = x.size() / known;
  return shape;
}

/// Keeps the logits behind probabilities, since losses add and drop axes of their arguments.
Tensor keeping_logits(const Tensor& reshaped, const Tensor& x) {
  const std::optional<ir::Logits>& logits = ir::TensorState::of(x).logits;
  if (!logits) return reshaped;
  std::optional<int64_t> axis;
  if (logits->axis) {
    const bool same_rows =
        *logits->axis == x.rank() - 1 && reshaped.rank() > 0 && reshaped.dim(-1) == x.dim(-1);
    if (!same_rows) return reshaped;
    axis = reshaped.rank() - 1;
  }
  return ir::with_logits(reshaped, {reshape(logits->tensor, reshaped.shape()), axis});
}

WorkAxes transpose_axes(const Types& /*operands*/, const Shape& /*result*/,
                        const Attributes& attributes) {
  WorkAxes axes;
  for (const int64_t source : attributes.integers("permutation"))
    axes.push_back({AxisKind::kParallel, {source}, std::ssize(axes)});
  return axes;
}

WorkAxes slice_axes(const Types& operands, const Shape& result, const Attributes& attributes) {
  Axes narrowed_axes;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    if (result[axis] != operands[0].shape[axis] || attributes.integers("steps")[axis] != 1)
      narrowed_axes.push_back(axis);
  }
  return ir::aligned_axes(operands, result, narrowed_axes);
}

bool slices(const Types& operands, const Attributes& attributes) {
  const int64_t rank = rank_of(operands[0]);
  const Shape& steps = attributes.integers("steps");
  return all_within(attributes.integers("starts"), rank, 0) &&
         all_within(attributes.integers("shape"), rank, 0) && all_within(steps, rank, -INT32_MAX) &&
         std::ranges::count(steps, 0) == 0;
}

const StoredForm kShapeForm = {1, {kShapeField}};
const StoredForm kTransposeForm = {1, {{"permutation", Field::kIntegers}}};
const StoredForm kSliceForm = {
    1, {{"starts", Field::kIntegers}, {"steps", Field::kIntegers}, kShapeField}, slices};

}  // namespace

const Op kReshape("reshape", OpKind::kView, infer_reshape, reshape_gradient,
                  {.stored = &kShapeForm});
const Op kTranspose("transpose", OpKind::kView, infer_transpose, transpose_gradient,
                    {.axes = transpose_axes, .stored = &kTransposeForm});
const Op kBroadcast("broadcast", OpKind::kView, infer_broadcast, broadcast_gradient,
                    {.axes = ir::broadcasting, .stored = &kShapeForm});
const Op kSlice("slice", OpKind::kView, infer_slice, slice_gradient,
                {.axes = slice_axes, .stored = &kSliceForm});

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor reshape(const Tensor& x, const Shape& shape) {
  const Shape target = with_inferred_extent(x, shape);
  if (target == x.shape()) return x;
  return keeping_logits(ir::apply(kReshape, {x}, {{"shape", target}}), x);
}

Tensor ravel(const Tensor& x) { return reshape(x, {x.size()}); }

Tensor expand_dims(const Tensor& x, const Axes& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : normalize_axes("expand_dims", axes, x.rank() + std::ssize(axes))) {
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const Axes sorted = normalize_axes("squeeze", axes, x.rank());
  Shape shape = x.shape();
  for (auto axis = sorted.rbegin(); axis != sorted.rend(); ++axis) {
    if (shape[*axis] != 1) fail("squeeze", "axis ", *axis, " of ", x.type(), " is not of extent 1");
    shape.erase(shape.begin() + *axis);
  }
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x) {
  Shape shape = x.shape();
  std::erase(shape, 1);
  return reshape(x, shape);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return shape == x.shape() ? x : ir::apply(kBroadcast, {x}, {{"shape", shape}});
}

Tensor transpose(const Tensor& x, const Axes& permutation) {
  Axes order = permutation;
  for (int64_t& axis : order) axis = normalize_axis("transpose", axis, x.rank());
  return order == all_axes(x.rank()) ? x : ir::apply(kTranspose, {x}, {{"permutation", order}});
}

Tensor transpose(const Tensor& x) {
  Axes order = all_axes(x.rank());
  std::reverse(order.begin(), order.end());
  return transpose(x, order);
}

Tensor swapaxes(const Tensor& x, int64_t first, int64_t second) {
  Axes order = all_axes(x.rank());
  std::swap(order[normalize_axis("swapaxes", first, x.rank())],
            order[normalize_axis("swapaxes", second, x.rank())]);
  return transpose(x, order);
}

Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination) {
  const int64_t from = normalize_axis("moveaxis", source, x.rank());
  const int64_t to = normalize_axis("moveaxis", destination, x.rank());
  Axes order = all_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Tensor slice(const Tensor& x, const std::vector<Slice>& slices) {
  if (std::ssize(slices) > x.rank()) {
    fail<IndexError>("slice", slices.size(), " slices are too many for ", x.type());
  }
  Shape starts(x.rank(), 0), steps(x.rank(), 1), shape = x.shape();
  bool whole = true;
  for (size_t axis = 0; axis < slices.size(); ++axis) {
    const Stretch stretch = resolve(slices[axis], shape[axis]);
    whole = whole && stretch.step == 1 && stretch.count == shape[axis];
    starts[axis] = stretch.start;
    steps[axis] = stretch.step;
    shape[axis] = stretch.count;
  }
  if (whole) return x;
  return ir::apply(kSlice, {x}, {{"starts", starts}, {"steps", steps}, {"shape", shape}});
}

Tensor slice_axis(const Tensor& x, int64_t axis, const Slice& range) {
  std::vector<Slice> slices(normalize_axis("slice", axis, x.rank()));
  slices.push_back(range);
  return slice(x, slices);
}

Tensor flip(const Tensor& x, const Axes& axes) {
  std::vector<Slice> slices(x.rank());
  for (const int64_t axis : normalize_axes("flip", axes, x.rank())) slices[axis].step = -1;
  return slice(x, slices);
}

Tensor tile(const Tensor& x, const std::vector<int64_t>& counts) {
  const size_t rank = std::max(counts.size(), x.shape().size());
  Shape extents = x.shape(), copies = counts;
  extents.insert(extents.begin(), rank - extents.size(), 1);
  copies.insert(copies.begin(), rank - copies.size(), 1);
  Shape spaced, repeated;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (copies[axis] < 0) fail("tile", "the counts ", counts, " cannot be negative");
    spaced.insert(spaced.end(), {1, extents[axis]});
    repeated.insert(repeated.end(), {copies[axis], extents[axis]});
  }
  const Tensor tiled = broadcast_to(reshape(x, spaced), repeated);
  for (size_t axis = 0; axis < rank; ++axis) extents[axis] *= copies[axis];
  return reshape(tiled, extents);
}

Tensor repeat(const Tensor& x, int64_t count, int64_t axis) {
  axis = normalize_axis("repeat", axis, x.rank());
  if (count < 0) fail("repeat", "the count cannot be negative, but is ", count);
  if (count == 1) return x;
  const Tensor spaced = expand_dims(x, {axis + 1});
  const Tensor repeated = broadcast_to(spaced, with_extent(spaced.shape(), axis + 1, count));
  return reshape(repeated, with_extent(x.shape(), axis, x.dim(axis) * count));
}

}  // namespace demitasse

// Joining, cutting and padding.
#include <algorithm>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_concatenate(const Op& op, const Types& operands, const Attributes& attributes) {
  TensorType result = operands[0];
  const int64_t axis = attributes.integer("axis");
  result.shape[axis] = 0;
  for (const TensorType& part : operands) {
    if (part.dtype != result.dtype || part.shape.size() != result.shape.size() ||
        with_extent(part.shape, axis, result.shape[axis]) != result.shape) {
      fail(op.name, operands[0], " and ", part, " cannot be joined along axis ", axis);
    }
    result.shape[axis] += part.shape[axis];
  }
  check_shape(op.name, result.shape);
  return {result};
}

Tensors pieces_of(const Tensor& x, int64_t axis, const Shape& extents) {
  Tensors parts;
  int64_t start = 0;
  for (const int64_t extent : extents) {
    parts.push_back(slice_axis(x, axis, {start, start + extent}));
    start += extent;
  }
  return parts;
}

Tensors concatenate_gradient(const Backward& backward) {
  const int64_t axis = backward.attributes.integer("axis");
  Shape extents;
  for (const Tensor& part : backward.inputs) extents.push_back(part.dim(axis));
  return pieces_of(backward.cotangent(), axis, extents);
}

Types infer_split(const Op& /*op*/, const Types& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  Types types;
  for (const int64_t extent : attributes.integers("extents")) {
    types.push_back({operands[0].dtype, with_extent(operands[0].shape, axis, extent)});
  }
  return types;
}

Tensors split_gradient(const Backward& backward) {
  return {concatenate(backward.cotangents, backward.attributes.integer("axis"))};
}

Tensors decompose_split(const Tensors& operands, const Attributes& attributes) {
  return pieces_of(operands[0], attributes.integer("axis"), attributes.integers("extents"));
}

/// "axis", "extents". As separate slices, n parts would have n full-size gradients to add up.
const Op kSplit("split", OpKind::kOther, infer_split, split_gradient,
                {.decompose = decompose_split});

Tensors split_into(const Tensor& x, int64_t axis, const Shape& extents) {
  if (extents.size() <= 1) return Tensors(extents.size(), x);
  return ir::apply_multiple(kSplit, {x}, {{"axis", axis}, {"extents", extents}});
}

Types infer_pad(const Op& op, const Types& operands, const Attributes& attributes) {
  TensorType result = operands[0];
  const Shape &low = attributes.integers("low"), &high = attributes.integers("high");
  const Shape& interior = attributes.integers("interior");
  if (operands[1] != TensorType{result.dtype, {}}) {
    fail(op.name, "the fill must be a ", result.dtype, " scalar, not ", operands[1]);
  }
  for (size_t axis = 0; axis < result.shape.size(); ++axis) {
    int64_t& extent = result.shape[axis];
    extent += low[axis] + high[axis] + std::max<int64_t>(extent - 1, 0) * interior[axis];
  }
  check_shape(op.name, result.shape);
  return {result};
}

Tensors pad_gradient(const Backward& backward) {
  const Tensor &x = backward.inputs[0], &dy = backward.cotangent();
  const Attributes& attributes = backward.attributes;
  Shape steps = attributes.integers("interior");
  for (int64_t& step : steps) ++step;
  Tensors gradients(2);
  if (x.size() > 0) {
    gradients[0] =
        ir::apply(kSlice, {dy},
                  {{"starts", attributes.integers("low")}, {"steps", steps}, {"shape", x.shape()}});
  } else {
    gradients[0] = zeros(x.shape(), dy.dtype());
  }
  if (backward.needs[1]) {
    const Tensor filled =
        ir::apply(kPad, {zeros(x.shape(), DType::kBool), cast(true, DType::kBool)}, attributes);
    gradients[1] = where(filled, dy, 0);
  }
  return gradients;
}

/// The position in an axis of `extent` that a padded position copies.
int64_t source_position(int64_t position, int64_t extent, PadMode mode) {
  const auto wrapped = [position](int64_t period) { return (position % period + period) % period; };
  if (mode == PadMode::kEdge || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  if (mode == PadMode::kWrap) return wrapped(extent);
  const int64_t period = mode == PadMode::kReflect ? 2 * extent - 2 : 2 * extent;
  const int64_t phase = wrapped(period);
  return phase < extent ? phase : period - phase - (mode == PadMode::kReflect ? 0 : 1);
}

Tensor pad_with_copies(const Tensor& x, int64_t axis, int64_t before, int64_t after, PadMode mode) {
  if (before == 0 && after == 0) return x;
  const int64_t extent = x.dim(axis);
  if (extent == 0) fail("pad", "axis ", axis, " of ", x.type(), " has no elements to copy");
  std::vector<int64_t> sources;
  for (int64_t position = -before; position < extent + after; ++position) {
    sources.push_back(source_position(position, extent, mode));
  }
  return take(x, Tensor::from_data(sources.data(), {std::ssize(sources)}, DType::kInt64), axis);
}

WorkAxes pad_axes(const Types& operands, const Shape& result, const Attributes& /*attributes*/) {
  Axes padded;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    if (result[axis] != operands[0].shape[axis]) padded.push_back(axis);
  }
  return ir::aligned_axes(operands, result, padded);
}

bool pads(const Types& operands, const Attributes& attributes) {
  const int64_t rank = rank_of(operands[0]);
  return all_within(operands[0].shape, rank, 0) &&
         all_within(attributes.integers("low"), rank, 0) &&
         all_within(attributes.integers("high"), rank, 0) &&
         all_within(attributes.integers("interior"), rank, 0);
}

const StoredForm kConcatenateForm = {StoredForm::kAnyCount, {kAxisField}, has_axis};
const StoredForm kPadForm = {
    2,
    {{"low", Field::kIntegers}, {"high", Field::kIntegers}, {"interior", Field::kIntegers}},
    pads};

}  // namespace

const Op kConcatenate("concatenate", OpKind::kOther, infer_concatenate, concatenate_gradient,
                      {.axes = ir::along_axis, .stored = &kConcatenateForm, .selects = true});
const Op kPad("pad", OpKind::kOther, infer_pad, pad_gradient,
              {.axes = pad_axes, .stored = &kPadForm, .selects = true});

Tensor pad_axis(const Tensor& x, int64_t axis, int64_t before, int64_t after, const Tensor& fill) {
  const Shape none(x.rank(), 0);
  return pad(x, with_extent(none, axis, before), with_extent(none, axis, after), PadMode::kConstant,
             fill);
}

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor concatenate(const Tensors& parts, int64_t axis) {
  if (parts.empty()) fail("concatenate", "it needs at least one tensor");
  axis = normalize_axis("concatenate", axis, parts[0].rank());
  if (parts.size() == 1) return parts[0];
  const DType dtype = result_type(parts);
  Tensors converted;
  for (const Tensor& part : parts) converted.push_back(cast(part, dtype));
  return ir::apply(kConcatenate, converted, {{"axis", axis}});
}

Tensor stack(const Tensors& parts, int64_t axis) {
  if (parts.empty()) fail("stack", "it needs at least one tensor");
  axis = normalize_axis("stack", axis, parts[0].rank() + 1);
  const DType dtype = result_type(parts);
  Tensors expanded;
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape()) {
      fail("stack", parts[0].type(), " and ", part.type(), " differ in shape");
    }
    expanded.push_back(expand_dims(cast(part, dtype), {axis}));
  }
  return concatenate(expanded, axis);
}

Tensors unstack(const Tensor& x, int64_t axis) {
  axis = normalize_axis("unstack", axis, x.rank());
  Tensors parts = split_into(x, axis, Shape(x.dim(axis), 1));
  for (Tensor& part : parts) part = squeeze(part, {axis});
  return parts;
}

Tensors split(const Tensor& x, int64_t count, int64_t axis) {
  axis = normalize_axis("split", axis, x.rank());
  if (count <= 0 || x.dim(axis) % count != 0) {
    fail("split", "axis ", axis, " of ", x.type(), " cannot be cut into ", count, " equal parts");
  }
  return split_into(x, axis, Shape(count, x.dim(axis) / count));
}

Tensors split_at(const Tensor& x, const std::vector<int64_t>& positions, int64_t axis) {
  axis = normalize_axis("split", axis, x.rank());
  const int64_t extent = x.dim(axis);
  Shape bounds = {0};
  for (const int64_t position : positions) {
    bounds.push_back(std::clamp<int64_t>(position < 0 ? position + extent : position, 0, extent));
  }
  bounds.push_back(extent);
  Shape extents;
  Tensors overlapping;
  const bool rising = std::is_sorted(bounds.begin(), bounds.end());
  for (size_t i = 0; i + 1 < bounds.size(); ++i) {
    extents.push_back(bounds[i + 1] - bounds[i]);
    if (!rising) overlapping.push_back(slice_axis(x, axis, {bounds[i], bounds[i + 1]}));
  }
  return rising ? split_into(x, axis, extents) : overlapping;
}

Tensor roll(const Tensor& x, int64_t shift, int64_t axis) {
  axis = normalize_axis("roll", axis, x.rank());
  const int64_t extent = x.dim(axis);
  if (extent == 0 || shift % extent == 0) return x;
  const Tensors parts = split_at(x, {-(shift % extent)}, axis);
  return concatenate({parts[1], parts[0]}, axis);
}

Tensor pad(const Tensor& x, const std::vector<int64_t>& before, const std::vector<int64_t>& after,
           PadMode mode, const Tensor& fill) {
  const auto describe = [&] { return concat("padding by ", before, " and ", after); };
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    fail("pad", describe(), " does not have an entry for each axis of ", x.type());
  }
  Shape shape = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] < 0 || after[axis] < 0) fail("pad", describe(), " has a negative amount");
    check_shape("pad", {std::max(before[axis], after[axis])});
    shape[axis] += before[axis] + after[axis];
  }
  if (shape == x.shape()) return x;
  if (mode == PadMode::kConstant) {
    return ir::apply(kPad, {x, cast(fill, x.dtype())},
                     {{"low", before}, {"high", after}, {"interior", Shape(x.rank(), 0)}});
  }
  Tensor padded = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    padded = pad_with_copies(padded, axis, before[axis], after[axis], mode);
  }
  return padded;
}

}  // namespace demitasse

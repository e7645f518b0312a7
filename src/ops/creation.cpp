// Constants and index patterns.
#include <algorithm>
#include <cmath>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_iota(const Op& op, const Types& /*operands*/, const Attributes& attributes) {
  const Shape& shape = attributes.integers("shape");
  check_shape(op.name, shape);
  const DType dtype = attributes.dtype();
  if (dtype != DType::kInt32 && dtype != DType::kInt64) {
    fail<TypeError>(op.name, "it counts in int32 or int64, not ", dtype);
  }
  return {{dtype, shape}};
}

DType counter_type(int64_t count) { return count > INT32_MAX ? DType::kInt64 : DType::kInt32; }

/// Each element's column less its row.
Tensor diagonals(std::string_view op, int64_t rows, int64_t columns) {
  check_shape(op, {rows, columns});
  return strided_iota({rows, columns}, {-1, 1}, counter_type(std::max(rows, columns)));
}

Tensor diagonals_of(std::string_view op, const Tensor& x) {
  if (x.rank() < 2) fail(op, "it needs at least two axes, but got ", x.type());
  return diagonals(op, x.dim(-2), x.dim(-1));
}

/// Positions as float64, which holds them and any step between them without drift.
Tensor real_positions(int64_t count) { return iota({count}, 0, DType::kFloat64); }

bool counts(const Types& /*operands*/, const Attributes& attributes) {
  const Shape &shape = attributes.integers("shape"), &strides = attributes.integers("strides");
  if (strides.size() != shape.size()) return false;
  double reach = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    reach += std::abs(static_cast<double>(strides[axis])) *
             std::max(static_cast<double>(shape[axis]), 1.0);
  }
  return reach < 0x1p56;
}

const StoredForm kIotaForm = {0, {kShapeField, {"strides", Field::kIntegers}, kTypeField}, counts};

}  // namespace

const Op kIota("iota", OpKind::kOther, infer_iota, ir::no_gradient, {.stored = &kIotaForm});

Tensor strided_iota(const Shape& shape, const Strides& strides, DType dtype) {
  return ir::apply(kIota, {}, {{"shape", shape}, {"strides", strides}, {"dtype", dtype}});
}

Tensor positions_along(const Shape& shape, int64_t axis, DType dtype) {
  return iota(with_extent(Shape(shape.size(), 1), axis, shape[axis]), axis, dtype);
}

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor full(const Shape& shape, const Tensor& value, std::optional<DType> dtype) {
  check_shape("full", shape);
  check_broadcasts("full", "value", value, shape);
  return broadcast_to(cast(value, dtype.value_or(value.dtype())), shape);
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }
Tensor full_like(const Tensor& x, const Tensor& value) { return full(x.shape(), value, x.dtype()); }
Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor iota(const Shape& shape, int64_t axis, DType dtype) {
  axis = normalize_axis("iota", axis, std::ssize(shape));
  const DType counter = dtype == DType::kInt64 ? dtype : counter_type(shape[axis]);
  return cast(strided_iota(shape, with_extent(Strides(shape.size(), 0), axis, 1), counter), dtype);
}

Tensor arange(double start, double stop, double step, DType dtype) {
  const double steps = std::ceil((stop - start) / step);
  if (!std::isfinite(steps)) {
    fail("arange", "there is no way from ", start, " to ", stop, " in steps of ", step);
  }
  const auto count = static_cast<int64_t>(std::clamp(steps, 0.0, 0x1p62));
  if (start == 0 && step == 1) return iota({count}, 0, dtype);
  return cast(real_positions(count) * step + start, dtype);
}

Tensor linspace(double start, double stop, int64_t count, bool endpoint, DType dtype) {
  if (count < 0) fail("linspace", "the count cannot be negative, but is ", count);
  const int64_t gaps = std::max<int64_t>(endpoint ? count - 1 : count, 1);
  const Tensor positions = real_positions(count);
  const Tensor values = where(positions == gaps, stop,
                              positions * ((stop - start) / static_cast<double>(gaps)) + start);
  return cast(is_integer(dtype) ? floor(values) : values, dtype);
}

Tensor eye(int64_t rows, int64_t columns, int64_t diagonal, DType dtype) {
  return cast(diagonals("eye", rows, columns) == diagonal, dtype);
}

Tensor tri(int64_t rows, int64_t columns, int64_t diagonal, DType dtype) {
  return cast(diagonals("tri", rows, columns) <= diagonal, dtype);
}

Tensor tril(const Tensor& x, int64_t diagonal) {
  return where(diagonals_of("tril", x) <= diagonal, x, false);
}

Tensor triu(const Tensor& x, int64_t diagonal) {
  return where(diagonals_of("triu", x) >= diagonal, x, false);
}

Tensor one_hot(const Tensor& indices, int64_t depth, int64_t axis, DType dtype) {
  if (depth < 0) fail("one_hot", "the depth cannot be negative, but is ", depth);
  axis = normalize_axis("one_hot", axis, indices.rank() + 1);
  const Tensor spaced = expand_dims(indices, {axis});
  const Tensor classes =
      positions_along(with_extent(spaced.shape(), axis, depth), axis, counter_type(depth));
  return cast(spaced == classes, dtype);
}

}  // namespace demitasse

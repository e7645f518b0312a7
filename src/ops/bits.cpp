// Ops on the representation of numbers.
#include "ops/support.h"

namespace demitasse {

using namespace ops;

namespace {

Types infer_bitcast(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType& x = operands[0];
  TensorType result = {attributes.dtype(), x.shape};
  // Most bytes are not valid bools.
  if (result.dtype == DType::kBool) fail<TypeError>(op.name, x, " cannot be read as bool");
  if (size_of(x.dtype) == size_of(result.dtype)) return {result};
  const auto row_bytes = x.shape.empty() ? 0 : x.shape.back() * size_of(x.dtype);
  if (x.shape.empty() || row_bytes % size_of(result.dtype) != 0) {
    fail(op.name, "the last axis of ", x, " is not a whole number of ", result.dtype);
  }
  result.shape.back() = static_cast<int64_t>(row_bytes / size_of(result.dtype));
  return {result};
}

const StoredForm kBitcastForm = {1, {kTypeField}};

}  // namespace

const Op ops::kBitcast("bitcast", OpKind::kOther, infer_bitcast, ir::no_gradient,
                       {.axes = ir::along_last_axis, .stored = &kBitcastForm, .selects = true});

Tensor bitcast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : ir::apply(kBitcast, {x}, {{"dtype", dtype}});
}

Tensor nextafter(const Tensor& from, const Tensor& to) {
  const DType dtype = float_type(result_type({from, to}));
  const DType whole = size_of(dtype) == 2   ? DType::kInt16
                      : size_of(dtype) == 4 ? DType::kInt32
                                            : DType::kInt64;
  const Shape shape = broadcast_shapes("nextafter", from.shape(), to.shape());
  const Tensor a = broadcast_to(cast(from, dtype), shape), b = cast(to, dtype);
  // Floats of one sign are ordered as their bits are.
  const Tensor start = where(a == 0, where(b < 0, scalar(-0.0, dtype), scalar(0, dtype)), a);
  const Tensor grows = (a == 0) | ((a < b) == (a > 0));
  const Tensor next = bitcast(bitcast(start, whole) + cast(where(grows, 1, -1), whole), dtype);
  return stop_gradient(where(isnan(a) | isnan(b), a + b, where(a == b, b, next)));
}

}  // namespace demitasse

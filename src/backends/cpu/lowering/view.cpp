#include "backends/cpu/lowering/view.h"

#include "ops/primitives.h"

namespace demitasse::cpu {

View View::dense(BufferId buffer, const TensorType& type) {
  return {buffer, type.dtype, type.shape, dense_strides(type.shape)};
}

bool View::is_dense() const {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return offset == 0;
}

View View::broadcast_to(const Shape& target) const {
  View result{buffer, dtype, target, Strides(target.size(), 0), offset};
  const size_t lead = target.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result.strides[lead + axis] = strides[axis];
  }
  return result;
}

std::optional<View> View::reshaped(const Shape& target) const {
  View result{buffer, dtype, target, dense_strides(target), offset};
  if (element_count(shape) == 0) return result;
  // From the last axis, new axes are carved out of a run of evenly spaced elements.
  size_t source = shape.size();
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t axis = target.size(); axis-- > 0;) {
    while (run % target[axis] != 0) {
      --source;
      if (shape[source] == 1) continue;
      if (run == 1) stride = strides[source];
      if (strides[source] != stride * run) return std::nullopt;
      run *= shape[source];
    }
    result.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return result;
}

std::optional<View> View::after(const ir::Node& node) const {
  if (node.is(ops::kBarrier)) return *this;
  if (node.is(ops::kTranspose)) {
    const Axes& permutation = node.attributes.integers("permutation");
    return View{buffer, dtype, permuted(shape, permutation), permuted(strides, permutation),
                offset};
  }
  const Shape& target = node.attributes.integers("shape");
  if (node.is(ops::kReshape)) return reshaped(target);
  if (node.is(ops::kBroadcast)) return broadcast_to(target);
  View result{buffer, dtype, target, strides, offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result.offset += node.attributes.integers("starts")[axis] * strides[axis];
    if (target[axis] > 1) result.strides[axis] *= node.attributes.integers("steps")[axis];
  }
  return result;
}

}  // namespace demitasse::cpu

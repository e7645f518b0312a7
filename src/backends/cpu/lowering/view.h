// Where the elements of a value are, when it is a rearrangement of a buffer.
#pragma once

#include <optional>

#include "backends/cpu/lowering/step.h"
#include "base/shape.h"
#include "ir/graph.h"

namespace demitasse::cpu {

struct View {
  BufferId buffer = -1;
  DType dtype = DType::kFloat32;
  Shape shape;
  /// In elements. Zero along a broadcast axis, and negative along a reversed one.
  Strides strides;
  int64_t offset = 0;

  bool operator==(const View&) const = default;

  static View dense(BufferId buffer, const TensorType& type);
  /// Row-major without gaps, from the buffer's first element.
  bool is_dense() const;

  View broadcast_to(const Shape& target) const;
  /// Nothing if strides cannot express it.
  std::optional<View> reshaped(const Shape& target) const;
  /// The result of a view op on this view; nothing if strides cannot express it.
  std::optional<View> after(const ir::Node& node) const;
};

}  // namespace demitasse::cpu

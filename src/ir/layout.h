// How a tensor is divided among devices.
#pragma once

#include "demitasse/tensor.h"

namespace demitasse::ir {

/// In the place of a mesh's axis: every device has all of it.
constexpr int64_t kUndivided = -1;

/// Devices, set out along axes. The default is the first device alone.
struct Mesh {
  Shape extents;
  /// Their positions among the plugin's devices, row by row.
  Shape devices = {0};
  /// The axis along which a batch is shared out.
  int64_t batch_axis = kUndivided;

  /// Whether an axis of one is the same axis of the other.
  bool matches(const Mesh& other) const {
    return extents == other.extents && devices == other.devices;
  }
};

struct Layout {
  Mesh mesh;
  /// For each of the tensor's axes, the mesh's axis that divides it.
  Axes axes;
};

}  // namespace demitasse::ir

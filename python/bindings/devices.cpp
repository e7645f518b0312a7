// Layouts on a mesh of devices, and programs for a device that need not be present.
#include <nanobind/stl/tuple.h>

#include "backends/pjrt/device_backend.h"
#include "bindings.h"
#include "ops/layout.h"

namespace demitasse::python {
namespace {

/// A mesh's extents, devices and batch axis, and the tensor's axes.
using LayoutParts = std::tuple<Shape, Shape, int64_t, Axes>;

ir::Layout layout_from(const LayoutParts& parts) {
  const auto& [extents, devices, batch_axis, axes] = parts;
  return {{extents, devices, batch_axis}, axes};
}

}  // namespace

void bind_devices(nb::module_& module) {
  module.def("lay_out", [](const Tensor& x, const LayoutParts& layout) {
    return ops::lay_out(x, layout_from(layout));
  });
  module.def(
      "place",
      [](const Variable& variable, const LayoutParts& layout) {
        pjrt::shard_variable(variable, layout_from(layout));
      },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("bytes_by_device", pjrt::get_bytes_by_device);
  module.def("stablehlo", [](const runtime::TracedFunction& traced, const std::string& platform,
                             int generation, int devices) {
    return pjrt::lower_to_stablehlo(traced, {platform, generation}, devices, Parallelism::kData);
  });
}

}  // namespace demitasse::python

#include "backends/pjrt/device_signature.h"

#include <algorithm>

#include "backends/pjrt/shares.h"
#include "base/message.h"
#include "base/shape.h"
#include "ir/variable_state.h"
#include "ops/layout.h"

namespace demitasse::runtime {
namespace {

std::string text_of_mesh(const ir::Mesh& mesh) {
  return concat("shape ", mesh.extents, " over the devices ", mesh.devices);
}

/// The one mesh that all layouts of a function must share.
struct MeshSearch {
  void note(const ir::Mesh& mesh) {
    if (found && !found->matches(mesh)) {
      fail("program", "its weights and layouts must lie on one mesh, but one has ",
           text_of_mesh(*found), ", and another ", text_of_mesh(mesh));
    }
    if (!found || found->batch_axis == ir::kUndivided) found = mesh;
  }

  void note(const ir::Graph& graph) {
    for (const ir::Node& node : graph.nodes()) {
      if (node.is(ops::kLayOut)) note(ops::layout_in(node.attributes).mesh);
      for (const ir::Graph* region : node.regions()) note(*region);
    }
  }

  std::vector<Axes> axes_of(const std::vector<Variable>& variables, size_t preceding) {
    std::vector<Axes> axes(preceding);
    for (const Variable& variable : variables) {
      const std::optional<ir::Layout>& layout = ir::VariableState::of(variable).layout;
      if (layout) note(layout->mesh);
      axes.push_back(layout ? layout->axes : Axes());
    }
    return axes;
  }

  std::optional<ir::Mesh> found;
};

}  // namespace

pjrt::Signature device_signature(const TracedFunction& traced, int devices,
                                 Parallelism parallelism) {
  pjrt::Signature signature;
  const std::vector<int> overwritten = traced.overwritten_parameters();
  for (size_t i = 0; i < overwritten.size(); ++i) {
    if (overwritten[i] >= 0)
      signature.states.push_back({traced.result_count() + i, static_cast<size_t>(overwritten[i])});
  }
  MeshSearch search;
  signature.parameters = search.axes_of(traced.read, traced.argument_count());
  signature.outputs = search.axes_of(traced.written, traced.result_count());
  signature.divides_variables = std::ranges::any_of(signature.parameters, pjrt::is_divided);
  search.note(traced.graph);
  const bool shares_batch = parallelism == Parallelism::kData;
  ir::Mesh& mesh = signature.mesh;
  if (search.found) {
    mesh = *search.found;
  } else if (shares_batch && devices > 1) {
    mesh = {{devices}, all_axes(devices), 0};
  }
  if (!shares_batch || mesh.batch_axis == ir::kUndivided) return signature;
  signature.divides_batch = mesh.extents[mesh.batch_axis] > 1;
  const std::vector<bool> in_batch = traced.batch_parameters();
  for (size_t i = 0; i < in_batch.size(); ++i) {
    if (!in_batch[i]) continue;
    Axes& axes = signature.parameters[i];
    axes.assign(traced.graph.type(traced.graph.parameters[i]).shape.size(), ir::kUndivided);
    axes[0] = mesh.batch_axis;
  }
  return signature;
}

}  // namespace demitasse::runtime

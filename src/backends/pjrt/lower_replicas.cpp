// Running a region once on each device, on that device's entry of the stacked operands.
#include <utility>

#include "backends/pjrt/lowering.h"
#include "ops/regions.h"

namespace demitasse::pjrt {
namespace {

/// The layout of a tensor whose first axis runs over the devices, or of one that they share.
Axes make_replica_axes(const TensorType& type, bool is_stacked) {
  Axes axes(type.shape.size(), ir::kUndivided);
  if (is_stacked) axes[0] = 0;
  return axes;
}

/// From each replica's status, that of the first one whose check failed.
Tensors select_first_failure(const Tensors& statuses) {
  const Tensor first = argmax(cast(not_equal(statuses[0], 0), DType::kInt32), 0);
  const Tensor is_first = equal(iota(statuses[0].shape(), 0, first.dtype()), first);
  return {cast(sum(where(is_first, statuses[0], 0), Axes{0}), DType::kInt32),
          cast(sum(where(expand_dims(is_first, {1}), statuses[1], 0), Axes{0}), DType::kInt32)};
}

const LoweringRule kMapReplicasRule("map_replicas", [](Lowering& b, const Site& site) {
  const ir::Graph& body = *site.attributes.region("body");
  const int64_t replica_count = site.operands[0].shape()[0];
  if (b.mesh().extents != Shape{replica_count}) {
    return b.compute(site, site.operands, [&](const Tensors& operands) {
      return site.node.op->decompose(operands, site.attributes);
    });
  }
  Values operands = site.operands;
  ir::Types results = site.results;
  for (const Value& part : b.status) {
    operands.push_back(part);
    results.push_back(part.type);
    results.back().shape.insert(results.back().shape.begin(), replica_count);
  }
  std::vector<Axes> operand_axes, result_axes;
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    const bool is_stacked = i < site.attributes.integer("stacked_count");
    operand_axes.push_back(make_replica_axes(operands[i].type, is_stacked));
  }
  for (const TensorType& type : results) result_axes.push_back(make_replica_axes(type, true));
  const auto lower_body = [&](const Values& shards) {
    Values arguments;
    for (size_t i = 0; i < body.parameters.size(); ++i)
      arguments.push_back(b.reshape(shards[i], body.type(body.parameters[i]).shape));
    b.status = ops::items_between(shards, arguments.size(), shards.size());
    b.is_on_one_device = true;
    Values outputs = b.lower_graph(body, arguments);
    b.is_on_one_device = false;
    ops::append(outputs, b.status);
    for (Value& output : outputs) {
      Shape shape = output.shape();
      shape.insert(shape.begin(), 1);
      output = b.reshape(output, shape);
    }
    return outputs;
  };
  const Values values = b.on_each_device(operands, operand_axes, results, result_axes, lower_body);
  if (!b.status.empty()) {
    b.status = b.compute(site, ops::items_between(values, site.results.size(), values.size()),
                         select_first_failure);
  }
  return ops::items_between(values, 0, site.results.size());
});

}  // namespace
}  // namespace demitasse::pjrt

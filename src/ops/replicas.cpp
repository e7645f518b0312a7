#include "ops/replicas.h"

#include <atomic>

#include "ops/regions.h"

namespace demitasse::ops {
namespace {

std::function<Tensor(const Tensor&)> eager_all_reduce;

Types infer_all_reduce(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const DType dtype = operands[0].dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64 && dtype != DType::kInt64) {
    fail<TypeError>(op.name, "expected float32, float64 or int64, got ", operands[0]);
  }
  return {operands[0]};
}

Tensors all_reduce_gradient(const Backward& backward) {
  return {all_reduce(backward.cotangent(), backward.inputs[1])};
}

Tensors decompose_all_reduce(const Tensors& operands, const Attributes& attributes) {
  if (attributes.has("serial")) fail("all_reduce", "it is outside the program of a replica");
  return {operands[1]};
}

Types infer_map_replicas(const Op& /*op*/, const Types& operands, const Attributes& attributes) {
  Types results = output_types(attributes.region("body"));
  for (TensorType& type : results) type.shape.insert(type.shape.begin(), operands[0].shape[0]);
  return results;
}

Tensors unroll_replicas(const Tensors& operands, const Attributes& attributes) {
  const ir::Graph& body = *attributes.region("body");
  std::vector<Tensors> outputs(body.outputs.size());
  for (int64_t replica = 0; replica < operands[0].shape()[0]; ++replica) {
    Tensors arguments = operands;
    for (int64_t i = 0; i < attributes.integer("stacked_count"); ++i) {
      arguments[i] = reshape(slice_axis(operands[i], 0, {replica, replica + 1}),
                             body.type(body.parameters[i]).shape);
    }
    const Tensors results = ir::replay(body, arguments);
    for (size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i]);
  }
  Tensors stacked;
  for (const Tensors& parts : outputs) stacked.push_back(stack(parts, 0));
  return stacked;
}

}  // namespace

const Op kAllReduce("all_reduce", OpKind::kOther, infer_all_reduce, all_reduce_gradient,
                    {.decompose = decompose_all_reduce});
const Op kMapReplicas("map_replicas", OpKind::kStructural, infer_map_replicas, ir::no_gradient,
                      {.decompose = unroll_replicas});

Tensor all_reduce(const Tensor& x, const Tensor& replica_id) {
  static std::atomic<int64_t> last_serial = 0;
  if (is_tracing()) return ir::apply(kAllReduce, {x, replica_id}, {{"serial", ++last_serial}});
  if (!eager_all_reduce) fail("all_reduce", "no callback is set for eager execution");
  const Tensor total = [&] {
    const EagerScope unrecorded;
    return eager_all_reduce(x);
  }();
  return ir::apply(kAllReduce, {x, total});
}

void set_eager_all_reduce(std::function<Tensor(const Tensor&)> callback) {
  eager_all_reduce = std::move(callback);
}

}  // namespace demitasse::ops

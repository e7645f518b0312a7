#include "autodiff/widening.h"

#include "demitasse/ops.h"
#include "ops/primitives.h"

namespace demitasse::autodiff {
namespace {

ir::Region widened_region(const ir::Graph& region) {
  ir::Types parameters = region.types(region.parameters);
  for (TensorType& type : parameters) type.dtype = without_float16(type.dtype);
  const auto apply = [&](const ir::Node& node, const Tensors& operands) -> Tensors {
    if (node.is(ops::kBitcast)) {
      const DType stored = region.type(node.operands[0]).dtype;
      return {bitcast(cast(operands[0], stored), node.attributes.dtype())};
    }
    return ir::apply_multiple(*node.op, without_float16(operands),
                              without_float16(node.attributes));
  };
  const auto body = [&](const Tensors& arguments) {
    return without_float16(ir::replay(region, arguments, apply));
  };
  return std::make_shared<const ir::Graph>(ir::graph_of(body, parameters));
}

}  // namespace

DType without_float16(DType dtype) { return dtype == DType::kFloat16 ? DType::kFloat32 : dtype; }

Tensor without_float16(const Tensor& x) {
  return x.defined() && x.dtype() == DType::kFloat16 ? cast(x, DType::kFloat32) : x;
}

Tensors without_float16(Tensors tensors) {
  for (Tensor& x : tensors) x = without_float16(x);
  return tensors;
}

ir::Attributes without_float16(const ir::Attributes& attributes) {
  ir::Attributes result = attributes;
  for (const auto& [name, value] : attributes.entries()) {
    if (const auto* dtype = std::get_if<DType>(&value)) {
      result = result.with(name, without_float16(*dtype));
    } else if (const auto* region = std::get_if<ir::Region>(&value)) {
      result = result.with(name, widened_region(**region));
    }
  }
  return result;
}

}  // namespace demitasse::autodiff

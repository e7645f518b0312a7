#include "ir/op.h"

#include <unordered_map>

#include "base/shape.h"
#include "ir/trace.h"

namespace demitasse::ir {
namespace {

std::vector<const Op*>& mutable_table() {
  static std::vector<const Op*> table;
  return table;
}

std::unordered_map<std::string_view, const Op*>& by_name() {
  static std::unordered_map<std::string_view, const Op*> index;
  return index;
}

}  // namespace

Tensors no_gradient(const Backward& /*backward*/) { return {}; }

Op::Op(std::string_view name, OpKind kind, ShapeRule infer, GradientRule gradient,
       const Traits& traits)
    : Traits(traits), name(name), kind(kind), infer(infer), gradient(gradient) {
  mutable_table().push_back(this);
  by_name()[name] = this;
}

const std::vector<const Op*>& op_table() { return mutable_table(); }

const Op* find_op(std::string_view name) {
  const auto found = by_name().find(name);
  return found == by_name().end() ? nullptr : found->second;
}

Tensors apply_multiple(const Op& op, const Tensors& operands, const Attributes& attributes) {
  const Types types = op.infer(op, types_of(operands), attributes);
  for (const TensorType& type : types) check_shape(op.name, type.shape);
  if (Trace* trace = Trace::current()) return trace->apply(op, operands, attributes, types);
  return evaluate(op, operands, attributes, types);
}

Tensor apply(const Op& op, const Tensors& operands, const Attributes& attributes) {
  return std::move(apply_multiple(op, operands, attributes).front());
}

}  // namespace demitasse::ir

#include "ops/halt.h"

#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_halt(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  if (operands[0] != TensorType{DType::kBool, {}}) {
    fail<TypeError>(op.name, "the condition must be a bool scalar, not a ", operands[0]);
  }
  return operands;
}

}  // namespace

const Op kHaltIf("halt_if", OpKind::kOther, infer_halt, ir::no_gradient, {.may_fail = true});

Tensor halt_if(const Tensor& condition) { return ir::apply(kHaltIf, {condition}); }

}  // namespace demitasse::ops

// The two halves of a sum over all processes. Only the pass that partitions a batch applies them.
#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_sum(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const DType dtype = operands[1].dtype;
  if (operands[0] != TensorType{DType::kInt32, {}} || kernel_type(dtype) != dtype ||
      dtype == DType::kUInt64) {
    fail<TypeError>(op.name, "it is not defined for ", operands[0], " and ", operands[1]);
  }
  return operands;
}

}  // namespace

const Op kStartSum("start_sum", OpKind::kOther, infer_sum, ir::no_gradient);
const Op kFinishSum("finish_sum", OpKind::kOther, infer_sum, ir::no_gradient);

}  // namespace demitasse::ops

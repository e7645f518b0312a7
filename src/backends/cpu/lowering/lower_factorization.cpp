#include "backends/cpu/kernels/factorization.h"
#include "backends/cpu/lowering/lowering.h"
#include "ops/primitives.h"

namespace demitasse::cpu {
namespace {

void lower_factorization(Lowering& lowering, const ir::Node& node) {
  ir::Types operands, results;
  for (const ir::ValueId operand : node.operands) operands.push_back(lowering.type(operand));
  for (const ir::ValueId result : node.results) results.push_back(lowering.type(result));
  const bool lower = node.is(ops::kSolveTriangular) && node.attributes.flag("lower");
  Step step = whole_step(lowering, node);
  step.build = [=, op = node.op->name](const kernels::Target& target, Share) {
    return kernels::make_factorization(target, op, operands, results, lower);
  };
  lowering.add(std::move(step));
}

const LoweringRule kCholesky("cholesky", lower_factorization);
const LoweringRule kEig("eig", lower_factorization);
const LoweringRule kEigh("eigh", lower_factorization);
const LoweringRule kLu("lu", lower_factorization);
const LoweringRule kQr("qr", lower_factorization);
const LoweringRule kSolveTriangular("solve_triangular", lower_factorization);
const LoweringRule kSvd("svd", lower_factorization);

}  // namespace
}  // namespace demitasse::cpu

// Sums over processes. The buffer in transit stays put, because the finishing step still reads it.
#include <cstring>

#include "backends/cpu/lowering/lowering.h"
#include "base/message.h"
#include "base/shape.h"
#include "distributed/world.h"
#include "ops/primitives.h"

namespace demitasse::cpu {
namespace {

class SumHalf final : public kernels::Kernel {
 public:
  SumHalf(TensorType type, bool starts) : type_(std::move(type)), starts_(starts) {}

  void run(const kernels::Arguments& arguments) const override {
    *arguments.output<int32_t>(0) = 0;
    if (!starts_) mpi::finish_sum(arguments.inputs[1]);
    if (arguments.outputs[1] != arguments.inputs[1]) {
      std::memcpy(arguments.outputs[1], arguments.inputs[1], byte_count(type_));
    }
    if (starts_) mpi::start_sum(arguments.outputs[1], element_count(type_.shape), type_.dtype);
  }
  std::string implementation() const override { return "MPI"; }

 private:
  TensorType type_;
  bool starts_;
};

void lower_sum(Lowering& lowering, const ir::Node& node) {
  const TensorType& type = lowering.type(node.operands[1]);
  Step step = whole_step(lowering, node);
  step.name += concat(" ", type);
  step.in_place = {{1, 1}};
  step.subnormals = Subnormals::kFlushed;
  step.build = [type, starts = node.is(ops::kStartSum)](const kernels::Target&, Share) {
    return std::make_unique<SumHalf>(type, starts);
  };
  lowering.add(std::move(step));
}

const LoweringRule kStart("start_sum", lower_sum);
const LoweringRule kFinish("finish_sum", lower_sum);

}  // namespace
}  // namespace demitasse::cpu

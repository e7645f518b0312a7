#include "backends/cpu/lowering/lower_products.h"

#include <algorithm>
#include <cstring>

#include "base/message.h"

namespace demitasse::cpu {
namespace {

class ZeroKernel final : public kernels::Kernel {
 public:
  explicit ZeroKernel(size_t bytes) : bytes_(bytes) {}

  void run(const kernels::Arguments& arguments) const override {
    std::memset(arguments.output(0), 0, bytes_);
  }
  std::string implementation() const override { return "zero"; }

 private:
  size_t bytes_;
};

}  // namespace

std::string product_name(std::string_view op, const Lowering& lowering, const ir::Node& node) {
  std::string name(op);
  for (const ir::ValueId operand : node.operands) name += concat(" ", lowering.type(operand));
  return name;
}

bool lower_empty_product(Lowering& lowering, const ir::Node& node) {
  if (std::ranges::none_of(node.operands, [&](ir::ValueId operand) {
        return element_count(lowering.type(operand).shape) == 0;
      })) {
    return false;
  }
  const size_t bytes = byte_count(lowering.type(node.result()));
  lowering.add({.name = product_name("empty product", lowering, node),
                .outputs = {{lowering.result(node.result())}},
                .build = [bytes](const kernels::Target&, Share) -> kernels::KernelPointer {
                  return std::make_unique<ZeroKernel>(bytes);
                }});
  return true;
}

kernels::Weights weights_in(const Lowering& lowering, BufferId buffer) {
  return lowering.is_steady(buffer) ? kernels::Weights::kSteady : kernels::Weights::kChanging;
}

BufferId add_packing(Lowering& lowering, BufferId weights, const TensorType& type, int64_t bytes,
                     std::function<kernels::KernelPointer(const kernels::Target&)> build) {
  const BufferId packed = lowering.temporary(bytes);
  lowering.add({.name = concat("pack ", type),
                .inputs = {{weights}},
                .outputs = {{packed}},
                .build = [build = std::move(build)](const kernels::Target& target, Share) {
                  return build(target);
                }});
  return packed;
}

kernels::Window window_of(const ir::Node& node, const Shape& x, const Shape& y, const Shape& sizes,
                          const Shape& dilations) {
  kernels::Window window;
  const size_t rank = x.size() - 2;
  for (size_t axis = 0; axis < rank; ++axis) {
    window.axes[3 - rank + axis] = {.input = x[axis + 1],
                                    .output = y[axis + 1],
                                    .size = sizes[axis],
                                    .stride = node.attributes.integers("strides")[axis],
                                    .dilation = dilations[axis],
                                    .padding = node.attributes.integers("pad_low")[axis]};
  }
  return window;
}

}  // namespace demitasse::cpu

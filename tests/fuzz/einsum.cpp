// Subscripts, after a byte that gives the operands' ranks.
#include "demitasse/demitasse.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace demitasse;
  if (size == 0) return 0;
  std::vector<TensorType> types;
  for (int operand = 0; operand <= (data[0] >> 6) % 3; ++operand) {
    types.push_back({DType::kFloat32, Shape((data[0] >> (2 * operand)) & 3, operand == 2 ? 1 : 2)});
  }
  const std::string subscripts(data + 1, data + size);
  try {
    infer_types([&](const Tensors& operands) { return Tensors{einsum(subscripts, operands)}; },
                types);
  } catch (const ValueError&) {  // NOLINT(bugprone-empty-catch): a refusal is right.
  }
  return 0;
}

#include "ops/soundness.h"

#include <algorithm>

namespace demitasse::ops {

bool all_within(const Shape& values, int64_t count, int64_t least, int64_t most) {
  return std::ssize(values) == count &&
         std::ranges::all_of(values, [&](int64_t value) { return within(value, least, most); });
}

bool keeps_type(const ir::Types& operands, const ir::Attributes& attributes) {
  return compute_type(attributes.dtype()) == compute_type(operands.back().dtype);
}

bool has_axis(const ir::Types& operands, const ir::Attributes& attributes) {
  return !operands.empty() && within(attributes.integer("axis"), 0, rank_of(operands[0]) - 1);
}

bool slides(const ir::Types& operands, const ir::Attributes& attributes) {
  const int64_t axes = rank_of(operands[0]) - 2;
  bool sound = within(axes, 1, 3) && all_within(attributes.integers("strides"), axes, 1) &&
               all_within(attributes.integers("pad_low"), axes, 0) &&
               all_within(attributes.integers("pad_high"), axes, 0);
  for (const TensorType& operand : operands)
    sound = sound && all_within(operand.shape, axes + 2, 1);
  return sound &&
         (!attributes.has("shape") || all_within(attributes.integers("shape"), axes + 2, 1));
}

std::vector<Field> window_fields(std::initializer_list<Field> more) {
  std::vector<Field> fields = {
      {"strides", Field::kIntegers}, {"pad_low", Field::kIntegers}, {"pad_high", Field::kIntegers}};
  fields.insert(fields.end(), more);
  return fields;
}

const StoredForm kUnary = {1, {kTypeField}, keeps_type};
const StoredForm kBinary = {2, {kTypeField}, keeps_type};

}  // namespace demitasse::ops

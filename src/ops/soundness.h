// What the ops' stored forms share: checks of operands and attributes that come from a file.
#pragma once

#include "ir/stored_form.h"

namespace demitasse::ops {

using ir::Field;
using ir::kAxisField;
using ir::kShapeField;
using ir::kTypeField;
using ir::StoredForm;

inline int64_t rank_of(const TensorType& type) { return std::ssize(type.shape); }
inline bool within(int64_t value, int64_t least, int64_t most) {
  return least <= value && value <= most;
}
/// Whether there are `count` values, all in the range.
bool all_within(const Shape& values, int64_t count, int64_t least, int64_t most = INT32_MAX);

/// Whether "dtype" is computed as the last operand's type is.
bool keeps_type(const ir::Types& operands, const ir::Attributes& attributes);
/// Whether the first operand has "axis".
bool has_axis(const ir::Types& operands, const ir::Attributes& attributes);
/// For a convolution or a pool: whether every operand, and the result if it has a "shape", has one
/// to three spatial axes and is not empty.
bool slides(const ir::Types& operands, const ir::Attributes& attributes);
/// The fields that `slides` checks, and then `more`.
std::vector<Field> window_fields(std::initializer_list<Field> more);

// Elementwise ops that keep their operands' type.
extern const StoredForm kUnary;
extern const StoredForm kBinary;

}  // namespace demitasse::ops

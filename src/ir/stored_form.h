// How an op is written in an exported model. A form is a part of the format: it may gain a flag,
// and never changes otherwise.
#pragma once

#include "ir/op.h"

namespace demitasse::ir {

struct Field {
  /// A flag is written only if it is set.
  enum Kind : uint8_t { kFlag, kInteger, kIntegers, kType, kText, kRegion };

  std::string_view name;
  Kind kind;
};

struct StoredForm {
  static constexpr int kAnyCount = -1;

  int operands;
  std::vector<Field> fields;
  /// Whether what the op's shape rule and kernels take for granted holds. Null if that is nothing.
  bool (*is_sound)(const Types& operands, const Attributes& attributes) = nullptr;
};

inline constexpr Field kTypeField = {"dtype", Field::kType};
inline constexpr Field kShapeField = {"shape", Field::kIntegers};
inline constexpr Field kAxisField = {"axis", Field::kInteger};

}  // namespace demitasse::ir

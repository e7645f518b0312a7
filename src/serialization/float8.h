// The 8-bit floats of safetensors files. The engine has no such type, so they are widened.
#pragma once

#include "demitasse/tensor.h"
#include "platform/buffer.h"

namespace demitasse::serialization {

struct Float8 {
  /// Which codes are not finite numbers.
  enum class Specials : uint8_t { kAsInIeee, kAllOnesIsNan, kNegativeZeroIsNan };

  /// Null if safetensors has no float8 of that name.
  static const Float8* named(std::string_view name);

  float value_of(uint8_t code) const;
  /// As bfloat16, which holds each value exactly.
  Tensor widened(const Buffer& codes, const Shape& shape) const;

  std::string_view name;
  int exponent_bits;
  int fraction_bits;
  int bias;
  Specials specials;
};

}  // namespace demitasse::serialization

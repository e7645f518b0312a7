#include "serialization/float8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/shape.h"
#include "ir/tensor_state.h"

namespace demitasse::serialization {

const Float8* Float8::named(std::string_view name) {
  static constexpr std::array<Float8, 5> kAll = {{
      {"F8_E4M3", 4, 3, 7, Specials::kAllOnesIsNan},
      {"F8_E5M2", 5, 2, 15, Specials::kAsInIeee},
      {"F8_E4M3FNUZ", 4, 3, 8, Specials::kNegativeZeroIsNan},
      {"F8_E5M2FNUZ", 5, 2, 16, Specials::kNegativeZeroIsNan},
      {"F8_E8M0", 8, 0, 127, Specials::kAllOnesIsNan},
  }};
  const auto* found = std::ranges::find(kAll, name, &Float8::name);
  return found != kAll.end() ? found : nullptr;
}

float Float8::value_of(uint8_t code) const {
  const int all_ones = (1 << (exponent_bits + fraction_bits)) - 1, magnitude = code & all_ones;
  const int exponent = magnitude >> fraction_bits, fraction = code & ((1 << fraction_bits) - 1);
  const float sign = code == magnitude ? 1 : -1;
  if (specials == Specials::kAsInIeee && exponent == all_ones >> fraction_bits)
    return fraction == 0 ? sign * INFINITY : NAN;
  if (specials == Specials::kNegativeZeroIsNan ? code == 0x80 : magnitude == all_ones) return NAN;
  const bool is_subnormal = exponent == 0 && fraction_bits > 0;
  return std::copysign(
      std::ldexp(static_cast<float>(fraction + (is_subnormal ? 0 : 1 << fraction_bits)),
                 (is_subnormal ? 1 : exponent) - bias - fraction_bits),
      sign);
}

Tensor Float8::widened(const Buffer& codes, const Shape& shape) const {
  std::array<uint16_t, 256> table = {};
  for (size_t code = 0; code < table.size(); ++code)
    table[code] = std::bit_cast<uint32_t>(value_of(code)) >> 16;
  const TensorType type = {DType::kBFloat16, shape};
  auto wide = std::make_shared<Buffer>(byte_count(type));
  const std::byte* from = codes.data();
  std::byte* to = wide->data();
  for (int64_t i = 0, count = element_count(shape); i < count; ++i)
    std::memcpy(to + 2 * i, &table[std::to_integer<size_t>(from[i])], 2);
  return ir::tensor_over(type, std::move(wide));
}

}  // namespace demitasse::serialization

// C++ types for single elements, and conversions between them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "demitasse/dtype.h"

namespace demitasse {

struct BFloat16 {
  uint16_t bits;

  static BFloat16 from(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    if (std::isnan(value)) return {static_cast<uint16_t>((wide >> 16) | 0x40)};
    return {static_cast<uint16_t>((wide + 0x7fff + ((wide >> 16) & 1)) >> 16)};
  }

  float widen() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  static Float16 from(float value) {
    const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
    const float magnitude = std::fabs(value);
    const auto wide = std::bit_cast<uint32_t>(magnitude);
    uint32_t narrow = 0;
    if (std::isnan(value)) {
      narrow = 0x7e00;
    } else if (magnitude >= 65520.0F) {
      narrow = 0x7c00;
    } else if (magnitude < 0x1p-14F) {
      // Beside 0.5 a float's last place is 2^-24, so the addition rounds to a subnormal.
      narrow = std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    } else {
      narrow = (wide - (112U << 23) + 0xfff + ((wide >> 13) & 1)) >> 13;
    }
    return {static_cast<uint16_t>(sign | narrow)};
  }

  float widen() const {
    const uint32_t rest = bits & 0x7fffU;
    float magnitude = std::bit_cast<float>((rest << 13) + (112U << 23));
    if (rest >= 0x7c00) magnitude = std::bit_cast<float>((rest << 13) | 0x7f800000U);
    if (rest < 0x400) magnitude = static_cast<float>(rest) * 0x1p-24F;
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }
};

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The C++ twin of `compute_type`.
template <typename T>
using ComputeType = std::conditional_t<kIsHalf<T>, float, T>;

/// What `cast` does to one element. A float becomes an integer by truncation, saturating at the
/// ends of the range, with NaN as zero. Integers wrap.
template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(value.widen());
  } else if constexpr (kIsHalf<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `visitor(T{})` with the C++ type of `dtype`.
template <typename Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visitor(bool{});
    case DType::kInt8: return visitor(int8_t{});
    case DType::kInt16: return visitor(int16_t{});
    case DType::kInt32: return visitor(int32_t{});
    case DType::kInt64: return visitor(int64_t{});
    case DType::kUInt8: return visitor(uint8_t{});
    case DType::kUInt16: return visitor(uint16_t{});
    case DType::kUInt32: return visitor(uint32_t{});
    case DType::kUInt64: return visitor(uint64_t{});
    case DType::kFloat16: return visitor(Float16{});
    case DType::kBFloat16: return visitor(BFloat16{});
    case DType::kFloat32: return visitor(float{});
    default: return visitor(double{});
  }
  // clang-format on
}

/// One element of an array of `dtype`, converted. Too slow for an inner loop.
template <typename To>
To read_element(const void* data, DType dtype, int64_t index) {
  return visit_dtype(
      dtype, [&]<typename T>(T) { return convert<To>(static_cast<const T*>(data)[index]); });
}

template <typename From>
void write_element(void* data, DType dtype, int64_t index, From value) {
  visit_dtype(dtype, [&]<typename T>(T) { static_cast<T*>(data)[index] = convert<T>(value); });
}

}  // namespace demitasse

// Element types and how they promote.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace demitasse {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

/// NumPy's name for the type, such as "bfloat16".
std::string_view name_of(DType dtype);
/// The inverse of `name_of`. Throws TypeError for any other name.
DType dtype_named(std::string_view name);

size_t size_of(DType dtype);
bool is_float(DType dtype);
/// True for signed and unsigned integers, but not for bool.
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);

/// The type that both widen to on JAX's lattice: float16 with bfloat16 gives float32.
DType promote(DType a, DType b);
/// The type that arithmetic runs in: float32 for the 16-bit floats, else the type itself.
DType compute_type(DType dtype);

}  // namespace demitasse

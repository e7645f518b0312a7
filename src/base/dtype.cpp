#include "demitasse/dtype.h"

#include <array>

#include "base/message.h"

namespace demitasse {
namespace {

struct Description {
  std::string_view name;
  size_t size;
};

constexpr std::array<Description, 13> kDescriptions = {{{"bool", 1},
                                                        {"int8", 1},
                                                        {"int16", 2},
                                                        {"int32", 4},
                                                        {"int64", 8},
                                                        {"uint8", 1},
                                                        {"uint16", 2},
                                                        {"uint32", 4},
                                                        {"uint64", 8},
                                                        {"float16", 2},
                                                        {"bfloat16", 2},
                                                        {"float32", 4},
                                                        {"float64", 8}}};

DType promote_mixed_signs(DType signed_type, DType unsigned_type) {
  if (size_of(signed_type) > size_of(unsigned_type)) return signed_type;
  switch (unsigned_type) {
    case DType::kUInt8:
      return DType::kInt16;
    case DType::kUInt16:
      return DType::kInt32;
    case DType::kUInt32:
      return DType::kInt64;
    default:
      return DType::kFloat64;
  }
}

}  // namespace

std::string_view name_of(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].name; }

DType dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    if (kDescriptions[i].name == name) return static_cast<DType>(i);
  }
  throw TypeError(concat("Demitasse has no element type '", name, "'."));
}

size_t size_of(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].size; }
bool is_float(DType dtype) { return dtype >= DType::kFloat16; }
bool is_integer(DType dtype) { return dtype != DType::kBool && !is_float(dtype); }
bool is_unsigned(DType dtype) { return dtype >= DType::kUInt8 && dtype <= DType::kUInt64; }

DType promote(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (is_float(a) && size_of(a) == size_of(b)) return DType::kFloat32;
  if (is_unsigned(a) == is_unsigned(b)) return size_of(a) > size_of(b) ? a : b;
  return is_unsigned(a) ? promote_mixed_signs(b, a) : promote_mixed_signs(a, b);
}

DType compute_type(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16 ? DType::kFloat32 : dtype;
}

}  // namespace demitasse

// Building error messages.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <type_traits>

#include "demitasse/error.h"
#include "demitasse/tensor.h"

namespace demitasse {

std::string text_of(double value);
/// "[2,3]"
std::string text_of(const Shape& shape);
inline std::string text_of(const TensorType& type) { return to_string(type); }
inline std::string_view text_of(DType dtype) { return name_of(dtype); }
inline std::string_view text_of(std::string_view text) { return text; }
template <typename Integer>
  requires std::is_integral_v<Integer>
std::string text_of(Integer value) {
  return std::to_string(value);
}

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (text.append(text_of(parts)), ...);
  return text;
}

/// What `text_for` gives for each item, parted by commas.
template <typename Items, typename Text = std::identity>
std::string comma_list(const Items& items, Text text_for = {}) {
  std::string text;
  for (const auto& item : items) text += concat(text.empty() ? "" : ", ", text_for(item));
  return text;
}

/// The innermost `LayerScope` on this thread, or an empty string.
std::string& current_layer();

/// "conv in layer 'stem'", or just "conv" outside any layer.
std::string op_in_layer(std::string_view op, std::string_view layer);

/// Throws "<op> in layer '<current layer>': <parts>."
template <typename Exception = ValueError, typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, const Parts&... parts) {
  throw Exception(concat(op_in_layer(op, current_layer()), ": ", parts..., "."));
}

}  // namespace demitasse

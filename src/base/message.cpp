#include "base/message.h"

#include <array>
#include <cstdio>
#include <utility>

#include "demitasse/transforms.h"

namespace demitasse {

std::string text_of(double value) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.9g", value);
  return text.data();
}

std::string text_of(const Shape& shape) {
  std::string text = "[";
  for (size_t i = 0; i < shape.size(); ++i) text += concat(i ? "," : "", shape[i]);
  return text + "]";
}

std::string to_string(const TensorType& type) { return concat(type.dtype, type.shape); }

std::string& current_layer() {
  thread_local std::string layer;
  return layer;
}

std::string op_in_layer(std::string_view op, std::string_view layer) {
  return layer.empty() ? std::string(op) : concat(op, " in layer '", layer, "'");
}

LayerScope::LayerScope(std::string name)
    : outer_(std::exchange(current_layer(), std::move(name))) {}

LayerScope::~LayerScope() { current_layer() = std::move(outer_); }

}  // namespace demitasse

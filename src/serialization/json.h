// JSON, for the headers of files. nlohmann/json parses it. The value type is separate because
// objects must keep their order, and nlohmann::ordered_json inserts in linear time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace demitasse::serialization {

/// Each accessor throws ValueError if the value is of another kind.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;
  using Value = std::variant<std::nullptr_t, bool, int64_t, double, std::string, Array, Object>;

  static constexpr size_t kMaxDepth = 64;
  static constexpr int64_t kMaxValueCount = 8'000'000;

  // NOLINTBEGIN(google-explicit-constructor)
  Json();
  Json(int64_t number);
  Json(double number);
  Json(std::string text);
  Json(Array items);
  Json(Object members);
  // NOLINTEND(google-explicit-constructor)

  /// Throws ValueError for bad syntax, a repeated key, or more than the limits above.
  static Json parse(std::string_view text);
  /// Throws ValueError for text that is not UTF-8, or a number that is not finite.
  std::string dump() const;

  bool is_null() const { return std::holds_alternative<std::nullptr_t>(value_); }
  bool is_object() const { return std::holds_alternative<Object>(value_); }
  bool is_array() const { return std::holds_alternative<Array>(value_); }
  int64_t integer() const;
  double real() const;
  const std::string& text() const;
  const Array& items() const;
  const Object& members() const;
  /// Null if the object has no such member.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;

 private:
  class Builder;
  explicit Json(bool truth);
  template <typename Kind>
  const Kind& as(const char* kind) const;
  void write(std::string& out) const;

  Value value_;
};

}  // namespace demitasse::serialization

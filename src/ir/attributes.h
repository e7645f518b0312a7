// The compile-time arguments of an op.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "demitasse/tensor.h"

namespace demitasse::ir {

class Graph;
/// A nested graph, such as a branch of `cond`.
using Region = std::shared_ptr<const Graph>;

/// A flag is an integer.
using Attribute = std::variant<int64_t, double, DType, Shape, std::string, Region>;

class Attributes {
 public:
  /// Names are string literals.
  using Entry = std::pair<std::string_view, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  // Out of line, because every op builder would otherwise compile its own copy.
  Attributes(const Attributes& other);
  Attributes(Attributes&& other) noexcept;
  Attributes& operator=(const Attributes& other);
  Attributes& operator=(Attributes&& other) noexcept;
  ~Attributes();

  bool has(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  /// False if there is no such attribute.
  bool flag(std::string_view name) const;
  double real(std::string_view name) const;
  DType dtype(std::string_view name = "dtype") const;
  const Shape& integers(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Region& region(std::string_view name) const;

  /// A copy with one attribute added or replaced.
  Attributes with(std::string_view name, Attribute value) const;

  const std::vector<Entry>& entries() const { return entries_; }
  /// Appends bytes that are the same for equal attributes, and only for them.
  void append_key(std::string& key) const;

 private:
  const Attribute& find(std::string_view name) const;

  std::vector<Entry> entries_;
};

/// Appends the bytes of a number or pointer to a hash key.
template <typename Plain>
void append_key(std::string& key, Plain value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(Plain));
}
void append_key(std::string& key, const Shape& shape);

}  // namespace demitasse::ir

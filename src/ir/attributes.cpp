#include "ir/attributes.h"

#include <algorithm>

#include "base/message.h"

namespace demitasse::ir {

Attributes::Attributes() = default;
Attributes::Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}
Attributes::Attributes(const Attributes& other) = default;
Attributes::Attributes(Attributes&& other) noexcept = default;
Attributes& Attributes::operator=(const Attributes& other) = default;
Attributes& Attributes::operator=(Attributes&& other) noexcept = default;
Attributes::~Attributes() = default;

const Attribute& Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return entry.second;
  }
  throw Error(concat("an op lacks its attribute '", name, "'."));
}

bool Attributes::has(std::string_view name) const {
  return std::ranges::find(entries_, name, &Entry::first) != entries_.end();
}

int64_t Attributes::integer(std::string_view name) const { return std::get<int64_t>(find(name)); }

bool Attributes::flag(std::string_view name) const {
  return std::ranges::count(entries_, name, &Entry::first) > 0 && integer(name) != 0;
}

double Attributes::real(std::string_view name) const { return std::get<double>(find(name)); }
DType Attributes::dtype(std::string_view name) const { return std::get<DType>(find(name)); }

const Shape& Attributes::integers(std::string_view name) const {
  return std::get<Shape>(find(name));
}

const std::string& Attributes::text(std::string_view name) const {
  return std::get<std::string>(find(name));
}

const Region& Attributes::region(std::string_view name) const {
  return std::get<Region>(find(name));
}

Attributes Attributes::with(std::string_view name, Attribute value) const {
  Attributes result = *this;
  for (Entry& entry : result.entries_) {
    if (entry.first == name) {
      entry.second = std::move(value);
      return result;
    }
  }
  result.entries_.emplace_back(name, std::move(value));
  return result;
}

void Attributes::append_key(std::string& key) const {
  for (const auto& [name, value] : entries_) {
    key.append(name).push_back(static_cast<char>(value.index()));
    std::visit(
        [&]<typename T>(const T& held) {
          if constexpr (std::is_same_v<T, std::string>) {
            ir::append_key(key, held.size());
            key.append(held);
          } else if constexpr (std::is_same_v<T, Region>) {
            ir::append_key(key, reinterpret_cast<uintptr_t>(held.get()));
          } else {
            ir::append_key(key, held);
          }
        },
        value);
  }
}

void append_key(std::string& key, const Shape& shape) {
  append_key(key, shape.size());
  for (const int64_t extent : shape) append_key(key, extent);
}

}  // namespace demitasse::ir

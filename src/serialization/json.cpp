#include "serialization/json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/message.h"

namespace demitasse::serialization {
namespace {

void write_text(std::string& out, const std::string& text) {
  try {
    out += nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    throw ValueError("a string is not UTF-8");
  }
}

}  // namespace

/// Enforces the format's limits while parsing, so that an oversized input is rejected early.
class Json::Builder final : public nlohmann::json::json_sax_t {
 public:
  Json result;

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(Json(value)); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return std::in_range<int64_t>(value) ? add(static_cast<int64_t>(value))
                                         : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { std::unreachable(); }

  bool start_array(size_t /*size*/) override { return add(Array()); }
  bool end_array() override {
    open_containers_.pop_back();
    return true;
  }

  bool start_object(size_t /*size*/) override { return add(Object()); }
  bool key(std::string& name) override {
    std::get<Object>(open_containers_.back()->value_).emplace_back(std::move(name), Json());
    return true;
  }
  bool end_object() override {
    auto keys = open_containers_.back()->members() | std::views::keys |
                std::ranges::to<std::vector<std::string_view>>();
    std::ranges::sort(keys);
    if (const auto duplicate = std::ranges::adjacent_find(keys); duplicate != keys.end()) {
      reject(concat("the key '", duplicate->substr(0, 100), "' is repeated"));
    }
    return end_array();
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    // The library's message quotes the input, which need not be UTF-8.
    reject(concat("there is a syntax error at byte ", position));
  }

  [[noreturn]] static void reject(std::string_view reason) {
    throw ValueError(concat("its JSON is invalid: ", reason));
  }

 private:
  bool add(Json value) {
    if (open_containers_.size() >= kMaxDepth) {
      reject(concat("it is nested more than ", kMaxDepth, " deep"));
    }
    if (++value_count_ > kMaxValueCount) {
      reject(concat("it has more than ", kMaxValueCount, " values"));
    }
    Json& added = get_next_slot() = std::move(value);
    if (added.is_array() || added.is_object()) open_containers_.push_back(&added);
    return true;
  }

  Json& get_next_slot() {
    if (open_containers_.empty()) return result;
    Value& parent = open_containers_.back()->value_;
    if (auto* items = std::get_if<Array>(&parent)) return items->emplace_back();
    return std::get<Object>(parent).back().second;
  }

  std::vector<Json*> open_containers_;
  int64_t value_count_ = 0;
};

Json::Json() = default;
Json::Json(bool truth) : value_(truth) {}
Json::Json(int64_t number) : value_(number) {}
Json::Json(double number) : value_(number) {}
Json::Json(std::string text) : value_(std::move(text)) {}
Json::Json(Array items) : value_(std::move(items)) {}
Json::Json(Object members) : value_(std::move(members)) {}

Json Json::parse(std::string_view text) {
  // The library would take a NUL byte as the end of the input.
  if (text.contains('\0')) Builder::reject("it contains a NUL byte");
  Builder builder;
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder.result);
}

std::string Json::dump() const {
  std::string out;
  write(out);
  return out;
}

void Json::write(std::string& out) const {
  if (const auto* items = std::get_if<Array>(&value_)) {
    out += '[';
    for (const Json& item : *items) item.write(out += &item == items->data() ? "" : ",");
    out += ']';
  } else if (const auto* members = std::get_if<Object>(&value_)) {
    out += '{';
    for (const auto& member : *members) {
      write_text(out += &member == members->data() ? "" : ",", member.first);
      member.second.write(out += ':');
    }
    out += '}';
  } else if (const auto* text = std::get_if<std::string>(&value_)) {
    write_text(out, *text);
  } else if (const auto* whole = std::get_if<int64_t>(&value_)) {
    out += std::to_string(*whole);
  } else if (const auto* real = std::get_if<double>(&value_)) {
    if (!std::isfinite(*real)) throw ValueError(concat("JSON cannot hold ", *real));
    std::array<char, 32> digits{};
    out.append(digits.data(),
               std::to_chars(digits.data(), digits.data() + digits.size(), *real).ptr);
  } else if (const auto* truth = std::get_if<bool>(&value_)) {
    out += *truth ? "true" : "false";
  } else {
    out += "null";
  }
}

template <typename Kind>
const Kind& Json::as(const char* kind) const {
  if (const Kind* held = std::get_if<Kind>(&value_)) return *held;
  throw ValueError(concat(kind, " is expected where it has ", dump().substr(0, 60)));
}

int64_t Json::integer() const { return as<int64_t>("an integer"); }
const std::string& Json::text() const { return as<std::string>("a string"); }
const Json::Array& Json::items() const { return as<Array>("a list"); }
const Json::Object& Json::members() const { return as<Object>("an object"); }

double Json::real() const {
  return std::holds_alternative<int64_t>(value_) ? static_cast<double>(integer())
                                                 : as<double>("a number");
}

const Json* Json::find(std::string_view key) const {
  for (const auto& member : members()) {
    if (member.first == key) return &member.second;
  }
  return nullptr;
}

const Json& Json::at(std::string_view key) const {
  if (const Json* found = find(key)) return *found;
  throw ValueError(concat("an object lacks its member '", key, "'"));
}

}  // namespace demitasse::serialization

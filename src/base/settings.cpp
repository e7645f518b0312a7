#include "base/settings.h"

#include <cctype>
#include <charconv>
#include <cstdlib>

#include "base/message.h"

namespace demitasse {

std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

std::optional<std::string> text_setting(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<size_t> choice_setting(const char* name,
                                     const std::vector<std::string_view>& choices) {
  const auto value = text_setting(name);
  if (!value) return std::nullopt;
  std::string listed;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (choices[i] == *value) return i;
    listed += concat(i ? ", " : "", choices[i]);
  }
  throw ValueError(concat(name, " is '", *value, "', but must be one of: ", listed, "."));
}

std::optional<int> integer_setting(const char* name, int least, int most) {
  const auto value = text_setting(name);
  if (!value) return std::nullopt;
  int number = 0;
  const char* end = value->data() + value->size();
  const auto parsed = std::from_chars(value->data(), end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end || number < least || number > most) {
    throw ValueError(concat(name, " is '", *value, "', but must be a whole number from ", least,
                            " to ", most, "."));
  }
  return number;
}

}  // namespace demitasse

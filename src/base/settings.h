// Reading DEMITASSE_* environment variables. Unset or empty gives nothing; a bad value throws.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace demitasse {

std::string lower_case(std::string text);

std::optional<std::string> text_setting(const char* name);
/// The position of the value in `choices`.
std::optional<size_t> choice_setting(const char* name,
                                     const std::vector<std::string_view>& choices);
std::optional<int> integer_setting(const char* name, int least, int most);

}  // namespace demitasse

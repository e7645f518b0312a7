#pragma once

#include <istream>

#include "demitasse/files.h"

namespace demitasse::serialization {

constexpr size_t kLargestHeader = size_t{64} << 20;
constexpr size_t kHighestRank = 32;

/// Throws an Error whose message is a clause that does not name the file.
Checkpoint read_safetensors(std::istream& stream, size_t size);
/// Throws the ValueError that names the file.
[[noreturn]] void refuse_file(const std::string& path, std::string_view reason);

}  // namespace demitasse::serialization

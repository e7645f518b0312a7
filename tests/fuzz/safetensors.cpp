// A whole file: the layout, and the JSON of its header.
#include "serialization/safetensors.h"

#include <cstdlib>
#include <sstream>

#include "demitasse/error.h"
#include "serialization/json.h"

using demitasse::serialization::Json;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(data, data + size);
  try {
    std::istringstream stream(bytes);
    demitasse::serialization::read_safetensors(stream, size);
  } catch (const demitasse::ValueError&) {  // NOLINT(bugprone-empty-catch): a refusal is right.
  }
  // The header alone too, since few changes leave its length right. What is read can be written.
  std::string written;
  try {
    written = Json::parse(std::string_view(bytes).substr(std::min<size_t>(size, 8))).dump();
  } catch (const demitasse::ValueError&) {
    return 0;
  }
  const std::string again = Json::parse(written).dump();
  if (Json::parse(again).dump() != again) std::abort();
  return 0;
}

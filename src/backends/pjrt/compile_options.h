// The one protocol buffer that PJRT needs of us.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace demitasse::pjrt {

/// Values for XLA's flags, as text.
using Flags = std::map<std::string, std::string>;

/// A serialised xla.CompileOptionsProto for one partition on each of the devices with these ids.
/// With `as_tuple`, the plugin gathers a run's arguments into one tuple.
std::string compile_options(const std::vector<int>& device_ids, const Flags& flags, bool as_tuple);

}  // namespace demitasse::pjrt

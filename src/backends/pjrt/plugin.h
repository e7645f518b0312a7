// A PJRT plugin and its client. Its implementation is the only user of the PJRT header.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "backends/pjrt/compile_options.h"
#include "backends/pjrt/hardware.h"
#include "demitasse/runtime.h"
#include "demitasse/tensor.h"

struct PJRT_Buffer;
struct PJRT_LoadedExecutable;

namespace demitasse::pjrt {

/// An array on one device.
using Array = std::shared_ptr<PJRT_Buffer>;
using Code = std::shared_ptr<PJRT_LoadedExecutable>;
using Options = std::vector<std::pair<std::string, std::variant<bool, int64_t, float>>>;

class Plugin {
 public:
  virtual ~Plugin() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const Hardware& hardware() const = 0;
  virtual Array upload(const void* data, const TensorType& type, int device) const = 0;
  virtual void download(const Array& array, const TensorType& type, void* destination) const = 0;
  virtual size_t bytes_of(const Array& array) const = 0;
  /// With several `devices`, XLA partitions the module by its shardings.
  virtual Code compile(const std::string& stablehlo, const Shape& devices,
                       size_t parameters) const = 0;
  /// What a run takes on each device, beside its arguments and outputs.
  virtual size_t working_bytes(const Code& code) const = 0;
  /// Takes and gives a list for each device, and waits for the end. The arguments that the module
  /// aliases with outputs are consumed, except for the `kept` ones.
  virtual std::vector<std::vector<Array>> run(
      const Code& code, const std::vector<std::vector<PJRT_Buffer*>>& arguments, size_t outputs,
      const std::vector<int64_t>& kept) const = 0;
};

/// It is never unloaded, because arrays may outlive any owner. Errors do not name the file.
const Plugin& load_plugin(const std::string& path, const Options& options, const Flags& flags);

/// Whether DEMITASSE_DEVICE names a plugin, and not the CPU backend.
bool plugin_is_chosen();
const Plugin& load_chosen_plugin();

}  // namespace demitasse::pjrt

// From DEMITASSE_DEVICE to a loaded plugin. Nothing is looked for unless that variable asks.
#include <charconv>

#include "backends/pjrt/plugin.h"
#include "backends/pjrt/tpu.h"
#include "base/message.h"
#include "base/settings.h"
#include "platform/libraries.h"

namespace demitasse::pjrt {
namespace {

constexpr int kMaxHostDevices = 256;

struct Choice {
  /// Where the file lies among Python's packages, or else its path.
  std::vector<std::string> installed;
  std::string path;
  Options options;
  /// The extra of our package that brings it.
  std::string extra;
};

/// XLA would take a system's CUDA first, which may be of another version than the plugin.
Flags flags_for(const std::string& plugin) {
  constexpr std::string_view kFlag = "xla_gpu_cuda_data_dir";
  constexpr std::string_view kLibrary = "/nvvm/libdevice/libdevice.10.bc";
  if (plugin.find("xla_cuda") == std::string::npos ||
      text_setting("XLA_FLAGS").value_or("").find(kFlag) != std::string::npos) {
    return {};
  }
  const char* package = plugin.find("xla_cuda12") != std::string::npos ? "cuda_nvcc" : "cu13";
  const auto library = find_installed({concat("nvidia/", package, kLibrary)});
  if (!library) return {};
  return {{std::string(kFlag), library->substr(0, library->size() - kLibrary.size())}};
}

/// cuDNN compiles its attention kernels with NVRTC, but does not look where pip puts that.
void load_nvrtc_for(const std::string& plugin) {
  if (plugin.find("xla_cuda") == std::string::npos) return;
  const auto library = find_installed({plugin.find("xla_cuda12") != std::string::npos
                                           ? "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
                                           : "nvidia/cu13/lib/libnvrtc.so.13"});
  if (library) const SharedLibrary never_closed(*library);
}

Choice choice_for(const std::string& setting) {
  constexpr std::string_view kPrefix = "pjrt:";
  const size_t start = lower_case(setting).starts_with(kPrefix) ? kPrefix.size() : 0;
  if (setting.find('/') != std::string::npos) return {.path = setting.substr(start)};
  const std::string name = lower_case(setting.substr(start));
  if (name == "cuda" || name == "gpu") {
    // Memory is taken as it is needed, so that other programs can share the GPU.
    return {
        {"jax_plugins/xla_cuda13/xla_cuda_plugin.so", "jax_plugins/xla_cuda12/xla_cuda_plugin.so"},
        {},
        {{"preallocate", false}, {"memory_fraction", 0.95F}},
        "cuda"};
  }
  if (name == "tpu") return {{"libtpu/libtpu.so"}, {}, {}, "tpu"};
  int64_t count = name == "cpu" ? 1 : 0;
  if (start > 0 && name.starts_with("cpu:")) {
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + 4, end, count).ptr != end) count = 0;
  }
  if (count < 1 || count > kMaxHostDevices) {
    throw ValueError(concat("DEMITASSE_DEVICE is '", setting,
                            "', but must be cpu, gpu, cuda, tpu, pjrt:cpu, pjrt:cpu:N with "
                            "N from 1 to ",
                            kMaxHostDevices, ", or the path of a PJRT plug-in."));
  }
  return {{"xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"}, {}, {{"cpu_device_count", count}}, "pjrt"};
}

std::string device_setting() { return text_setting("DEMITASSE_DEVICE").value_or("native"); }

}  // namespace

bool plugin_is_chosen() {
  const std::string name = lower_case(device_setting());
  return name != "native" && name != "cpu";
}

const Plugin& load_chosen_plugin() {
  const std::string setting = device_setting();
  const Choice choice = choice_for(setting);
  const std::string asked = concat("DEMITASSE_DEVICE is '", setting, "', but ");
  const std::string install = concat("pip install \"demitasse[", choice.extra, "]\"");
  const std::optional<std::string> path =
      choice.extra.empty() ? choice.path : find_installed(choice.installed);
  if (!path) {
    throw ValueError(
        concat(asked, "its plug-in, ", choice.installed[0], ", is not installed. Run: ", install));
  }
  if (choice.extra == "tpu" && !has_tpu("/sys/bus/pci/devices")) {
    throw ValueError(concat(asked,
                            "this machine has no TPU among its PCI devices. For a TPU that "
                            "is too new to be known, set it to the plug-in's path, ",
                            *path, "."));
  }
  try {
    load_nvrtc_for(*path);
    return load_plugin(*path, choice.options, flags_for(*path));
  } catch (const Error& error) {
    throw ValueError(concat(
        asked, *path, " cannot be used: ", error.what(), ". ",
        choice.extra.empty()
            ? "The extras demitasse[pjrt], [cuda] and [tpu] install plug-ins that can."
            : concat("Check that this machine has the device and its driver, and run: ", install)));
  }
}

}  // namespace demitasse::pjrt

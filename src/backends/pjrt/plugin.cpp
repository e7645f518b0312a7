#include "backends/pjrt/plugin.h"

#include "base/message.h"

#ifdef DEMITASSE_HAS_PJRT

#include <pjrt_c_api.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include "backends/pjrt/program_cache.h"
#include "base/settings.h"
#include "base/shape.h"
#include "platform/libraries.h"

namespace demitasse::pjrt {
namespace {

/// Older ones cannot be told which arguments to keep, or lack the partitioner that we use.
constexpr int kOldestMinorVersion = 70;
/// A TPU's table of arguments is small. This is the limit that JAX keeps to.
constexpr size_t kMaxTpuArguments = 2000;

/// In the order of `DType`.
constexpr std::array kBufferTypes = {
    PJRT_Buffer_Type_PRED, PJRT_Buffer_Type_S8,  PJRT_Buffer_Type_S16,  PJRT_Buffer_Type_S32,
    PJRT_Buffer_Type_S64,  PJRT_Buffer_Type_U8,  PJRT_Buffer_Type_U16,  PJRT_Buffer_Type_U32,
    PJRT_Buffer_Type_U64,  PJRT_Buffer_Type_F16, PJRT_Buffer_Type_BF16, PJRT_Buffer_Type_F32,
    PJRT_Buffer_Type_F64};

/// PJRT's structures grow at their ends, and a newer plugin may refuse a shorter one. So each is
/// followed by zeros, which leave the fields that our header lacks unset.
template <typename Fields>
struct Extended {
  explicit Extended(const Fields& given) : fields(given) { fields.struct_size = sizeof(Extended); }

  Fields fields;
  std::array<void*, 32> later{};
};

PJRT_NamedValue named_value(const Options::value_type& option) {
  PJRT_NamedValue value{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                        .name = option.first.data(),
                        .name_size = option.first.size(),
                        .value_size = 1};
  if (const auto* flag = std::get_if<bool>(&option.second)) {
    value.type = PJRT_NamedValue_kBool;
    value.bool_value = *flag;
  } else if (const auto* real = std::get_if<float>(&option.second)) {
    value.type = PJRT_NamedValue_kFloat;
    value.float_value = *real;
  } else {
    value.type = PJRT_NamedValue_kInt64;
    value.int64_value = std::get<int64_t>(option.second);
  }
  return value;
}

class LoadedPlugin final : public Plugin {
 public:
  LoadedPlugin(const PJRT_Api& api, const std::string& path, const Options& options, Flags flags)
      : api_(api), flags_(std::move(flags)) {
    call(api_.PJRT_Plugin_Initialize, {});
    std::vector<PJRT_NamedValue> values(options.size());
    std::ranges::transform(options, values.begin(), named_value);
    client_ = call(api_.PJRT_Client_Create,
                   {.create_options = values.data(), .num_options = values.size()})
                  .client;
    const auto platform = call(api_.PJRT_Client_PlatformName, {.client = client_});
    const auto listed = call(api_.PJRT_Client_AddressableDevices, {.client = client_});
    devices_.assign(listed.addressable_devices,
                    listed.addressable_devices + listed.num_addressable_devices);
    if (devices_.empty()) throw Error("it has no device");
    info_ = {{platform.platform_name, platform.platform_name_size},
             {},
             static_cast<int>(devices_.size())};
    hardware_.platform = info_.platform;
    for (PJRT_Device* device : devices_) {
      auto* description =
          call(api_.PJRT_Device_GetDescription, {.device = device}).device_description;
      ids_.push_back(call(api_.PJRT_DeviceDescription_Id, {.device_description = description}).id);
      const auto kind = call(api_.PJRT_DeviceDescription_Kind, {.device_description = description});
      info_.model.assign(kind.device_kind, kind.device_kind_size);
      if (info_.platform == "cuda") note_generation(description);
    }
    // XNNPACK's products pack an argument once for each address, so they miss a weight's updates.
    if (info_.platform == "cpu") flags_["xla_cpu_use_xnnpack"] = "False";
    // Code for a CPU may not suit another machine that shares the user's home.
    cache_.emplace(info_.platform != "cpu");
    const auto version = call(api_.PJRT_Client_PlatformVersion, {.client = client_});
    compiler_ = concat(
        path, " ", std::filesystem::file_size(path), " ",
        static_cast<int64_t>(std::filesystem::last_write_time(path).time_since_epoch().count()),
        " ", std::string_view(version.platform_version, version.platform_version_size), " ",
        info_.model, " ", text_setting("XLA_FLAGS").value_or(""), " ",
        text_setting("LIBTPU_INIT_ARGS").value_or(""), "\n");
  }

  const DeviceInfo& info() const override { return info_; }
  const Hardware& hardware() const override { return hardware_; }

  Array upload(const void* data, const TensorType& type, int device) const override {
    const auto done =
        call(api_.PJRT_Client_BufferFromHostBuffer,
             {.client = client_,
              .data = data,
              .type = kBufferTypes[static_cast<size_t>(type.dtype)],
              .dims = type.shape.data(),
              .num_dims = type.shape.size(),
              .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
              .device = devices_[device]});
    Array array = own(done.buffer);
    await(done.done_with_host_buffer);
    return array;
  }

  void download(const Array& array, const TensorType& type, void* destination) const override {
    if (byte_count(type) == 0) return;
    Axes row_major = all_axes(std::ssize(type.shape));
    std::ranges::reverse(row_major);
    PJRT_Buffer_MemoryLayout layout{.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
                                    .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
    layout.tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                    .minor_to_major = row_major.data(),
                    .minor_to_major_size = row_major.size()};
    await(call(api_.PJRT_Buffer_ToHostBuffer, {.src = array.get(),
                                               .host_layout = &layout,
                                               .dst = destination,
                                               .dst_size = byte_count(type)})
              .event);
  }

  size_t bytes_of(const Array& array) const override {
    return call(api_.PJRT_Buffer_OnDeviceSizeInBytes, {.buffer = array.get()})
        .on_device_size_in_bytes;
  }

  size_t working_bytes(const Code& code) const override {
    return call(api_.PJRT_Executable_GetCompiledMemoryStats, {.executable = unloaded(code).get()})
        .temp_size_in_bytes;
  }

  Code compile(const std::string& stablehlo, const Shape& devices,
               size_t parameters) const override {
    std::vector<int> ids(devices.size());
    std::ranges::transform(devices, ids.begin(), [&](int64_t device) { return ids_[device]; });
    const bool as_tuple = info_.platform == "tpu" && parameters > kMaxTpuArguments;
    Flags flags = flags_;
    if (choice_setting("DEMITASSE_DETERMINISTIC", {"0", "1"}) == 1) {
      flags["xla_gpu_deterministic_ops"] = "True";
    }
    const std::string options = compile_options(ids, flags, as_tuple);
    if (!cache_->is_enabled()) return compile_anew(stablehlo, options);
    const std::string key = compiler_ + options + stablehlo;
    if (const std::optional<std::string> kept = cache_->find(key)) {
      try {
        return own(call(api_.PJRT_Executable_DeserializeAndLoad,
                        {.client = client_,
                         .serialized_executable = kept->data(),
                         .serialized_executable_size = kept->size()})
                       .loaded_executable);
      } catch (const Error&) {  // NOLINT(*-empty-catch): a newer driver may refuse older code.
      }
    }
    Code code = compile_anew(stablehlo, options);
    if (const std::optional<std::string> bytes = serialized(code)) cache_->insert(key, *bytes);
    return code;
  }

  std::vector<std::vector<Array>> run(const Code& code,
                                      const std::vector<std::vector<PJRT_Buffer*>>& arguments,
                                      size_t outputs,
                                      const std::vector<int64_t>& kept) const override {
    const size_t devices = arguments.size();
    std::vector<PJRT_Buffer*> made(devices * outputs + 1);
    std::vector<PJRT_Buffer* const*> argument_lists;
    std::vector<PJRT_Buffer**> output_lists;
    for (size_t device = 0; device < devices; ++device) {
      argument_lists.push_back(arguments[device].data());
      output_lists.push_back(&made[device * outputs]);
    }
    std::vector<PJRT_Event*> events(devices);
    Extended<PJRT_ExecuteOptions> options({.non_donatable_input_indices = kept.data(),
                                           .num_non_donatable_input_indices = kept.size()});
    call(api_.PJRT_LoadedExecutable_Execute, {.executable = code.get(),
                                              .options = &options.fields,
                                              .argument_lists = argument_lists.data(),
                                              .num_devices = devices,
                                              .num_args = arguments[0].size(),
                                              .output_lists = output_lists.data(),
                                              .device_complete_events = events.data()});
    std::vector<std::vector<Array>> results(devices);
    for (size_t i = 0; i < devices * outputs; ++i) results[i / outputs].push_back(own(made[i]));
    for (PJRT_Event* event : events) await(event);
    return results;
  }

 private:
  /// The oldest among the devices, each of which gives a text such as "9.0".
  void note_generation(PJRT_DeviceDescription* description) {
    const auto listed =
        call(api_.PJRT_DeviceDescription_Attributes, {.device_description = description});
    for (const PJRT_NamedValue& value : std::span(listed.attributes, listed.num_attributes)) {
      if (std::string_view(value.name, value.name_size) != "compute_capability" ||
          value.type != PJRT_NamedValue_kString)
        continue;
      int major = 0;
      std::from_chars(value.string_value, value.string_value + value.value_size, major);
      if (hardware_.generation == 0 || major < hardware_.generation) hardware_.generation = major;
    }
  }

  Code compile_anew(const std::string& stablehlo, const std::string& options) const {
    constexpr std::string_view kFormat = "mlir";
    const Extended<PJRT_Program> program(
        {.code = const_cast<char*>(stablehlo.data()),
         .code_size = stablehlo.size(),
         .format = kFormat.data(),  // NOLINT(*-stringview-data-usage)
         .format_size = kFormat.size()});
    return own(call(api_.PJRT_Client_Compile, {.client = client_,
                                               .program = &program.fields,
                                               .compile_options = options.data(),
                                               .compile_options_size = options.size()})
                   .executable);
  }

  std::shared_ptr<PJRT_Executable> unloaded(const Code& code) const {
    return {call(api_.PJRT_LoadedExecutable_GetExecutable, {.loaded_executable = code.get()})
                .executable,
            [this](PJRT_Executable* done) {
              release(api_.PJRT_Executable_Destroy, {.executable = done});
            }};
  }

  /// A plugin need not offer this.
  std::optional<std::string> serialized(const Code& code) const {
    try {
      const auto made = call(api_.PJRT_Executable_Serialize, {.executable = unloaded(code).get()});
      std::string bytes(made.serialized_bytes, made.serialized_bytes_size);
      made.serialized_executable_deleter(made.serialized_executable);
      return bytes;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// Gives the fields as the function left them.
  template <typename Fields>
  Fields call(PJRT_Error* (*function)(Fields*), const Fields& fields) const {
    Extended<Fields> arguments(fields);
    if (PJRT_Error* error = function(&arguments.fields)) raise(error);
    return arguments.fields;
  }

  /// For deleters, which cannot throw.
  template <typename Fields>
  void release(PJRT_Error* (*function)(Fields*), const Fields& fields) const {
    Extended<Fields> arguments(fields);
    if (PJRT_Error* error = function(&arguments.fields)) discard(error);
  }

  void discard(PJRT_Error* error) const {
    Extended<PJRT_Error_Destroy_Args> arguments({.error = error});
    api_.PJRT_Error_Destroy(&arguments.fields);
  }

  [[noreturn]] void raise(PJRT_Error* error) const {
    Extended<PJRT_Error_Message_Args> message({.error = error});
    api_.PJRT_Error_Message(&message.fields);
    const std::string text(message.fields.message, message.fields.message_size);
    const PJRT_Error_Code code = call(api_.PJRT_Error_GetCode, {.error = error}).code;
    discard(error);
    if (code == PJRT_Error_Code_RESOURCE_EXHAUSTED) {
      throw MemoryError(concat("the device has too little memory: ", text));
    }
    throw Error(concat("PJRT: ", text));
  }

  void await(PJRT_Event* event) const {
    if (event == nullptr) return;
    const auto destroy = [this](PJRT_Event* done) {
      release(api_.PJRT_Event_Destroy, {.event = done});
    };
    const std::unique_ptr<PJRT_Event, decltype(destroy)> owner(event, destroy);
    call(api_.PJRT_Event_Await, {.event = event});
  }

  Array own(PJRT_Buffer* buffer) const {
    return {buffer,
            [this](PJRT_Buffer* done) { release(api_.PJRT_Buffer_Destroy, {.buffer = done}); }};
  }

  Code own(PJRT_LoadedExecutable* code) const {
    return {code, [this](PJRT_LoadedExecutable* done) {
              release(api_.PJRT_LoadedExecutable_Destroy, {.executable = done});
            }};
  }

  const PJRT_Api& api_;
  Flags flags_;
  PJRT_Client* client_ = nullptr;
  std::vector<PJRT_Device*> devices_;
  std::vector<int> ids_;
  DeviceInfo info_;
  Hardware hardware_;
  /// All that compiled code depends on, besides the program and its options.
  std::string compiler_;
  std::optional<ProgramCache> cache_;
};

}  // namespace

const Plugin& load_plugin(const std::string& path, const Options& options, const Flags& flags) {
  auto* get_api = SharedLibrary(path).find<const PJRT_Api* (*)()>("GetPjrtApi");
  const PJRT_Api* api = get_api != nullptr ? get_api() : nullptr;
  if (api == nullptr) throw Error("it is not a PJRT plug-in, as it has no GetPjrtApi");
  const PJRT_Api_Version& version = api->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinorVersion) {
    throw Error(concat("it has version ", version.major_version, ".", version.minor_version,
                       " of the PJRT API, where ", PJRT_API_MAJOR, ".", kOldestMinorVersion,
                       " or a later ", PJRT_API_MAJOR, ".x is needed"));
  }
  return *new LoadedPlugin(*api, path, options, flags);
}

}  // namespace demitasse::pjrt

#else

namespace demitasse::pjrt {

const Plugin& load_plugin(const std::string& /*path*/, const Options& /*options*/,
                          const Flags& /*flags*/) {
  throw Error("the engine was built without pjrt_c_api.h, which the package xla-cpu-pjrt holds");
}

}  // namespace demitasse::pjrt

#endif

// Compiles a StableHLO module with NVIDIA's plugin, for GPUs that need not be present.
//
//     compile PLUGIN GPU_DESCRIPTION CUDA_FOLDER DEVICES MODULE
#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <numeric>
#include <sstream>

#include "backends/pjrt/compile_options.h"

namespace {

/// As in the engine, zeros follow the fields that our header knows.
template <typename Fields>
struct Extended {
  explicit Extended(const Fields& given) : fields(given) { fields.struct_size = sizeof(Extended); }

  Fields fields;
  std::array<void*, 32> later{};
};

[[noreturn]] void stop(std::string_view message) {
  std::cerr << message << '\n';
  std::exit(1);
}

template <typename Fields>
Fields call(const PJRT_Api& api, PJRT_Error* (*function)(Fields*), const Fields& fields) {
  Extended<Fields> arguments(fields);
  PJRT_Error* error = function(&arguments.fields);
  if (error == nullptr) return arguments.fields;
  Extended<PJRT_Error_Message_Args> text({.error = error});
  api.PJRT_Error_Message(&text.fields);
  stop({text.fields.message, text.fields.message_size});
}

std::string contents(const std::string& path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) stop(path + " cannot be read");
  return text.str();
}

PJRT_NamedValue option(std::string_view name, const std::string& text) {
  return {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
          .name = name.data(),
          .name_size = name.size(),
          .type = PJRT_NamedValue_kString,
          .string_value = text.data(),
          .value_size = text.size()};
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 6) stop("compile PLUGIN GPU_DESCRIPTION CUDA_FOLDER DEVICES MODULE");
  void* library = dlopen(arguments[1], RTLD_LAZY);
  if (library == nullptr) stop(dlerror());
  const PJRT_Api& api = *reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  call(api, api.PJRT_Plugin_Initialize, {});

  const std::string gpu = contents(arguments[2]), shape = std::string("1x1x") + arguments[4];
  const std::array options = {option("target_config", gpu), option("topology", shape)};
  const auto* topology =
      call(api, api.PJRT_TopologyDescription_Create,
           {.topology_name = "", .create_options = options.data(), .num_options = options.size()})
          .topology;

  std::vector<int> ids(std::stoi(arguments[4]));
  std::iota(ids.begin(), ids.end(), 0);
  const std::string settings =
      demitasse::pjrt::compile_options(ids, {{"xla_gpu_cuda_data_dir", arguments[3]}}, false);
  std::string module = contents(arguments[5]);
  const Extended<PJRT_Program> program(
      {.code = module.data(), .code_size = module.size(), .format = "mlir", .format_size = 4});
  call(api, api.PJRT_Compile,
       {.topology = topology,
        .program = &program.fields,
        .compile_options = settings.data(),
        .compile_options_size = settings.size()});
}

#include "backends/cpu/kernels/onednn/library.h"

#include <cpuid.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cstdio>

#include "base/message.h"
#include "base/settings.h"
#include "platform/libraries.h"

namespace demitasse::kernels::onednn {
namespace {

// clang-format off
#define DEMITASSE_ONEDNN_FUNCTIONS(X) \
  X(version) X(get_effective_cpu_isa) X(engine_create) X(stream_create) X(stream_destroy) \
  X(memory_desc_create_with_strides) X(memory_desc_create_with_tag) X(memory_desc_clone) \
  X(memory_desc_get_size) X(memory_desc_destroy) X(memory_create) X(memory_destroy) \
  X(primitive_attr_create) X(primitive_attr_set_scratchpad_mode) \
  X(reorder_primitive_desc_create) X(matmul_primitive_desc_create) \
  X(convolution_forward_primitive_desc_create) X(convolution_backward_data_primitive_desc_create) \
  X(convolution_backward_weights_primitive_desc_create) X(primitive_desc_query) \
  X(primitive_desc_query_md) X(primitive_desc_destroy) X(primitive_create) X(primitive_execute) \
  X(primitive_destroy)
// clang-format on

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DEMITASSE_DECLARE(name) decltype(&dnnl_##name) name = nullptr;
  DEMITASSE_ONEDNN_FUNCTIONS(DEMITASSE_DECLARE)
#undef DEMITASSE_DECLARE
  int (*max_threads)() = nullptr;
  void (*set_max_threads)(int) = nullptr;
  dnnl_engine_t engine = nullptr;
  /// Asks for scratch memory from the caller, which makes a primitive safe to share.
  dnnl_primitive_attr_t attributes = nullptr;
};

/// Throws Error, with the reason.
Library open(const std::string& path) {
  const SharedLibrary opened(path);
  const auto find = [&]<typename Function>(const char* name, Function& function) {
    function = opened.find<Function>(name);
    if (function == nullptr) throw Error(concat(path, " has no ", name));
  };
  Library library;
#define DEMITASSE_FIND(name) find("dnnl_" #name, library.name);
  DEMITASSE_ONEDNN_FUNCTIONS(DEMITASSE_FIND)
#undef DEMITASSE_FIND
  if (library.version()->major != DNNL_VERSION_MAJOR ||
      library.version()->cpu_runtime != DNNL_RUNTIME_OMP) {
    throw Error(concat(path, " is not a build of oneDNN 3 for OpenMP"));
  }
  find("omp_get_max_threads", library.max_threads);
  find("omp_set_num_threads", library.set_max_threads);
  const bool works = library.engine_create(&library.engine, dnnl_cpu, 0) == dnnl_success &&
                     library.primitive_attr_create(&library.attributes) == dnnl_success &&
                     library.primitive_attr_set_scratchpad_mode(
                         library.attributes, dnnl_scratchpad_mode_user) == dnnl_success;
  if (!works) throw Error(concat(path, " cannot make an engine for this CPU"));
  return library;
}

std::optional<Library> load() {
  if (const auto path = text_setting("DEMITASSE_ONEDNN_LIBRARY")) {
    try {
      return open(*path);
    } catch (const Error& error) {
      throw ValueError(concat("DEMITASSE_ONEDNN_LIBRARY is '", *path,
                              "', which cannot be used: ", error.what(), "."));
    }
  }
  std::string reasons;
  for (const std::string& path : {std::string(DEMITASSE_ONEDNN_PATH), library_file("dnnl", 3)}) {
    try {
      if (!path.empty()) return open(path);
    } catch (const Error& error) {
      reasons += concat("  ", error.what(), "\n");
    }
  }
  // The results are still right, but on AMX they take several times as long.
  std::fputs(concat("Demitasse cannot load oneDNN, so its own kernels run. "
                    "DEMITASSE_ONEDNN=never silences this.\n",
                    reasons)
                 .c_str(),
             stderr);
  return std::nullopt;
}

const std::optional<Library>& loaded() {
  static const std::optional<Library> library = load();
  return library;
}

const Library& dnnl() { return loaded().value(); }

void check(dnnl_status_t status) {
  if (status != dnnl_success) {
    throw Error(concat("oneDNN failed with status ", static_cast<int>(status),
                       ". Set DEMITASSE_ONEDNN=never to do without it."));
  }
}

/// OpenMP's limit belongs to the thread, and other libraries in the process may rely on it.
class OneThread {
 public:
  OneThread() : usual_(dnnl().max_threads()) { dnnl().set_max_threads(1); }
  ~OneThread() { dnnl().set_max_threads(usual_); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  int usual_;
};

template <typename T>
using Owned = std::unique_ptr<T, dnnl_status_t (*)(T*)>;

dnnl_data_type_t type_of(DType dtype) {
  if (!is_float(dtype)) return dtype == DType::kInt8 ? dnnl_s8 : dnnl_s32;
  return dtype == DType::kBFloat16 ? dnnl_bf16 : dnnl_f32;
}

/// oneDNN may read a whole `dnnl_dims_t`.
std::array<dnnl_dim_t, DNNL_MAX_NDIMS> dims_of(const Shape& shape) {
  std::array<dnnl_dim_t, DNNL_MAX_NDIMS> dims = {};
  std::ranges::copy(shape, dims.begin());
  return dims;
}

/// The codes of the first input, the second or `kNoRole`, and the result.
using Roles = std::array<int, 3>;
constexpr int kNoRole = 0;

class LoadedPrimitive final : public Primitive {
 public:
  LoadedPrimitive(dnnl_primitive_desc_t description, const Roles& roles)
      : description_(description, dnnl().primitive_desc_destroy), roles_(roles) {
    dnnl_primitive_t primitive = nullptr;
    check(dnnl().primitive_create(&primitive, description));
    primitive_.reset(primitive);
  }

  void run(const void* first, const void* second, void* result, std::byte* scratch) const override {
    const Library& library = dnnl();
    const OneThread one_thread;
    const std::pair<int, const void*> tensors[] = {{roles_[0], first},
                                                   {roles_[1], second},
                                                   {roles_[2], result},
                                                   {DNNL_ARG_SCRATCHPAD, scratch}};
    std::optional<Owned<dnnl_memory>> memories[4];
    dnnl_exec_arg_t arguments[4];
    int count = 0;
    for (const auto& [role, data] : tensors) {
      if (role == kNoRole || library.memory_desc_get_size(layout_of(role)) == 0) continue;
      dnnl_memory_t memory = nullptr;
      check(
          library.memory_create(&memory, layout_of(role), library.engine, const_cast<void*>(data)));
      memories[count].emplace(memory, library.memory_destroy);
      arguments[count++] = {role, memory};
    }
    dnnl_stream_t stream = nullptr;
    check(library.stream_create(&stream, library.engine, dnnl_stream_default_flags));
    const Owned<dnnl_stream> owned_stream(stream, library.stream_destroy);
    check(library.primitive_execute(primitive_.get(), stream, count, arguments));
  }

  int64_t scratch_bytes() const override {
    const size_t bytes = dnnl().memory_desc_get_size(layout_of(DNNL_ARG_SCRATCHPAD));
    return round_up(static_cast<int64_t>(bytes), 64);
  }

  std::string implementation() const override {
    const char* name = nullptr;
    check(dnnl().primitive_desc_query(description_.get(), dnnl_query_impl_info_str, 0,
                                      static_cast<void*>(&name)));
    return name;
  }

  Layout weights() const override {
    const int role = roles_[1] == DNNL_ARG_WEIGHTS ? roles_[1] : roles_[2];
    dnnl_memory_desc_t copy = nullptr;
    check(dnnl().memory_desc_clone(&copy, layout_of(role)));
    return {copy, dnnl().memory_desc_destroy};
  }

 private:
  const_dnnl_memory_desc_t layout_of(int role) const {
    return dnnl().primitive_desc_query_md(description_.get(), dnnl_query_exec_arg_md, role);
  }

  Owned<dnnl_primitive_desc> description_;
  Owned<dnnl_primitive> primitive_{nullptr, dnnl().primitive_destroy};
  Roles roles_;
};

template <typename Describe, typename... Parameters>
PrimitivePointer create(const Roles& roles, Describe describe, Parameters... parameters) {
  const OneThread one_thread;
  dnnl_primitive_desc_t description = nullptr;
  if (describe(&description, parameters..., dnnl().attributes) != dnnl_success) return nullptr;
  return std::make_shared<LoadedPrimitive>(description, roles);
}

struct Geometry {
  explicit Geometry(const std::vector<WindowAxis>& axes) {
    for (size_t i = 0; i < axes.size(); ++i) {
      strides[i] = axes[i].stride;
      gaps[i] = axes[i].dilation - 1;
      before[i] = axes[i].padding;
      after[i] = axes[i].padding_after();
    }
  }

  dnnl_dims_t strides = {};
  dnnl_dims_t gaps = {};
  dnnl_dims_t before = {};
  dnnl_dims_t after = {};
};

/// The gradients want a description of the forward pass as a hint.
Owned<dnnl_primitive_desc> forward_hint(const ConvLayouts& conv, const Geometry& geometry) {
  const OneThread one_thread;
  dnnl_primitive_desc_t hint = nullptr;
  dnnl().convolution_forward_primitive_desc_create(
      &hint, dnnl().engine, dnnl_forward_training, dnnl_convolution_direct, conv.x.get(),
      conv.weights.get(), nullptr, conv.y.get(), geometry.strides, geometry.gaps, geometry.before,
      geometry.after, dnnl().attributes);
  return {hint, dnnl().primitive_desc_destroy};
}

}  // namespace

bool is_available() { return loaded().has_value(); }

bool can_use_amx() {
  // Asking the CPU first spares most machines the loading.
  constexpr unsigned kAmxBFloat16 = 1U << 22;
  unsigned registers[4] = {};
  __get_cpuid_count(7, 0, &registers[0], &registers[1], &registers[2], &registers[3]);
  return (registers[3] & kAmxBFloat16) != 0 && is_available() &&
         (dnnl().get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_amx) ==
             dnnl_cpu_isa_avx512_core_amx;
}

Layout strided(DType dtype, const Shape& shape, const Strides& strides) {
  dnnl_memory_desc_t layout = nullptr;
  check(dnnl().memory_desc_create_with_strides(&layout, static_cast<int>(shape.size()),
                                               dims_of(shape).data(), type_of(dtype),
                                               dims_of(strides).data()));
  return {layout, dnnl().memory_desc_destroy};
}

Layout any_layout(DType dtype, const Shape& shape) {
  dnnl_memory_desc_t layout = nullptr;
  check(dnnl().memory_desc_create_with_tag(&layout, static_cast<int>(shape.size()),
                                           dims_of(shape).data(), type_of(dtype),
                                           dnnl_format_tag_any));
  return {layout, dnnl().memory_desc_destroy};
}

int64_t bytes_of(const Layout& layout) {
  return static_cast<int64_t>(dnnl().memory_desc_get_size(layout.get()));
}

PrimitivePointer reorder(const Layout& from, const Layout& to) {
  return create({DNNL_ARG_FROM, kNoRole, DNNL_ARG_TO}, dnnl().reorder_primitive_desc_create,
                from.get(), dnnl().engine, to.get(), dnnl().engine);
}

PrimitivePointer matmul(const Layout& a, const Layout& b, const Layout& result) {
  return create({DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}, dnnl().matmul_primitive_desc_create,
                dnnl().engine, a.get(), b.get(), nullptr, result.get());
}

PrimitivePointer conv_forward(const ConvLayouts& conv) {
  const Geometry geometry(conv.axes);
  return create({DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
                dnnl().convolution_forward_primitive_desc_create, dnnl().engine,
                dnnl_forward_inference, dnnl_convolution_direct, conv.x.get(), conv.weights.get(),
                nullptr, conv.y.get(), geometry.strides, geometry.gaps, geometry.before,
                geometry.after);
}

PrimitivePointer conv_input_grad(const ConvLayouts& conv, const ConvLayouts& forward) {
  const Geometry geometry(conv.axes);
  const auto hint = forward_hint(forward, geometry);
  if (!hint) return nullptr;
  return create({DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
                dnnl().convolution_backward_data_primitive_desc_create, dnnl().engine,
                dnnl_convolution_direct, conv.x.get(), conv.weights.get(), conv.y.get(),
                geometry.strides, geometry.gaps, geometry.before, geometry.after, hint.get());
}

PrimitivePointer conv_kernel_grad(const ConvLayouts& conv, const ConvLayouts& forward) {
  const Geometry geometry(conv.axes);
  const auto hint = forward_hint(forward, geometry);
  if (!hint) return nullptr;
  return create({DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS},
                dnnl().convolution_backward_weights_primitive_desc_create, dnnl().engine,
                dnnl_convolution_direct, conv.x.get(), conv.weights.get(), nullptr, conv.y.get(),
                geometry.strides, geometry.gaps, geometry.before, geometry.after, hint.get());
}

}  // namespace demitasse::kernels::onednn

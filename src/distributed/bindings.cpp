// Each ABI fixes its constants, so no header is needed.
#include "distributed/bindings.h"

#include <array>
#include <utility>
#include <vector>

#include "base/message.h"
#include "demitasse/error.h"

namespace demitasse::mpi {
namespace {

struct Procedure {
  const char* name;
  void* address;
};

struct Symbols {
  SharedLibrary opened;
  std::string library;

  void* find(const char* name) const { return opened.find(name); }

  void* operator[](const char* name) const {
    if (void* found = find(name)) return found;
    throw ValueError(concat(library, " has no ", name));
  }

  Procedure get_procedure(const char* name) const { return {name, (*this)[name]}; }
};

/// `H` is the type of a handle.
template <typename H>
struct Constants {
  H world, self, sum, float32, float64, int64, byte;
  /// Stands for a pointer.
  intptr_t in_place;
  int thread_serialized;
};

constexpr Constants<uintptr_t> kStandard = {0x101, 0x102, 0x21, 0x210, 0x214,
                                            0x258, 0x247, 1,    2048};
/// Intel's and Cray's libraries share it.
constexpr Constants<uint32_t> kMpich = {0x44000000, 0x44000001, 0x58000003, 0x4c00040a, 0x4c00080b,
                                        0x4c00083a, 0x4c00010d, -1,         2};

Constants<uintptr_t> open_mpi_constants(const Symbols& symbols) {
  const auto at = [&](const char* name) {
    // A program that links the library holds its own copies of these objects.
    void* copy = SharedLibrary::program().find(name);
    return reinterpret_cast<uintptr_t>(copy != nullptr ? copy : symbols[name]);
  };
  return {at("ompi_mpi_comm_world"),
          at("ompi_mpi_comm_self"),
          at("ompi_mpi_op_sum"),
          at("ompi_mpi_float"),
          at("ompi_mpi_double"),
          at("ompi_mpi_int64_t"),
          at("ompi_mpi_byte"),
          1,
          2};
}

template <typename... Arguments>
int call_unchecked(void* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

std::string describe_error(const Symbols& symbols, int code) {
  // Longer than any ABI's MPI_MAX_ERROR_STRING.
  std::array<char, 4096> text{};
  int length = 0;
  if (call_unchecked(symbols["MPI_Error_string"], code, text.data(), &length) != 0) return "";
  return concat(": ", text.data());
}

/// MPI 4 has a form of each collective with a 64-bit `Count`.
template <typename H, typename Count>
class Binding final : public Library {
 public:
  Binding(const Symbols& symbols, const Constants<H>& constants)
      : symbols_(symbols),
        constants_(constants),
        test_(symbols.get_procedure("MPI_Test")),
        broadcast_(symbols.get_procedure(kIsLarge ? "MPI_Ibcast_c" : "MPI_Ibcast")),
        reduce_(symbols.get_procedure(kIsLarge ? "MPI_Iallreduce_c" : "MPI_Iallreduce")),
        scatter_(symbols.get_procedure(kIsLarge ? "MPI_Iscatterv_c" : "MPI_Iscatterv")),
        exchange_(symbols.get_procedure(kIsLarge ? "MPI_Ialltoallv_c" : "MPI_Ialltoallv")) {
    name = symbols.library;
  }

  bool start() const override {
    const int required_level = constants_.thread_serialized;
    if (answer("MPI_Initialized") == 0) {
      if (answer("MPI_Init_thread", nullptr, nullptr, required_level) < required_level)
        throw ValueError(concat(name, " lacks MPI_THREAD_SERIALIZED."));
      return true;
    }
    if (const int level = answer("MPI_Query_thread"); level < required_level) {
      throw ValueError(
          concat(name, " was initialized with thread level ", level,
                 ", but sums run on a background thread, which needs MPI_THREAD_SERIALIZED (",
                 required_level, ") or higher. Request that level from MPI_Init_thread."));
    }
    return false;
  }

  void call_before_end(void (*hook)()) const override {
    // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
    int (*on_delete)(H, int, void*, void*) = [](H, int, void* value, void*) {
      reinterpret_cast<void (*)()>(value)();
      return 0;
    };
    int (*on_copy)(H, int, void*, void*, void*, int*) = [](H, int, void*, void*, void*,
                                                           int* keeps) { return *keeps = 0; };
    int key = 0;
    call(symbols_.get_procedure("MPI_Comm_create_keyval"), on_copy, on_delete, &key, nullptr);
    call(symbols_.get_procedure("MPI_Comm_set_attr"), constants_.self, key,
         reinterpret_cast<void*>(hook));
  }

  bool has_ended() const override { return answer("MPI_Finalized") != 0; }
  void end() const override { call(symbols_.get_procedure("MPI_Finalize")); }
  void abort() const override { call_unchecked(symbols_["MPI_Abort"], constants_.world, 1); }
  int rank() const override { return answer("MPI_Comm_rank", constants_.world); }
  int size() const override { return answer("MPI_Comm_size", constants_.world); }

  Handle new_communicator() const override {
    return handle_from(symbols_.get_procedure("MPI_Comm_dup"), constants_.world);
  }

  Handle broadcast(void* data, int64_t bytes, Handle communicator) const override {
    return handle_from(broadcast_, data, counted(bytes), constants_.byte, 0,
                       static_cast<H>(communicator));
  }

  Handle sum(void* data, int64_t count, DType dtype, Handle communicator) const override {
    const H type = dtype == DType::kFloat32   ? constants_.float32
                   : dtype == DType::kFloat64 ? constants_.float64
                                              : constants_.int64;
    return handle_from(reduce_, constants_.in_place, data, counted(count), type, constants_.sum,
                       static_cast<H>(communicator));
  }

  Handle scatter(const void* source, std::span<const int64_t> bounds, void* own,
                 Handle communicator) override {
    sent_ = parts_between(bounds);
    return handle_from(scatter_, source, sent_.counts.data(), sent_.offsets.data(), constants_.byte,
                       own, sent_.counts[rank()], constants_.byte, 0, static_cast<H>(communicator));
  }

  Handle exchange(const void* source, std::span<const int64_t> source_bounds, void* target,
                  std::span<const int64_t> target_bounds, Handle communicator) override {
    sent_ = parts_between(source_bounds);
    received_ = parts_between(target_bounds);
    return handle_from(exchange_, source, sent_.counts.data(), sent_.offsets.data(),
                       constants_.byte, target, received_.counts.data(), received_.offsets.data(),
                       constants_.byte, static_cast<H>(communicator));
  }

  bool is_done(Handle request) const override {
    auto own = static_cast<H>(request);
    int done = 0;
    // Larger than any ABI's.
    std::array<int64_t, 8> status{};
    call(test_, &own, &done, status.data());
    return done != 0;
  }

 private:
  static constexpr bool kIsLarge = sizeof(Count) == 8;

  struct Parts {
    std::vector<Count> counts, offsets;
  };

  Parts parts_between(std::span<const int64_t> bounds) const {
    Parts parts;
    for (size_t i = 0; i + 1 < bounds.size(); ++i) {
      parts.offsets.push_back(counted(bounds[i]));
      parts.counts.push_back(counted(bounds[i + 1] - bounds[i]));
    }
    return parts;
  }

  Count counted(int64_t count) const {
    if (std::in_range<Count>(count)) return static_cast<Count>(count);
    throw ValueError(concat("A message of ", count, " elements is too long for ", name,
                            ". A library with MPI 4's large counts would send it."));
  }

  template <typename... Arguments>
  void call(const Procedure& procedure, Arguments... arguments) const {
    if (const int code = call_unchecked(procedure.address, arguments...); code != 0) {
      throw Error(concat(procedure.name, " of ", name, " failed with error code ", code,
                         describe_error(symbols_, code)));
    }
  }

  template <typename... Arguments>
  int answer(const char* function, Arguments... arguments) const {
    int result = 0;
    call(symbols_.get_procedure(function), arguments..., &result);
    return result;
  }

  template <typename... Arguments>
  Handle handle_from(const Procedure& function, Arguments... arguments) const {
    H result = 0;
    call(function, arguments..., &result);
    return result;
  }

  Symbols symbols_;
  Constants<H> constants_;
  Procedure test_;
  Procedure broadcast_;
  Procedure reduce_;
  Procedure scatter_;
  Procedure exchange_;
  /// MPI reads them until the request is done.
  Parts sent_, received_;
};

template <typename H>
std::unique_ptr<Library> bound(const Symbols& symbols, const Constants<H>& constants) {
  if (symbols.find("MPI_Iscatterv_c") == nullptr) {
    return std::make_unique<Binding<H, int>>(symbols, constants);
  }
  return std::make_unique<Binding<H, int64_t>>(symbols, constants);
}

}  // namespace

std::unique_ptr<Library> bind_library(SharedLibrary opened, const std::string& name) {
  const Symbols symbols = {opened, name};
  int major = -1, minor = -1;
  if (void* version = symbols.find("MPI_Abi_get_version")) call_unchecked(version, &major, &minor);
  if (major > 1)
    throw ValueError(concat(name, " has version ", major, " of the standard ABI, not 1"));
  if (major == 1) return bound(symbols, kStandard);
  return symbols.find("ompi_mpi_comm_world") != nullptr
             ? bound(symbols, open_mpi_constants(symbols))
             : bound(symbols, kMpich);
}

}  // namespace demitasse::mpi

// The interface of every CPU kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "platform/isa.h"

namespace demitasse::kernels {

/// What a kernel is prepared for.
struct Target {
  Isa isa = Isa::kBaseline;
  /// The most threads that a run may use. It may be running inside a stage, on a team of them.
  int threads = 1;
};

/// What the second operand of a product is.
enum class Weights : uint8_t {
  /// An activation, which is never packed ahead of time.
  kNone,
  kChanging,
  /// Packed once for many runs.
  kSteady,
};

struct Arguments {
  /// Aligned to their elements only. Each may be read up to `Buffer::kReadSlack` past its end.
  const void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  /// `scratch_bytes()` of uninitialised memory, aligned to 64 bytes.
  std::byte* scratch = nullptr;
  /// Where the slab begins, for a kernel that was prepared for a share of its work.
  int64_t first_unit = 0;
  /// Add to the outputs that are summed over slabs, instead of overwriting them.
  bool accumulate = false;

  template <typename T = std::byte>
  const T* input(size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <typename T = std::byte>
  T* output(size_t index) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// Work on fixed shapes. `run` allocates nothing, and several threads may be in it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual void run(const Arguments& arguments) const = 0;
  virtual size_t scratch_bytes() const { return 0; }
  /// The implementation that was chosen, for profiles: "gemm avx512_bf16 6x64".
  virtual std::string implementation() const = 0;
  /// Kernels that give the same recipe write the same bytes from the same inputs, so that programs
  /// can share what one of them has prepared. Empty if it does not say.
  virtual std::string recipe() const { return {}; }
  /// How many tasks a run is split into.
  virtual int64_t task_count() const { return 1; }
};

using KernelPointer = std::unique_ptr<const Kernel>;

}  // namespace demitasse::kernels

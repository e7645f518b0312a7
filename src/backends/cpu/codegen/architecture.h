// All that differs between the architectures for which loops are compiled.
#pragma once

#include <functional>
#include <memory>

#include "backends/cpu/codegen/emitter.h"
#include "backends/cpu/codegen/symbols.h"
#include "demitasse/dtype.h"

namespace demitasse::kernels::jit {

/// The methods on symbols add to the current recording the operations that suit its instruction
/// set. They must give the bits that the interpreter's vectors do, but for the payload of a NaN.
class Architecture {
 public:
  using Floats = SymbolicVectors::Floats;
  using Ints = SymbolicVectors::Ints;
  using UInts = SymbolicVectors::UInts;
  /// Records one access to an operand's memory.
  using Reader = std::function<UInts(Code code)>;

  virtual ~Architecture() = default;

  /// For a function whose table has that many entries.
  virtual std::unique_ptr<Emitter> make_emitter(Isa isa, int entries) const = 0;

  /// Widens a row of elements of one or two bytes, or else one that `repeats`, to their lanes.
  virtual Symbol load_narrow(DType dtype, bool repeats, const Reader& read) const = 0;
  // These leave their elements packed at the start of a vector.
  virtual Symbol packed_float16(Floats x) const = 0;
  virtual Symbol packed_bfloat16(Floats x) const = 0;
  virtual Symbol upper_words(UInts x) const = 0;
  /// For lanes of at most 255.
  virtual Symbol packed_bytes(UInts x) const = 0;

  virtual Floats nearest_bfloat16(Floats x) const = 0;
  /// The upper half of the lanes, as doubles.
  virtual Symbol upper_doubles(Floats x) const = 0;
  /// Counts above 31 shift every bit out.
  virtual UInts shift_left(UInts a, UInts count) const = 0;
  virtual Ints shift_right(Ints a, UInts count) const = 0;
  /// Whether it has `kMaximum` and `kMinimum`, in place of `kLarger` and `kSmaller`.
  virtual bool keeps_every_nan() const = 0;
};

const Architecture& x86_architecture();
const Architecture& arm_architecture();

/// Whether loops are compiled for it.
inline bool has_architecture(Isa isa) {
  return (isa.has(Isa::kAvx2) || isa.has(Isa::kNeon)) && !is_emulated(isa);
}

inline const Architecture& architecture_of(Isa isa) {
  return isa.has(Isa::kNeon) ? arm_architecture() : x86_architecture();
}

}  // namespace demitasse::kernels::jit

#include "backends/cpu/codegen/symbols.h"

#include "backends/cpu/codegen/architecture.h"

namespace demitasse::kernels::jit {
namespace {

using Floats = SymbolicVectors::Floats;
using Ints = SymbolicVectors::Ints;
using UInts = SymbolicVectors::UInts;

const Architecture& recorded_architecture() { return architecture_of(Recording::current().isa); }

}  // namespace

Symbol record(Code code, std::initializer_list<Symbol> operands, uint32_t immediate, int detail) {
  Recording& recording = Recording::current();
  Symbol result;
  for (int copy = 0; copy < recording.copies; ++copy) {
    Operation operation{.code = code, .immediate = immediate, .detail = detail};
    size_t position = 0;
    for (const Symbol& operand : operands) operation.operands[position++] = operand.copies[copy];
    recording.block.set_copy(copy);
    result.copies[copy] = recording.block.add(operation);
  }
  return result;
}

bool fits_bfloat16(const Symbol& x) {
  return Recording::current().block.fits_bfloat16(x.copies[0]);
}

bool SymbolicVectors::keeps_every_nan() { return recorded_architecture().keeps_every_nan(); }

Floats SymbolicVectors::larger(Floats a, Floats b) {
  return Floats::of(keeps_every_nan() ? Code::kMaximum : Code::kLarger, a, b);
}

Floats SymbolicVectors::smaller(Floats a, Floats b) {
  return Floats::of(keeps_every_nan() ? Code::kMinimum : Code::kSmaller, a, b);
}

Floats SymbolicVectors::nearest_float16(Floats x) {
  return Floats(record(Code::kWidenFloat16, {recorded_architecture().packed_float16(x)}));
}

Floats SymbolicVectors::nearest_bfloat16(Floats x) {
  return recorded_architecture().nearest_bfloat16(x);
}

UInts SymbolicVectors::shift_left(UInts a, UInts b) {
  return recorded_architecture().shift_left(a, b);
}

Ints SymbolicVectors::shift_right(Ints a, UInts b) {
  return recorded_architecture().shift_right(a, b);
}

}  // namespace demitasse::kernels::jit

// How NEON converts between lanes and narrower elements.
#include "backends/cpu/codegen/architecture.h"

#include "backends/cpu/codegen/arm/emitter.h"

namespace demitasse::kernels::jit {
namespace {

class Arm final : public Architecture {
 public:
  std::unique_ptr<Emitter> make_emitter(Isa /*isa*/, int entries) const override {
    return arm::make_emitter(entries);
  }

  Symbol load_narrow(DType dtype, bool repeats, const Reader& read) const override {
    if (size_of(dtype) == 2) {
      return record(dtype == DType::kFloat16 ? Code::kWidenFloat16 : Code::kWidenBFloat16,
                    {read(repeats ? Code::kBroadcastWord : Code::kLoadPackedWords)});
    }
    if (repeats) return read(Code::kBroadcastByte) >> 24;
    // An index beyond the vector gives zero.
    const UInts indices = UInts(record(Code::kLaneNumbers, {})) | 0xffffff00;
    return record(Code::kShuffleBytes, {read(Code::kLoadPackedBytes), indices});
  }

  Symbol packed_float16(Floats x) const override {
    return is(x, Code::kWidenFloat16) ? operand_of(x) : record(Code::kPackFloat16, {x});
  }

  Symbol packed_bfloat16(Floats x) const override {
    if (converts_bfloat16()) {
      // The conversion may flush a subnormal, so only its own results are sure to stay as they are.
      const bool is_converted =
          is(x, Code::kWidenBFloat16) && is(operand_of(x), Code::kPackBFloat16);
      return is_converted ? operand_of(x) : record(Code::kPackBFloat16, {x});
    }
    const UInts bits(x);
    if (fits_bfloat16(x)) return upper_words(bits);
    // Just under half a place is added, and one more above an odd number, so that ties go to even.
    const UInts nudged = bits - UInts::of(Code::kTestBits, bits, UInts(0x10000));
    const UInts guarded = SymbolicVectors::choose(x == x, nudged, UInts(0x7fc00000));
    return record(Code::kUpperWordsOfSum, {guarded, UInts(0x7fff)});
  }

  Symbol upper_words(UInts x) const override {
    return is(x, Code::kWidenBFloat16) ? operand_of(x) : record(Code::kUpperWords, {x});
  }

  Symbol packed_bytes(UInts x) const override {
    return record(Code::kShuffleBytes, {x, UInts(0x0c080400)});
  }

  Floats nearest_bfloat16(Floats x) const override {
    if (!converts_bfloat16() && fits_bfloat16(x)) return x;
    return Floats(record(Code::kWidenBFloat16, {packed_bfloat16(x)}));
  }

  Symbol upper_doubles(Floats x) const override { return record(Code::kUpperToDoubles, {x}); }

  UInts shift_left(UInts a, UInts count) const override {
    return UInts::of(Code::kShiftBy, a, bounded(count));
  }

  Ints shift_right(Ints a, UInts count) const override {
    return Ints::of(Code::kShiftSignedBy, a, -bounded(count));
  }

  bool keeps_every_nan() const override { return true; }

 private:
  static bool converts_bfloat16() { return Recording::current().isa.has(Isa::kNeonBf16); }

  static UInts bounded(UInts count) { return UInts::of(Code::kMinimumUnsigned, count, UInts(32)); }

  static bool is(const Symbol& x, Code code) {
    return Recording::current().block.operations()[x.copies[0]].code == code;
  }

  static Symbol operand_of(Symbol x) {
    const Recording& recording = Recording::current();
    for (int copy = 0; copy < recording.copies; ++copy) {
      x.copies[copy] = recording.block.operations()[x.copies[copy]].operands[0];
    }
    return x;
  }
};

}  // namespace

const Architecture& arm_architecture() {
  static const Arm kArchitecture;
  return kArchitecture;
}

}  // namespace demitasse::kernels::jit

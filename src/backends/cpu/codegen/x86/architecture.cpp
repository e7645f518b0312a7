// How AVX2 and AVX-512 convert between lanes and narrower elements.
#include "backends/cpu/codegen/architecture.h"

#include "backends/cpu/codegen/x86/emitter.h"

namespace demitasse::kernels::jit {
namespace {

class X86 final : public Architecture {
 public:
  std::unique_ptr<Emitter> make_emitter(Isa isa, int entries) const override {
    return x86::make_emitter(4 * lanes_of(isa), entries);
  }

  Symbol load_narrow(DType dtype, bool repeats, const Reader& read) const override {
    if (size_of(dtype) == 1) {
      return repeats ? read(Code::kBroadcastByte) >> 24 : read(Code::kLoadBytes);
    }
    if (dtype == DType::kFloat16) {
      if (!repeats) return read(Code::kLoadFloat16);
      return record(Code::kWidenFloat16, {read(Code::kBroadcastWord)});
    }
    if (repeats || has_masks()) {
      return read(repeats ? Code::kBroadcastWord : Code::kLoadWords) << 16;
    }
    return record(Code::kShuffleBytes,
                  {read(Code::kLoadTwice), record(Code::kWideningShuffle, {})});
  }

  Symbol packed_float16(Floats x) const override { return record(Code::kPackFloat16, {x}); }

  Symbol packed_bfloat16(Floats x) const override {
    if (converts_bfloat16()) return record(Code::kPackBFloat16, {x});
    return upper_words(fits_bfloat16(x) ? UInts(x) : rounded_upper_half(x));
  }

  Symbol upper_words(UInts x) const override {
    if (has_masks()) return record(Code::kPackWords, {x >> 16});
    const Symbol halves = record(Code::kShuffleBytes, {x, record(Code::kNarrowingShuffle, {})});
    return record(Code::kJoinHalves, {halves});
  }

  Symbol packed_bytes(UInts x) const override { return record(Code::kPackBytes, {x}); }

  Floats nearest_bfloat16(Floats x) const override {
    if (converts_bfloat16()) {
      return Floats(UInts(record(Code::kWidenWords, {packed_bfloat16(x)})) << 16);
    }
    return fits_bfloat16(x) ? x : Floats(rounded_upper_half(x) & 0xffff0000);
  }

  Symbol upper_doubles(Floats x) const override {
    return record(Code::kToDoubles, {record(Code::kUpperHalf, {x})});
  }

  UInts shift_left(UInts a, UInts count) const override {
    return UInts::of(Code::kShiftLeftBy, a, count);
  }

  Ints shift_right(Ints a, UInts count) const override {
    return Ints::of(Code::kShiftRightSignedBy, a, count);
  }

  bool keeps_every_nan() const override { return false; }

 private:
  static bool has_masks() { return Recording::current().isa.has(Isa::kAvx512); }
  static bool converts_bfloat16() { return Recording::current().isa.has(Isa::kAvx512Bf16); }

  /// The nearest bfloat16 in the upper half of each lane, above bits that mean nothing.
  static UInts rounded_upper_half(Floats x) {
    const UInts bits(x);
    // Adding half a place rounds, except that a tie above an even number must stay. Such a tie has
    // none of the bits 0x17fff.
    const UInts rounded = has_masks()
                              ? bits + 0x7fff + ((bits >> 16) & 1)
                              : bits + UInts::of(Code::kTimesSign, UInts(0x8000), bits & 0x17fff);
    return SymbolicVectors::choose(x == x, rounded, UInts(0x7fc00000));
  }
};

}  // namespace

const Architecture& x86_architecture() {
  static const X86 kArchitecture;
  return kArchitecture;
}

}  // namespace demitasse::kernels::jit

#include "backends/cpu/codegen/arm/emitter.h"

#include <utility>

#include "backends/cpu/codegen/arm/assembler.h"
#include "backends/cpu/codegen/registers.h"

namespace demitasse::kernels::jit::arm {
namespace {

// clang-format off
constexpr uint32_t kAndBits      = 0x4e201c00;  // and v.16b
constexpr uint32_t kClearBits    = 0x4e601c00;  // bic v.16b
constexpr uint32_t kOrBits       = 0x4ea01c00;  // orr v.16b
constexpr uint32_t kSelectBits   = 0x6e601c00;  // bsl v.16b
constexpr uint32_t kMagnitude    = 0x4ea0f800;  // fabs v.4s
constexpr uint32_t kNegate       = 0x6ea0f800;  // fneg v.4s
constexpr uint32_t kLargerInts   = 0x4ea06400;  // smax v.4s
constexpr uint32_t kSmallerInts  = 0x4ea06c00;  // smin v.4s

uint32_t opcode_of(const Operation& operation) {
  const uint32_t count = operation.immediate;
  switch (operation.code) {
    case Code::kAdd:                return 0x4e20d400;  // fadd v.4s
    case Code::kSubtract:           return 0x4ea0d400;  // fsub v.4s
    case Code::kMultiply:           return 0x6e20dc00;  // fmul v.4s
    case Code::kDivide:             return 0x6e20fc00;  // fdiv v.4s
    case Code::kMaximum:            return 0x4e20f400;  // fmax v.4s
    case Code::kMinimum:            return 0x4ea0f400;  // fmin v.4s
    case Code::kSquareRoot:         return 0x6ea1f800;  // fsqrt v.4s
    case Code::kMultiplyAdd:
    case Code::kMultiplySubtract:   return 0x4e20cc00;  // fmla v.4s
    case Code::kSubtractProduct:    return 0x4ea0cc00;  // fmls v.4s
    case Code::kAddInts:            return 0x4ea08400;  // add v.4s
    case Code::kSubtractInts:       return 0x6ea08400;  // sub v.4s
    case Code::kMultiplyInts:       return 0x4ea09c00;  // mul v.4s
    case Code::kMinimumUnsigned:    return 0x6ea06c00;  // umin v.4s
    case Code::kAnd:                return kAndBits;
    case Code::kOr:                 return kOrBits;
    case Code::kXor:                return 0x6e201c00;  // eor v.16b
    case Code::kTestBits:           return 0x4ea08c00;  // cmtst v.4s
    case Code::kShiftLeft:          return 0x4f005400 | (32 + count) << 16;  // shl v.4s
    case Code::kShiftRight:         return 0x6f000400 | (64 - count) << 16;  // ushr v.4s
    case Code::kShiftRightSigned:   return 0x4f000400 | (64 - count) << 16;  // sshr v.4s
    case Code::kShiftBy:            return 0x6ea04400;  // ushl v.4s
    case Code::kShiftSignedBy:      return 0x4ea04400;  // sshl v.4s
    case Code::kToFloats:           return 0x4e21d800;  // scvtf v.4s
    case Code::kWidenFloat16:       return 0x0e217800;  // fcvtl v.4s, v.4h
    case Code::kWidenBFloat16:      return 0x2e613800;  // shll v.4s, v.4h, #16
    case Code::kPackFloat16:        return 0x0e216800;  // fcvtn v.4h, v.4s
    case Code::kPackBFloat16:       return 0x0ea16800;  // bfcvtn v.4h, v.4s
    case Code::kUpperWords:         return 0x0f108400;  // shrn v.4h, v.4s, #16
    case Code::kUpperWordsOfSum:    return 0x0e604000;  // addhn v.4h, v.4s
    case Code::kShuffleBytes:       return 0x4e000000;  // tbl v.16b
    case Code::kToDoubles:          return 0x0e617800;  // fcvtl v.2d, v.2s
    case Code::kUpperToDoubles:     return 0x4e617800;  // fcvtl2 v.2d, v.4s
    case Code::kAddDoubles:         return 0x4e60d400;  // fadd v.2d
    case Code::kMultiplyDoubles:    return 0x6e60dc00;  // fmul v.2d
    case Code::kMultiplyAddDoubles: return 0x4e60cc00;  // fmla v.2d
    default:                        return 0;           // udf
  }
}

/// The instructions for one `Comparison`, each of which gives all ones where it holds.
struct Test {
  uint32_t of_two;
  /// Whether that takes the operands in the other order.
  bool is_reversed;
  uint32_t if_second_is_zero;
  uint32_t if_first_is_zero;
};

Test test_of(int comparison) {
  switch (comparison) {
    case kLess:        return {0x6ea0e400, true, 0x4ea0e800, 0x4ea0c800};   // fcmgt, fcmlt, fcmgt
    case kLessOrEqual: return {0x6e20e400, true, 0x6ea0d800, 0x6ea0c800};   // fcmge, fcmle, fcmge
    case kEqualInts:   return {0x6ea08c00, false, 0x4ea09800, 0x4ea09800};  // cmeq
    case kGreaterInts: return {0x4ea03400, false, 0x4ea08800, 0x4ea0a800};  // cmgt, cmgt, cmlt
    default:           return {0x4e20e400, false, 0x4ea0d800, 0x4ea0d800};  // fcmeq
  }
}
// clang-format on

class BlockEmitter final : private Mover {
 public:
  BlockEmitter(const Block& block, Assembler& assembler)
      : block_(block),
        operations_(block.operations()),
        order_(block.schedule()),
        out_(assembler),
        registers_(operations_, order_, Assembler::kVectorRegisters, *this) {}

  void run() {
    for (const int position : order_) {
      registers_.advance();
      emit(position, operations_[position]);
    }
  }

 private:
  bool is_zero(int value) const { return block_.is_constant(value, 0); }

  Address memory(const Operation& operation) {
    return out_.element(operation.entry, operation.scale,
                        static_cast<int32_t>(operation.immediate));
  }

  void fetch(int to, int value) override {
    constexpr int kWhole = Assembler::kVectorBytes;
    const Operation& operation = operations_[value];
    if (const int slot = registers_.slot_of(value); slot >= 0) {
      return out_.load(to, out_.stack_slot(slot), kWhole);
    }
    const uint32_t bits = operation.immediate;
    switch (operation.code) {
      case Code::kConstant:
        return out_.load(to, out_.constant({bits, bits, bits, bits}), kWhole);
      case Code::kLaneNumbers:
        return out_.load(to, out_.constant({0, 1, 2, 3}), kWhole);
      case Code::kPosition:
        return out_.broadcast_address(to, memory(operation));
      case Code::kBroadcast:
        return out_.broadcast(to, memory(operation), 4);
      case Code::kBroadcastWord:
        return out_.broadcast(to, memory(operation), 2);
      case Code::kBroadcastByte:
        return out_.broadcast(to, memory(operation), 1);
      case Code::kLoadPackedWords:
        return out_.load(to, memory(operation), kWhole / 2);
      case Code::kLoadPackedBytes:
        return out_.load(to, memory(operation), kWhole / 4);
      default:
        return out_.load(to, memory(operation), kWhole);
    }
  }

  void spill(int slot, int from) override {
    out_.store(out_.stack_slot(slot), from, Assembler::kVectorBytes);
  }

  void copy(int to, int from) override { out_.vector(kOrBits, to, from, from); }

  void emit(int result, const Operation& operation) {
    const auto [a, b, c, d] = operation.operands;
    if (a < 0) return fetch(registers_.take(result), result);
    if (d >= 0) return choose(result, operation);
    if (c >= 0) return multiply_add(result, operation);
    if (operation.code == Code::kStore) {
      const int from = registers_.in_register(a);
      out_.store(memory(operation), from, operation.detail);
      return registers_.release_operands();
    }
    // These two change no bit but the sign, even of a NaN or a subnormal, and need no constant.
    if (operation.code == Code::kAnd && block_.is_constant(b, 0x7fffffff)) {
      return apply(kMagnitude, result, a, -1);
    }
    if (operation.code == Code::kXor && block_.is_constant(b, 0x80000000)) {
      return apply(kNegate, result, a, -1);
    }
    apply(opcode_of(operation), result, a, b);
  }

  /// `b` is -1 for an instruction with one operand.
  void apply(uint32_t opcode, int result, int a, int b) {
    const int first = registers_.in_register(a);
    const int second = b < 0 ? 0 : registers_.in_register(b);
    registers_.release_operands();
    out_.vector(opcode, registers_.take(result), first, second);
  }

  /// The instruction overwrites its addend.
  void multiply_add(int result, const Operation& operation) {
    const auto [a, b, c, unused] = operation.operands;
    const int first = registers_.in_register(a);
    const int second = registers_.in_register(b);
    int to = 0;
    if (operation.code == Code::kMultiplySubtract) {
      const int subtrahend = registers_.in_register(c);
      out_.vector(kNegate, to = registers_.take(result), subtrahend);
    } else if (operations_[c].code == Code::kConstant) {
      // A copy would take a turn in the vector units, which a polynomial keeps busy.
      fetch(to = registers_.take(result), c);
    } else {
      to = registers_.take_with(result, c);
    }
    out_.vector(opcode_of(operation), to, first, second);
    registers_.release_operands();
  }

  /// Gives the result's register, which then holds the verdict and is no operand's.
  int compare(int result, const Operation& operation) {
    const Test test = test_of(operation.detail);
    auto [a, b, chosen, otherwise] = operation.operands;
    uint32_t opcode = test.of_two;
    if (is_zero(b)) {
      opcode = test.if_second_is_zero;
      b = -1;
    } else if (is_zero(a)) {
      opcode = test.if_first_is_zero;
      a = std::exchange(b, -1);
    } else if (test.is_reversed) {
      std::swap(a, b);
    }
    const int first = registers_.in_register(a);
    const int second = b < 0 ? 0 : registers_.in_register(b);
    const int to = registers_.take(result);
    out_.vector(opcode, to, first, second);
    return to;
  }

  void choose(int result, const Operation& operation) {
    auto [a, b, chosen, otherwise] = operation.operands;
    if (operation.detail == kGreaterInts) {
      if (chosen == a && otherwise == b) return apply(kLargerInts, result, a, b);
      if (chosen == b && otherwise == a) return apply(kSmallerInts, result, a, b);
    }
    if (operation.detail == kUnequal) std::swap(chosen, otherwise);
    const int to = compare(result, operation);
    if (is_zero(otherwise)) {
      out_.vector(kAndBits, to, registers_.in_register(chosen), to);
    } else if (is_zero(chosen)) {
      out_.vector(kClearBits, to, registers_.in_register(otherwise), to);
    } else {
      const int first = registers_.in_register(chosen);
      out_.vector(kSelectBits, to, first, registers_.in_register(otherwise));
    }
    registers_.release_operands();
  }

  const Block& block_;
  const std::vector<Operation>& operations_;
  std::vector<int> order_;
  Assembler& out_;
  Registers registers_;
};

class FunctionEmitter final : public Assembler {
 public:
  using Assembler::Assembler;

  void emit(const Block& block) override { BlockEmitter(block, *this).run(); }
};

}  // namespace

std::unique_ptr<Emitter> make_emitter(int entries) {
  return std::make_unique<FunctionEmitter>(entries);
}

}  // namespace demitasse::kernels::jit::arm

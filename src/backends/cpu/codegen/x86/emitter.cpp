#include "backends/cpu/codegen/x86/emitter.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cpu/codegen/registers.h"
#include "backends/cpu/codegen/x86/assembler.h"

namespace demitasse::kernels::jit::x86 {
namespace {

using enum Opcode::Prefix;
using enum Opcode::Map;

constexpr Opcode kMove = {kNone, k0F, 0x28};
constexpr Opcode kCopyVector = {kNone, k0F, 0x10};
constexpr Opcode kBroadcastLane = {k66, k0F38, 0x18};
constexpr Opcode kStoreVector = {kNone, k0F, 0x11};
constexpr Opcode kStoreMaskedBytes = {kF2, k0F, 0x7f};
constexpr Opcode kMoveFromEax = {k66, k0F, 0x6e};
constexpr Opcode kCompareFloats = {kNone, k0F, 0xc2};
constexpr Opcode kCompareEqualInts = {k66, k0F, 0x76};
constexpr Opcode kCompareGreaterInts = {k66, k0F, 0x66};
constexpr Opcode kAndBits = {kNone, k0F, 0x54};
constexpr Opcode kAndNotBits = {kNone, k0F, 0x55};
constexpr Opcode kBlendByMask = {k66, k0F38, 0x65};
constexpr Opcode kBlendByVector = {k66, k0F3A, 0x4a};
constexpr Opcode kPackIntoWords = {k66, k0F38, 0x2b};
constexpr Opcode kPackIntoBytes = {k66, k0F, 0x67};
constexpr Opcode kPermuteQuadwords = {k66, k0F3A, 0x00, true};
/// From the form of a multiply-add that overwrites a factor and may have its addend in memory, to
/// those that may have a factor in memory.
constexpr int kOverwritesAddend = 0x10;
constexpr int kOverwritesFactor = -0x10;

/// With fewer, loading a value into a register of its own saves nothing.
constexpr size_t kUsesWorthARegister = 3;

Opcode opcode_of(Code code, bool avx512) {
  // clang-format off
  switch (code) {
    case Code::kLoadWords: case Code::kWidenWords: return {k66, k0F38, 0x33};
    case Code::kLoadBytes: return {k66, k0F38, 0x31};
    case Code::kPosition: return kBroadcastLane;
    case Code::kBroadcastWord: return {k66, k0F38, 0x79};
    case Code::kBroadcastByte: return {k66, k0F38, 0x78};
    case Code::kLoadFloat16: case Code::kWidenFloat16: return {k66, k0F38, 0x13};
    case Code::kAdd: return {kNone, k0F, 0x58};
    case Code::kSubtract: return {kNone, k0F, 0x5c};
    case Code::kMultiply: return {kNone, k0F, 0x59};
    case Code::kDivide: return {kNone, k0F, 0x5e};
    case Code::kLarger: return {kNone, k0F, 0x5f};
    case Code::kSmaller: return {kNone, k0F, 0x5d};
    case Code::kSquareRoot: return {kNone, k0F, 0x51};
    case Code::kMultiplyAdd: return {k66, k0F38, 0xa8};
    case Code::kMultiplySubtract: return {k66, k0F38, 0xaa};
    case Code::kSubtractProduct: return {k66, k0F38, 0xac};
    case Code::kAddInts: return {k66, k0F, 0xfe};
    case Code::kTimesSign: return {k66, k0F38, 0x0a};
    case Code::kSubtractInts: return {k66, k0F, 0xfa};
    case Code::kMultiplyInts: return {k66, k0F38, 0x40};
    case Code::kAnd: return {k66, k0F, 0xdb};
    case Code::kOr: return {k66, k0F, 0xeb};
    case Code::kXor: return {k66, k0F, 0xef};
    case Code::kShiftLeft: case Code::kShiftRight: case Code::kShiftRightSigned: return {k66, k0F, 0x72};
    case Code::kShiftLeftBy: return {k66, k0F38, 0x47};
    case Code::kShiftRightSignedBy: return {k66, k0F38, 0x46};
    case Code::kToFloats: return {kNone, k0F, 0x5b};
    case Code::kPackFloat16: return {k66, k0F3A, 0x1d};
    case Code::kPackBFloat16: return {kF3, k0F38, 0x72};
    case Code::kPackWords: return {kF3, k0F38, 0x33};
    case Code::kShuffleBytes: return {k66, k0F38, 0x00};
    case Code::kLoadTwice: return {k66, k0F38, 0x1a};
    case Code::kPackBytes: return {kF3, k0F38, 0x31};
    case Code::kUpperHalf: return {k66, k0F3A, avx512 ? uint8_t{0x1b} : uint8_t{0x19}};
    case Code::kToDoubles: return {kNone, k0F, 0x5a};
    case Code::kAddDoubles: return {k66, k0F, 0x58, true};
    case Code::kMultiplyDoubles: return {k66, k0F, 0x59, true};
    case Code::kMultiplyAddDoubles: return {k66, k0F38, 0xa8, true};
    default: return kMove;
  }
  // clang-format on
}

bool commutes(Code code) {
  return code == Code::kAdd || code == Code::kMultiply || code == Code::kAddInts ||
         code == Code::kMultiplyInts || code == Code::kAnd || code == Code::kOr ||
         code == Code::kXor || code == Code::kAddDoubles;
}

class BlockEmitter final : private Mover {
 public:
  BlockEmitter(const Block& block, Assembler& assembler)
      : operations_(block.operations()),
        order_(block.schedule()),
        out_(assembler),
        registers_(operations_, order_, assembler.register_count(), *this) {}

  void run() {
    out_.forget_rax();
    for (const int position : order_) {
      registers_.advance();
      emit(position, operations_[position]);
    }
  }

 private:
  Opcode opcode(const Operation& operation) const {
    return opcode_of(operation.code, out_.has_masks());
  }

  bool is_zero(int value) const {
    return operations_[value].code == Code::kConstant && operations_[value].immediate == 0;
  }

  Place memory(const Operation& operation, int offset = 0) {
    return out_.element(operation.entry, operation.scale, operation.immediate + offset);
  }

  /// Where a value is that has no register.
  Place home_of(int value) {
    const Operation& operation = operations_[value];
    if (const int slot = registers_.slot_of(value); slot >= 0) return out_.stack_slot(slot);
    if (operation.entry >= 0) return memory(operation);
    std::vector<uint32_t> words(out_.vector_bytes() / 4, operation.immediate);
    if (operation.code == Code::kLaneNumbers) std::iota(words.begin(), words.end(), 0);
    for (uint32_t i = 0; i < words.size(); ++i) {
      if (operation.code == Code::kNarrowingShuffle) words[i] = 0x07060302 + i % 2 * 0x08080808;
      // An index with its top bit set gives zero.
      if (operation.code == Code::kWideningShuffle) words[i] = 0x01008080 + i * 0x02020000;
    }
    return out_.constant(words);
  }

  /// The place is good until another value is fetched.
  Place anywhere(int value) {
    const bool is_worth_it =
        registers_.remaining_uses(value) >= kUsesWorthARegister && registers_.vacancies() > 1;
    if (registers_.holds(value) || is_worth_it || operations_[value].code == Code::kBroadcast) {
      return Place::in(registers_.in_register(value));
    }
    return home_of(value);
  }

  void fetch(int to, int value) override {
    const bool repeats = operations_[value].code == Code::kBroadcast;
    out_.vector(repeats ? kBroadcastLane : kCopyVector, to, 0, home_of(value));
  }

  void spill(int slot, int from) override {
    out_.vector(kStoreVector, from, 0, out_.stack_slot(slot));
  }

  void copy(int to, int from) override { out_.vector(kCopyVector, to, 0, Place::in(from)); }

  void emit(int result, const Operation& operation) {
    auto [a, b, c, d] = operation.operands;
    if (a < 0) return load(operation, registers_.take(result));
    if (d >= 0) return choose(result, operation);
    if (c >= 0) return multiply_add(result, operation);
    if (commutes(operation.code) && !registers_.holds(a)) std::swap(a, b);
    const int first = registers_.in_register(a);
    const Place second = b < 0 ? Place::in(0) : anywhere(b);
    registers_.release_operands();
    if (operation.code == Code::kStore) return store(operation, first);
    if (b < 0) return unary(operation, registers_.take(result), first);
    out_.vector(opcode(operation), registers_.take(result), first, second);
  }

  void load(const Operation& operation, int to) {
    if (operation.code != Code::kPosition) {
      return out_.vector(opcode(operation), to, 0, memory(operation));
    }
    out_.load_position(operation.entry, operation.scale, operation.immediate);
    out_.vector(kMoveFromEax, to, 0, Place::in(0), {.bytes = 16});
    out_.vector(opcode(operation), to, 0, Place::in(to));
  }

  void store(const Operation& operation, int from) {
    const int bytes = operation.detail;
    if (bytes >= 16 && std::has_single_bit(static_cast<unsigned>(bytes))) {
      return out_.vector(kStoreVector, from, 0, memory(operation), {.bytes = bytes});
    }
    if (out_.has_masks()) {
      if (masked_bytes_ != bytes) out_.mask_first_bytes(masked_bytes_ = bytes);
      const int length = bytes > 32 ? 64 : bytes > 16 ? 32 : 16;
      return out_.vector(kStoreMaskedBytes, from, 0, memory(operation),
                         {.bytes = length, .mask = 1});
    }
    out_.vector(kStoreVector, from, 0, Place::spare(0));
    for (int done = 0, piece = 8; piece > 0; piece /= 2) {
      for (; bytes - done >= piece; done += piece) {
        out_.copy(memory(operation, done), Place::spare(done), piece);
      }
    }
  }

  void unary(const Operation& operation, int to, int from) {
    const Opcode instruction = opcode(operation);
    const auto shift = [&](int kind) {
      out_.vector(instruction, kind, to, Place::in(from), {.immediate = operation.immediate});
    };
    switch (operation.code) {
      case Code::kShiftLeft:
        return shift(6);
      case Code::kShiftRight:
        return shift(2);
      case Code::kShiftRightSigned:
        return shift(4);
      case Code::kPackFloat16:
        return out_.vector(instruction, from, 0, Place::in(to), {.immediate = 0});
      case Code::kUpperHalf:
        return out_.vector(instruction, from, 0, Place::in(to), {.immediate = 1});
      case Code::kJoinHalves:
        return out_.vector(kPermuteQuadwords, to, 0, Place::in(from), {.immediate = 0x08});
      case Code::kPackWords:
      case Code::kPackBytes:
        if (out_.has_masks()) return out_.vector(instruction, from, 0, Place::in(to));
        out_.vector(kPackIntoWords, to, from, Place::in(from));
        out_.vector(kPermuteQuadwords, to, 0, Place::in(to), {.immediate = 0x08});
        return out_.vector(kPackIntoBytes, to, to, Place::in(to));
      default:
        return out_.vector(instruction, to, 0, Place::in(from));
    }
  }

  /// The instruction overwrites one of its operands, which is best one that has no further use,
  /// and next best one that has to be loaded anyway.
  void multiply_add(int result, const Operation& operation) {
    auto [a, b, c, unused] = operation.operands;
    const auto suitability = [&](int value) {
      return !registers_.holds(value) ? 1 : registers_.is_dying(value) ? 2 : 0;
    };
    if (suitability(b) > suitability(a)) std::swap(a, b);
    Opcode instruction = opcode(operation);
    // They become the overwritten operand, the one in a register, and the one that may not be.
    if (suitability(c) > suitability(a)) {
      std::swap(a, c);
      if (!registers_.holds(b)) std::swap(b, c);
      instruction.byte += kOverwritesAddend;
    } else if (!registers_.holds(b) && registers_.holds(c)) {
      std::swap(b, c);
      instruction.byte += kOverwritesFactor;
    }
    const int second = registers_.in_register(b);
    const int third = registers_.holds(c) ? registers_.in_register(c) : -1;
    const int to = registers_.take_with(result, a);
    out_.vector(instruction, to, second, third >= 0 ? Place::in(third) : anywhere(c));
    registers_.release_operands();
  }

  void choose(int result, const Operation& operation) {
    constexpr int kMask = 2;
    constexpr std::array<uint8_t, 4> kPredicates = {0x00, 0x04, 0x11, 0x12};
    const auto [a, b, chosen, otherwise] = operation.operands;
    const bool or_zero = !out_.has_masks() && is_zero(otherwise);
    const bool zero_or = !out_.has_masks() && is_zero(chosen);
    const int left = registers_.in_register(a);
    const int fallback = registers_.in_register(otherwise);
    if (registers_.holds(chosen)) registers_.in_register(chosen);
    const Place right = anywhere(b);
    const int to = registers_.take(result);
    const int verdict = out_.has_masks() ? kMask : to;
    if (operation.detail < kEqualInts) {
      out_.vector(kCompareFloats, verdict, left, right,
                  {.immediate = kPredicates[operation.detail]});
    } else {
      out_.vector(operation.detail == kEqualInts ? kCompareEqualInts : kCompareGreaterInts, verdict,
                  left, right);
    }
    const Place choice = anywhere(chosen);
    if (out_.has_masks()) {
      out_.vector(kBlendByMask, to, fallback, choice, {.mask = kMask});
    } else if (or_zero) {
      out_.vector(kAndBits, to, verdict, choice);
    } else if (zero_or) {
      out_.vector(kAndNotBits, to, verdict, Place::in(fallback));
    } else {
      out_.vector(kBlendByVector, to, fallback, choice, {.immediate = verdict << 4});
    }
    registers_.release_operands();
  }

  const std::vector<Operation>& operations_;
  std::vector<int> order_;
  Assembler& out_;
  Registers registers_;
  /// The length in mask register 1.
  int masked_bytes_ = -1;
};

class FunctionEmitter final : public Assembler {
 public:
  using Assembler::Assembler;

  void emit(const Block& block) override { BlockEmitter(block, *this).run(); }
};

}  // namespace

std::unique_ptr<Emitter> make_emitter(int vector_bytes, int entries) {
  return std::make_unique<FunctionEmitter>(vector_bytes, entries);
}

}  // namespace demitasse::kernels::jit::x86

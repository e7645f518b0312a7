// Straight-line vector code, before it has registers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace demitasse::kernels::jit {

/// Each is one machine instruction, or a few.
enum class Code : uint8_t {
  kConstant,
  /// 0, 1, 2 and so on.
  kLaneNumbers,
  /// The same number in every lane: a table entry, plus `scale` times the column, plus `immediate`.
  kPosition,
  kLoad,
  // The element is repeated until it fills the vector.
  kBroadcast,
  kBroadcastWord,
  kBroadcastByte,
  /// The first `detail` bytes of the vector.
  kStore,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kSquareRoot,
  kMultiplyAdd,
  kMultiplySubtract,
  kSubtractProduct,
  kAddInts,
  kSubtractInts,
  kMultiplyInts,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,
  kShiftRightSigned,
  kToFloats,
  // Narrow elements lie packed at the start of a vector.
  kWidenFloat16,
  kPackFloat16,
  kPackBFloat16,
  /// The first operand's bytes, as the second picks them in each 16. Not with AVX-512.
  kShuffleBytes,
  /// The lower half of the lanes.
  kToDoubles,
  kAddDoubles,
  kMultiplyDoubles,
  kMultiplyAddDoubles,
  /// Compares the first two operands, as `detail` says, and gives the third or else the fourth.
  kChoose,

  // Only on x86.

  // Each lane is zero-extended from the bytes that it has in memory.
  kLoadWords,
  kLoadBytes,
  kLoadFloat16,
  // The second operand, if either is a NaN or both are zeros.
  kLarger,
  kSmaller,
  kShiftLeftBy,
  kShiftRightSignedBy,
  kWidenWords,
  kPackBytes,
  kUpperHalf,
  /// Only with AVX-512.
  kPackWords,

  // Only with AVX2.

  // For `kShuffleBytes`: from the upper halves of lanes to words in a row, and back.
  kNarrowingShuffle,
  kWideningShuffle,
  /// 16 bytes, twice.
  kLoadTwice,
  /// The first operand times the sign of the second, as integers.
  kTimesSign,
  /// The first 8 bytes of each 16.
  kJoinHalves,

  // Only on Arm.

  // As many narrow elements as there are lanes, still packed.
  kLoadPackedWords,
  kLoadPackedBytes,
  // A NaN if either operand is one.
  kMaximum,
  kMinimum,
  kMinimumUnsigned,
  /// All ones where the operands have a bit in common.
  kTestBits,
  // To the left by the lowest byte of the second operand, and to the right if that is negative.
  kShiftBy,
  kShiftSignedBy,
  kWidenBFloat16,
  /// The upper half of each lane, packed.
  kUpperWords,
  /// The same of a sum.
  kUpperWordsOfSum,
  kUpperToDoubles,
};

/// Such a value is read when it is used, and again if it has lost its register.
constexpr bool lies_in_memory(Code code) {
  return code == Code::kConstant || code == Code::kLaneNumbers || code == Code::kNarrowingShuffle ||
         code == Code::kWideningShuffle || code == Code::kLoad || code == Code::kBroadcast;
}

enum Comparison : uint8_t { kEqual, kUnequal, kLess, kLessOrEqual, kEqualInts, kGreaterInts };

struct Operation {
  Code code;
  /// Earlier operations, then -1.
  std::array<int, 4> operands = {-1, -1, -1, -1};
  /// A constant's bits, a shift, or a displacement in bytes.
  uint32_t immediate = 0;
  /// For memory: which pointer of the table, and what each column adds to it.
  int entry = -1;
  uint32_t scale = 0;
  int detail = 0;

  bool operator==(const Operation&) const = default;
};

class Block {
 public:
  /// Gives the position of the operation, or of an equal or simpler one. Loads are shared too, so
  /// none may follow a store to the same place.
  int add(Operation operation);
  /// Says which copy of an unrolled loop the next operations belong to. A copy may use the values
  /// of those before it, but not what they store.
  void set_copy(int copy) { copy_ = copy; }
  /// The operations that need an instruction, with each copy in its own order.
  std::vector<int> schedule() const;
  const std::vector<Operation>& operations() const { return operations_; }
  bool is_constant(int position, uint32_t bits) const;
  /// Whether the lower half of each lane is sure to be zero.
  bool fits_bfloat16(int position) const { return fits_bfloat16_[position]; }

 private:
  struct Hash {
    size_t operator()(const Operation& operation) const;
  };

  /// What the operation negates, or -1.
  int negated_by(int position) const;
  bool gives_bfloat16(const Operation& operation) const;
  void absorb_negations(Operation& operation) const;
  void absorb_flag(Operation& operation) const;
  void absorb_bound(Operation& operation) const;

  std::vector<Operation> operations_;
  std::vector<int> copies_;
  std::vector<bool> fits_bfloat16_;
  int copy_ = 0;
  std::unordered_map<Operation, int, Hash> positions_;
};

}  // namespace demitasse::kernels::jit

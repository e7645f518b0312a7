#include "backends/cpu/codegen/arm/assembler.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace demitasse::kernels::jit::arm {
namespace {

constexpr int kTable = 0;
constexpr int kRows = 1;
constexpr int kColumn = 2;
constexpr int kConstants = 3;
constexpr int kFirstCursor = 4;
constexpr int kSpareAddress = 16;
constexpr int kSpareNumber = 17;
constexpr int kFirstPointer = 19;
constexpr int kPointers = 10;
/// The instruction decides which of the two this number means.
constexpr int kStackPointer = 31;
constexpr int kZeroRegister = 31;

/// Room for the lower halves of v8 to v15, and for x19 to x28.
constexpr int32_t kPreservedBytes = 8 * (8 + kPointers);
/// A conditional branch reaches no further, nor does the instruction that finds the constants.
constexpr size_t kMaxCodeBytes = (1 << 20) - 64;

// clang-format off
constexpr uint32_t kAddImmediate      = 0x91000000;  // add x, x, #n
constexpr uint32_t kSubtractImmediate = 0xd1000000;  // sub x, x, #n
constexpr uint32_t kTimes4096         = 0x00400000;  //   ..., lsl #12
constexpr uint32_t kAddShifted        = 0x8b000000;  // add x, x, x, lsl #n
constexpr uint32_t kAddExtended       = 0x8b206000;  // add x, x or sp, x
constexpr uint32_t kAddProduct        = 0x9b000000;  // madd x, x, x, x
constexpr uint32_t kCompareImmediate  = 0xf1000000;  // subs x, x, #n
constexpr uint32_t kCompareRegisters  = 0xeb000000;  // subs x, x, x
constexpr uint32_t kSetAmongZeros     = 0xd2800000;  // movz x, #n
constexpr uint32_t kSetAmongOnes      = 0x92800000;  // movn x, #n
constexpr uint32_t kSetSecondWord     = 0xf2a00000;  // movk x, #n, lsl #16
constexpr uint32_t kAddressOf         = 0x10000000;  // adr x, label
constexpr uint32_t kBranch            = 0x14000000;  // b label
constexpr uint32_t kIfLess            = 0x5400000b;  // b.lt label
constexpr uint32_t kUnlessLess        = 0x5400000a;  // b.ge label
constexpr uint32_t kReturn            = 0xd65f03c0;  // ret
constexpr uint32_t kStorePointer      = 0xf9000000;  // str x, [x, #n]
constexpr uint32_t kStorePointers     = 0xa9000000;  // stp x, x, [x, #n]
constexpr uint32_t kStoreHalves       = 0x6d000000;  // stp d, d, [x, #n]
constexpr uint32_t kStoreScalar       = 0x3d000000;  // str b, [x, #n], with the size at the top
constexpr uint32_t kStoreWhole        = 0x3d800000;  // str q, [x, #n]
constexpr uint32_t kLoads             = 0x00400000;  // Turns each of those stores into its load.
constexpr uint32_t kPrefetch          = 0xf9800000;  // prfm pldl1keep, [x, #n]
constexpr uint32_t kScalesOffset      = 0x01000000;  // Without it, they are ldur, stur and prfum.
constexpr uint32_t kLoadRepeated      = 0x4d40c000;  // ld1r {v.16b}, [x]
constexpr uint32_t kStoreLane         = 0x0d000000;  // st1 {v.b}[n], [x]
constexpr uint32_t kDuplicate         = 0x4e040c00;  // dup v.4s, w
// clang-format on

uint32_t log2_of(uint32_t power) { return std::countr_zero(power); }

uint32_t store_of(int bytes) {
  return bytes == Assembler::kVectorBytes ? kStoreWhole : kStoreScalar | log2_of(bytes) << 30;
}

}  // namespace

Assembler::Assembler(int entries) : pointers_(std::min(entries, kPointers)) {
  add(kStackPointer, kStackPointer, -kPreservedBytes);
  transfer_preserved(false);
  frame_at_ = code_.size();
  append(kSubtractImmediate, kStackPointer, kStackPointer);
  constants_at_ = code_.size();
  append(kAddressOf, kConstants, 0);
  for (int entry = 0; entry < pointers_; ++entry) {
    access(kStorePointer | kLoads, kFirstPointer + entry, {kTable, 8 * entry}, 8);
  }
}

void Assembler::transfer_preserved(bool loads) {
  const auto pair = [&](uint32_t opcode, int number, int place) {
    append(opcode | (loads ? kLoads : 0) | place << 15 | (number + 1) << 10, number, kStackPointer);
  };
  for (int i = 0; i < 8; i += 2) pair(kStoreHalves, 8 + i, i);
  for (int i = 0; i < pointers_; i += 2) pair(kStorePointers, kFirstPointer + i, 8 + i);
}

void Assembler::set(int to, int32_t value) {
  const auto bits = static_cast<uint32_t>(value);
  const uint32_t fill = value < 0 ? 0xffff : 0;
  append((value < 0 ? kSetAmongOnes : kSetAmongZeros) | ((bits & 0xffff) ^ fill) << 5, to, 0);
  if (bits >> 16 != fill) append(kSetSecondWord | bits >> 16 << 5, to, 0);
}

void Assembler::add(int to, int from, int32_t value) {
  const auto size = static_cast<uint32_t>(std::abs(int64_t{value}));
  if (size >= 1 << 24) {
    set(kSpareNumber, value);
    return append(kAddExtended, to, from, kSpareNumber);
  }
  const uint32_t opcode = value < 0 ? kSubtractImmediate : kAddImmediate;
  if (size >= 4096) {
    append(opcode | kTimes4096 | size / 4096 << 10, to, from);
    from = to;
  }
  if (size % 4096 != 0 || from != to) append(opcode | size % 4096 << 10, to, from);
}

void Assembler::compare(int number, int32_t value) {
  if (value < 4096) return append(kCompareImmediate | value << 10, kZeroRegister, number);
  set(kSpareNumber, value);
  append(kCompareRegisters, kZeroRegister, number, kSpareNumber);
}

void Assembler::branch_back(uint32_t condition, size_t target) {
  code_.push_back(condition | (static_cast<uint32_t>(target - code_.size()) & 0x7ffff) << 5);
}

int Assembler::in_register(Address address) {
  if (address.offset == 0) return address.base;
  add(kSpareAddress, address.base, address.offset);
  return kSpareAddress;
}

void Assembler::access(uint32_t opcode, int number, Address address, int bytes) {
  const auto [base, offset] = address;
  if (offset >= 0 && offset % bytes == 0 && offset / bytes < 4096) {
    append(opcode | offset / bytes << 10, number, base);
  } else if (offset >= -256 && offset < 256) {
    append((opcode ^ kScalesOffset) | (offset & 0x1ff) << 12, number, base);
  } else {
    append(opcode, number, in_register(address));
  }
}

Address Assembler::constant(const Words& words) {
  const auto index = std::ranges::find(constants_, words) - constants_.begin();
  if (index == std::ssize(constants_)) constants_.push_back(words);
  return {kConstants, static_cast<int32_t>(index * kVectorBytes)};
}

Address Assembler::stack_slot(int index) {
  frame_bytes_ = std::max(frame_bytes_, (index + 1) * kVectorBytes);
  return {kStackPointer, index * kVectorBytes};
}

int Assembler::pointer(int entry, int spare) {
  if (entry < kPointers) return kFirstPointer + entry;
  access(kStorePointer | kLoads, spare, {kTable, 8 * entry}, 8);
  return spare;
}

int Assembler::cursor(int entry, uint32_t scale) {
  if (scale == 0 && entry < kPointers) return kFirstPointer + entry;
  auto found = std::ranges::find_if(cursors_, [&](const Cursor& cursor) {
    return cursor.entry == entry && cursor.scale == scale;
  });
  const bool is_known = found != cursors_.end();
  if (!is_known) found = std::ranges::min_element(cursors_, {}, &Cursor::last_use);
  *found = {entry, scale, ++cursor_uses_};
  const int number = kFirstCursor + static_cast<int>(found - cursors_.begin());
  if (is_known) return number;
  const int start = pointer(entry, number);
  if (std::has_single_bit(scale)) {
    append(kAddShifted | log2_of(scale) << 10, number, start, kColumn);
  } else if (scale != 0) {
    set(kSpareNumber, static_cast<int32_t>(scale));
    append(kAddProduct | start << 10, number, kColumn, kSpareNumber);
  }
  return number;
}

void Assembler::load(int to, Address from, int bytes) {
  access(store_of(bytes) | kLoads, to, from, bytes);
}

void Assembler::broadcast(int to, Address from, int bytes) {
  append(kLoadRepeated | log2_of(bytes) << 10, to, in_register(from));
}

void Assembler::broadcast_address(int to, Address address) {
  append(kDuplicate, to, in_register(address));
}

void Assembler::store(Address to, int from, int bytes) {
  auto done = static_cast<int>(std::bit_floor(static_cast<uint32_t>(bytes)));
  access(store_of(done), from, to, done);
  for (int piece = 4; piece > 0; piece /= 2) {
    if (bytes - done < piece) continue;
    // A lane is named by its first byte, whose top bit lies apart from the others.
    const uint32_t lane = done / 8 << 30 | log2_of(piece) << 14 | done % 8 << 10;
    append(kStoreLane | lane, from, in_register({to.base, to.offset + done}));
    done += piece;
  }
}

void Assembler::prefetch(int entry, int32_t scale, int32_t displacement, int count, int32_t step) {
  for (int i = 0; i < count; ++i) {
    // Any byte of a line will do, and a multiple of 8 fits in the instruction.
    const auto offset = static_cast<int32_t>((displacement + int64_t{i} * step) & -8);
    access(kPrefetch, 0, element(entry, scale, offset), 8);
  }
}

void Assembler::advance_pointer(int entry, int32_t bytes) {
  forget_cursors();
  const int number = pointer(entry, kFirstCursor);
  add(number, number, bytes);
  if (entry >= kPointers) access(kStorePointer, number, {kTable, 8 * entry}, 8);
}

void Assembler::reset_column() {
  forget_cursors();
  set(kColumn, 0);
}

void Assembler::for_columns(int32_t end, int32_t step, const Body& body) {
  if (end == 0) return;
  const size_t top = code_.size();
  forget_cursors();
  body();
  forget_cursors();
  add(kColumn, kColumn, step);
  if (end == step) return;
  compare(kColumn, end);
  branch_back(kIfLess, top);
}

void Assembler::while_rows(int32_t step, const Body& body) {
  code_.push_back(kBranch);  // To the test.
  const size_t top = code_.size();
  forget_cursors();
  body();
  forget_cursors();
  add(kRows, kRows, -step);
  code_[top - 1] |= code_.size() - (top - 1);
  compare(kRows, step);
  branch_back(kUnlessLess, top);
}

std::vector<uint8_t> Assembler::finish() {
  add(kStackPointer, kStackPointer, frame_bytes_);
  transfer_preserved(true);
  add(kStackPointer, kStackPointer, kPreservedBytes);
  code_.push_back(kReturn);
  if (frame_bytes_ > kMaxFrameBytes || 4 * code_.size() > kMaxCodeBytes) return {};
  code_[frame_at_] |= frame_bytes_ << 10;
  // A word of zeros is an undefined instruction.
  code_.resize((code_.size() + 15) / 16 * 16);
  code_[constants_at_] |= (code_.size() - constants_at_) << 5;
  for (const Words& words : constants_) code_.insert(code_.end(), words.begin(), words.end());
  std::vector<uint8_t> bytes(4 * code_.size());
  std::memcpy(bytes.data(), code_.data(), bytes.size());
  return bytes;
}

}  // namespace demitasse::kernels::jit::arm

// The x86-64 encodings that compiled loops need.
//
// A compiled function takes a table of pointers in rdi and a count of rows in rsi. It keeps the
// column in rcx, the first pointers in registers of their own, and any other in rax.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/codegen/emitter.h"

namespace demitasse::kernels::jit::x86 {

/// A vector instruction as the manuals list it.
struct Opcode {
  enum Prefix : uint8_t { kNone, k66, kF3, kF2 };
  enum Map : uint8_t { k0F = 1, k0F38, k0F3A };

  Prefix prefix;
  Map map;
  uint8_t byte;
  bool wide = false;
};

/// The operand that may be in memory.
struct Place {
  enum class Kind : uint8_t { kRegister, kMemory, kConstant };

  Kind kind;
  /// A register's number, or a displacement.
  int32_t value;
  /// In memory, the address is base + scale * rcx + displacement. The scale may be zero.
  int base = 0;
  uint32_t scale = 0;

  static Place in(int number) { return {Kind::kRegister, number}; }
  /// In the 128 bytes below the stack pointer, which a leaf function may use.
  static Place spare(int32_t offset) { return {Kind::kMemory, offset - 64, kStackPointer}; }

  static constexpr int kStackPointer = 4;
};

class Assembler : public Emitter {
 public:
  struct Options {
    /// The vector length. Zero means the full width.
    int bytes = 0;
    int mask = 0;
    std::optional<uint8_t> immediate;
  };

  /// With 64-byte vectors instructions have the EVEX prefix, and otherwise VEX.
  Assembler(int vector_bytes, int entries);

  int vector_bytes() const { return vector_bytes_; }
  bool has_masks() const { return vector_bytes_ == 64; }
  int register_count() const { return has_masks() ? 32 : 16; }

  /// `second` is zero for an instruction that has only two operands.
  void vector(Opcode opcode, int first, int second, Place third, const Options& options);
  void vector(Opcode opcode, int first, int second, Place third) {
    vector(opcode, first, second, third, {});
  }
  /// A whole vector.
  Place constant(const std::vector<uint32_t>& words);
  Place stack_slot(int index);
  /// table[entry] + scale * rcx + displacement. May overwrite rax.
  Place element(int entry, uint32_t scale, uint32_t displacement);
  /// For the start of a block, where rax may hold anything.
  void forget_rax() { entry_in_rax_ = -1; }

  /// eax = table[entry] + step * rcx + offset, wrapping.
  void load_position(int entry, uint32_t step, uint32_t offset);
  /// Sets mask register 1 to the first `count` bytes. Overwrites rax.
  void mask_first_bytes(int count);
  /// Copies 1, 2, 4 or 8 bytes through rdx.
  void copy(Place to, Place from, int bytes);

  /// Overwrites rax.
  void prefetch(int entry, int32_t scale, int32_t displacement, int count, int32_t step) override;
  void advance_pointer(int entry, int32_t bytes) override;
  void reset_column() override { append({0x31, 0xc9}); }  // xor ecx, ecx
  void for_columns(int32_t end, int32_t step, const Body& body) override;
  void while_rows(int32_t step, const Body& body) override;
  std::vector<uint8_t> finish() override;

 private:
  static constexpr uint8_t kIfLess = 0x8c;
  static constexpr uint8_t kUnlessLess = 0x8d;

  /// Where a constant's displacement is, and the end of the instruction that it is relative to.
  struct Reference {
    size_t at;
    size_t end;
    int32_t offset;
  };

  void append(std::initializer_list<int> bytes);
  void append(std::initializer_list<int> bytes, int32_t value);
  void write(size_t at, int32_t value);
  void jump(uint8_t condition, size_t target);
  void append_operands(int number, Place place, std::optional<uint8_t> immediate);

  void load_pointer(int number, int entry);

  int vector_bytes_;
  int entry_in_rax_ = -1;
  /// Where the size of the frame is in the code, and what it has to be.
  size_t frame_at_;
  int32_t frame_bytes_ = 0;
  std::vector<uint8_t> code_;
  std::vector<std::vector<uint32_t>> constants_;
  std::vector<Reference> references_;
};

}  // namespace demitasse::kernels::jit::x86

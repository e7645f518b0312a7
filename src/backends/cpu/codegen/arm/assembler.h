// The AArch64 encodings that compiled loops need.
//
//   x0, x1      The arguments: the table of pointers, and the count of rows
//   x2, x3      The column, and the address of the constants
//   x4 to x15   The addresses in the current column that were last needed
//   x16, x17    What the next instruction needs
//   x19 to x28  The table's first entries
//
// x18 belongs to the system on macOS and Windows. x29 and x30 are left alone, for backtraces.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/codegen/emitter.h"

namespace demitasse::kernels::jit::arm {

/// A general register plus a number of bytes.
struct Address {
  int base;
  int32_t offset;
};

class Assembler : public Emitter {
 public:
  static constexpr int kVectorRegisters = 32;
  static constexpr int kVectorBytes = 16;
  using Words = std::array<uint32_t, 4>;

  explicit Assembler(int entries);

  /// `opcode` is a whole instruction, with zeros for its registers.
  void vector(uint32_t opcode, int to, int first, int second = 0) {
    code_.push_back(opcode | second << 16 | first << 5 | to);
  }

  // An address is good until the next is asked for.
  Address constant(const Words& words);
  Address stack_slot(int index);
  /// table[entry] + scale * column + displacement
  Address element(int entry, uint32_t scale, int32_t displacement) {
    return {cursor(entry, scale), displacement};
  }

  /// The first 4, 8 or 16 bytes of a vector.
  void load(int to, Address from, int bytes);
  /// Repeats 1, 2 or 4 bytes until they fill the vector.
  void broadcast(int to, Address from, int bytes);
  /// The address itself in every lane, wrapping.
  void broadcast_address(int to, Address address);
  /// The first `bytes` of a vector.
  void store(Address to, int from, int bytes);

  void prefetch(int entry, int32_t scale, int32_t displacement, int count, int32_t step) override;
  void advance_pointer(int entry, int32_t bytes) override;
  void reset_column() override;
  void for_columns(int32_t end, int32_t step, const Body& body) override;
  void while_rows(int32_t step, const Body& body) override;
  std::vector<uint8_t> finish() override;

 private:
  /// What one of x4 to x15 holds: table[entry] + scale * column.
  struct Cursor {
    int entry = -1;
    uint32_t scale = 0;
    size_t last_use = 0;
  };

  void append(uint32_t opcode, int to, int first, int second = 0) {
    vector(opcode, to, first, second);
  }
  void set(int to, int32_t value);
  void add(int to, int from, int32_t value);
  void compare(int number, int32_t value);
  void branch_back(uint32_t condition, size_t target);
  /// `opcode` is the form with an unsigned offset, which counts in units of `bytes`.
  void access(uint32_t opcode, int number, Address address, int bytes);
  int in_register(Address address);
  /// table[entry], in its own register or else in `spare`.
  int pointer(int entry, int spare);
  int cursor(int entry, uint32_t scale);
  /// For when the column or a pointer changes, and where two paths meet.
  void forget_cursors() { cursors_.fill({}); }
  /// Stores or loads the registers that a function must preserve.
  void transfer_preserved(bool loads);

  int pointers_;
  std::array<Cursor, 12> cursors_;
  size_t cursor_uses_ = 0;
  /// Where the instructions are that `finish` completes.
  size_t frame_at_;
  size_t constants_at_;
  int32_t frame_bytes_ = 0;
  std::vector<uint32_t> code_;
  std::vector<Words> constants_;
};

}  // namespace demitasse::kernels::jit::arm

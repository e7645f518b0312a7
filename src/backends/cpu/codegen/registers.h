// Keeping a block's values in vector registers, and on the stack when those run out.
#pragma once

#include <vector>

#include "backends/cpu/codegen/block.h"

namespace demitasse::kernels::jit {

/// Writes the instructions that move whole vectors.
class Mover {
 public:
  /// From the value's stack slot if it has one, or else from where it lies in memory.
  virtual void fetch(int to, int value) = 0;
  virtual void spill(int slot, int from) = 0;
  virtual void copy(int to, int from) = 0;

 protected:
  ~Mover() = default;
};

/// Follows the operations of `order` one by one. What the current one has been handed stays put.
class Registers {
 public:
  Registers(const std::vector<Operation>& operations, const std::vector<int>& order, int count,
            Mover& mover);

  void advance();
  /// Ends the current operation's use of its operands, whose registers its result may then take.
  void release_operands();

  bool holds(int value) const { return values_[value].number >= 0; }
  /// Whether the current operation is the last to use the value.
  bool is_dying(int value) const { return values_[value].uses.front() == now_; }
  size_t remaining_uses(int value) const { return values_[value].uses.size(); }
  /// -1 unless it has been spilled.
  int slot_of(int value) const { return values_[value].slot; }
  int vacancies() const;

  int in_register(int value);
  /// A register for the result `value`.
  int take(int value);
  /// One that starts as a copy of `source`, or is its own if it is dying.
  int take_with(int value, int source);

 private:
  struct Value {
    /// The times of those that remain, latest first.
    std::vector<int> uses;
    int number = -1;
    int slot = -1;
  };

  int variable_lock(int value, int number);
  void evict_one();

  const std::vector<Operation>& operations_;
  const std::vector<int>& order_;
  Mover& mover_;
  int now_ = -1;
  std::vector<Value> values_;
  /// For each register, its value or -1, and when it was last handed out.
  std::vector<int> holders_;
  std::vector<int> touched_;
  /// For each stack slot, when its value is last used.
  std::vector<int> slots_;
};

}  // namespace demitasse::kernels::jit

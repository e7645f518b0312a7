#include "backends/cpu/codegen/registers.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace demitasse::kernels::jit {

Registers::Registers(const std::vector<Operation>& operations, const std::vector<int>& order,
                     int count, Mover& mover)
    : operations_(operations),
      order_(order),
      mover_(mover),
      values_(operations.size()),
      holders_(count, -1),
      touched_(count, -1) {
  for (auto time = static_cast<int>(order.size()); time-- > 0;) {
    for (const int operand : operations[order[time]].operands) {
      if (operand >= 0) values_[operand].uses.push_back(time);
    }
  }
}

void Registers::advance() { ++now_; }

int Registers::vacancies() const { return static_cast<int>(std::ranges::count(holders_, -1)); }

void Registers::release_operands() {
  for (const int operand : operations_[order_[now_]].operands) {
    if (operand < 0) continue;
    Value& value = values_[operand];
    value.uses.pop_back();
    if (value.uses.empty() && holds(operand)) holders_[std::exchange(value.number, -1)] = -1;
  }
}

int Registers::variable_lock(int value, int number) {
  if (holders_[number] >= 0) values_[holders_[number]].number = -1;
  holders_[number] = value;
  touched_[number] = now_;
  return values_[value].number = number;
}

/// Takes the value that is needed last, among those that need no store if there are any.
void Registers::evict_one() {
  const auto rank = [&](int number) {
    const Value& value = values_[holders_[number]];
    const bool has_home = value.slot >= 0 || lies_in_memory(operations_[holders_[number]].code);
    return std::tuple(touched_[number] != now_, has_home, value.uses.back());
  };
  int victim = 0;
  for (int number = 1; number < std::ssize(holders_); ++number) {
    if (rank(number) > rank(victim)) victim = number;
  }
  Value& value = values_[holders_[victim]];
  if (!std::get<1>(rank(victim))) {
    const auto vacant = std::ranges::find_if(slots_, [&](int last) { return last < now_; });
    value.slot = static_cast<int>(vacant - slots_.begin());
    (vacant == slots_.end() ? slots_.emplace_back() : *vacant) = value.uses.front();
    mover_.spill(value.slot, victim);
  }
  value.number = holders_[victim] = -1;
}

int Registers::take(int value) {
  if (vacancies() == 0) evict_one();
  return variable_lock(value, static_cast<int>(std::ranges::find(holders_, -1) - holders_.begin()));
}

int Registers::in_register(int value) {
  if (!holds(value)) mover_.fetch(take(value), value);
  touched_[values_[value].number] = now_;
  return values_[value].number;
}

int Registers::take_with(int value, int source) {
  if (!holds(source)) {
    mover_.fetch(take(value), source);
  } else if (const int from = in_register(source); is_dying(source)) {
    variable_lock(value, from);
  } else {
    mover_.copy(take(value), from);
  }
  return values_[value].number;
}

}  // namespace demitasse::kernels::jit

#include "backends/cpu/codegen/block.h"

#include <algorithm>

namespace demitasse::kernels::jit {
namespace {

/// How far each copy runs behind the one before, as a share of its operations. The copies then want
/// different units at any moment, and their peak needs for registers do not coincide.
constexpr double kLag = 0.06;

}  // namespace

size_t Block::Hash::operator()(const Operation& operation) const {
  size_t hash = (static_cast<size_t>(operation.code) << 32 | operation.immediate) * 31;
  for (const int operand : operation.operands) hash = hash * 1000003 + operand;
  return hash * 61 + operation.entry;
}

bool Block::is_constant(int position, uint32_t bits) const {
  return operations_[position].code == Code::kConstant && operations_[position].immediate == bits;
}

int Block::negated_by(int position) const {
  const Operation& operation = operations_[position];
  const bool negates = operation.code == Code::kXor && is_constant(operation.operands[1], 1U << 31);
  return negates ? operation.operands[0] : -1;
}

void Block::absorb_negations(Operation& operation) const {
  auto& [a, b, c, unused] = operation.operands;
  if (negated_by(a) >= 0) {
    a = negated_by(a);
    operation.code = Code::kSubtractProduct;
  } else if (negated_by(c) >= 0) {
    c = negated_by(c);
    operation.code = Code::kMultiplySubtract;
  }
}

/// A choice by a bool, which is itself a choice between two constants, compares directly.
void Block::absorb_flag(Operation& operation) const {
  auto& [a, b, if_zero, otherwise] = operation.operands;
  const Operation& flag = operations_[a];
  if (operation.detail != kEqualInts || !is_constant(b, 0) || flag.code != Code::kChoose) return;
  for (const int zero : {2, 3}) {
    if (!is_constant(flag.operands[zero], 0) || !is_constant(flag.operands[5 - zero], 1)) continue;
    if (zero == 3) std::swap(if_zero, otherwise);
    a = flag.operands[0];
    b = flag.operands[1];
    operation.detail = flag.detail;
  }
}

/// The maximum or minimum with a constant needs no test for a NaN in the other operand.
void Block::absorb_bound(Operation& operation) const {
  const auto [a, b, if_nan, otherwise] = operation.operands;
  const Operation& extreme = operations_[otherwise];
  if (operation.detail != kUnequal || b != a || if_nan != a || extreme.operands[0] != a ||
      (extreme.code != Code::kLarger && extreme.code != Code::kSmaller)) {
    return;
  }
  const int bound = extreme.operands[1];
  if (operations_[bound].code != Code::kConstant) return;
  const uint32_t magnitude = operations_[bound].immediate & 0x7fffffff;
  if (magnitude >= 0x00800000 && magnitude <= 0x7f800000) {
    operation = {extreme.code, {bound, a, -1, -1}};
  } else if (magnitude == 0) {
    // Zeros of either sign are equal, and the bound's must win.
    const bool from_below = extreme.code == Code::kLarger;
    operation.operands = {from_below ? a : bound, from_below ? bound : a, bound, a};
    operation.detail = kLessOrEqual;
  }
}

bool Block::gives_bfloat16(const Operation& operation) const {
  const auto [a, b, c, d] = operation.operands;
  switch (operation.code) {
    case Code::kConstant:
      return (operation.immediate & 0xffff) == 0;
    case Code::kWidenBFloat16:
      return true;
    case Code::kShiftLeft:
      return operation.immediate >= 16;
    case Code::kShuffleBytes:
      return operations_[b].code == Code::kWideningShuffle;
    case Code::kAnd:
      return fits_bfloat16(a) || fits_bfloat16(b);
    case Code::kXor:
    case Code::kLarger:
    case Code::kSmaller:
    case Code::kMaximum:
    case Code::kMinimum:
      return fits_bfloat16(a) && fits_bfloat16(b);
    case Code::kChoose:
      return fits_bfloat16(c) && fits_bfloat16(d);
    default:
      return false;
  }
}

int Block::add(Operation operation) {
  if (operation.code == Code::kMultiplyAdd) absorb_negations(operation);
  if (operation.code == Code::kChoose) absorb_flag(operation);
  if (operation.code == Code::kChoose) absorb_bound(operation);
  if (operation.code == Code::kMultiplyInts && is_constant(operation.operands[1], 1)) {
    return operation.operands[0];
  }
  const auto [known, is_new] = positions_.try_emplace(operation, operations_.size());
  if (is_new) {
    operations_.push_back(operation);
    copies_.push_back(copy_);
    fits_bfloat16_.push_back(gives_bfloat16(operation));
  }
  return known->second;
}

std::vector<int> Block::schedule() const {
  std::vector<bool> needed(operations_.size());
  std::vector<int> order;
  for (auto position = static_cast<int>(operations_.size()); position-- > 0;) {
    const Operation& operation = operations_[position];
    if (!needed[position] && operation.code != Code::kStore) continue;
    if (!lies_in_memory(operation.code)) order.push_back(position);
    for (const int operand : operation.operands) {
      if (operand >= 0) needed[operand] = true;
    }
  }
  std::ranges::reverse(order);
  const int copies = *std::ranges::max_element(copies_) + 1;
  const double lag = kLag * static_cast<double>(order.size()) / copies;
  std::vector<double> clocks(copies);
  for (int copy = 0; copy < copies; ++copy) clocks[copy] = copy * lag;
  std::vector<double> times(operations_.size());
  for (const int position : order) {
    double& clock = clocks[copies_[position]];
    for (const int operand : operations_[position].operands) {
      if (operand >= 0) clock = std::max(clock, times[operand]);
    }
    times[position] = clock++;
  }
  std::ranges::stable_sort(order, {}, [&](int position) { return times[position]; });
  return order;
}

}  // namespace demitasse::kernels::jit

// Mutable state: weights, optimizer slots, metrics, random seeds.
#pragma once

#include <memory>

#include "demitasse/tensor.h"

namespace demitasse {

namespace ir {
class VariableState;
}

/// A handle on a cell that holds a tensor of one fixed type; copies share the cell.
///
/// A function under `jit` may read and assign variables freely. They become the state of its
/// compiled program, which updates them in place once nothing else in the call can fail.
class Variable {
 public:
  /// `initial` must have values: inside `jit`, make it under an `EagerScope`.
  explicit Variable(const Tensor& initial);

  const TensorType& type() const;
  /// A snapshot, which later assignments leave unchanged.
  Tensor read() const;
  /// `value` must have this variable's type. No gradient flows through an assignment.
  void assign(const Tensor& value) const;

 private:
  friend class ir::VariableState;
  explicit Variable(std::shared_ptr<ir::VariableState> state) : state_(std::move(state)) {}

  std::shared_ptr<ir::VariableState> state_;
};

}  // namespace demitasse

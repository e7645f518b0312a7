#include "base/message.h"
#include "ir/trace.h"
#include "ir/variable_state.h"

namespace demitasse {
namespace {

using ir::TensorState;
using ir::VariableState;

const std::shared_ptr<Buffer>& values_of(const Tensor& tensor, std::string_view op) {
  if (!tensor.has_values()) {
    fail<TraceError>(op, "a variable needs values, but this ", tensor.type(),
                     " is being traced for a compiled program and has none");
  }
  return TensorState::of(tensor).buffer;
}

}  // namespace

Tensor ir::snapshot(const Variable& variable) {
  const VariableLock variable_lock({&variable, 1}, {});
  const VariableState& state = VariableState::of(variable);
  return tensor_over(variable.type(), state.buffer, true, state.loss_scale);
}

void ir::overwrite(const Variable& variable, const Tensor& value) {
  const auto& buffer = values_of(value, "assign");
  const VariableLock variable_lock({}, {&variable, 1});
  VariableState& state = VariableState::of(variable);
  state.buffer = buffer;
  state.loss_scale = TensorState::of(value).loss_scale;
  ++state.version;
}

Variable::Variable(const Tensor& initial) : state_(std::make_shared<VariableState>()) {
  state_->type = initial.type();
  state_->buffer = values_of(initial, "variable");
  state_->loss_scale = TensorState::of(initial).loss_scale;
}

const TensorType& Variable::type() const { return state_->type; }

Tensor Variable::read() const {
  ir::Trace* trace = ir::Trace::current();
  return trace != nullptr ? trace->read(*this) : ir::snapshot(*this);
}

void Variable::assign(const Tensor& value) const {
  if (value.shape() != type().shape) {
    fail("assign", "a ", value.type(), " does not fit a variable of type ", type());
  }
  if (value.dtype() != type().dtype) {
    fail<TypeError>("assign", "a ", value.type(), " does not fit a variable of type ", type());
  }
  if (ir::Trace* trace = ir::Trace::current()) {
    trace->assign(*this, value);
  } else {
    ir::overwrite(*this, value);
  }
}

}  // namespace demitasse

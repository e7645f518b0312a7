#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "base/message.h"
#include "base/shape.h"
#include "ir/tensor_state.h"
#include "ir/trace.h"

namespace demitasse {
namespace {

using ir::TensorState;

template <typename Number>
TensorState scalar_state(Number value, DType dtype) {
  TensorState state{.type = {dtype, {}}, .buffer = std::make_shared<Buffer>(size_of(dtype))};
  write_element(state.buffer->data(), dtype, 0, value);
  return state;
}

template <typename Number>
Tensor weak_scalar(Number value, DType dtype) {
  TensorState state = scalar_state(value, dtype);
  state.weak = value;
  return std::move(state).into_tensor();
}

}  // namespace

Tensor Tensor::weak(bool value) { return weak_scalar(value, DType::kBool); }
Tensor Tensor::weak(double value) { return weak_scalar(value, DType::kFloat32); }

Tensor Tensor::weak(int64_t value) {
  return weak_scalar(value, value == static_cast<int32_t>(value) ? DType::kInt32 : DType::kInt64);
}

Tensor Tensor::from_data(const void* data, Shape shape, DType dtype) {
  check_shape("tensor", shape);
  TensorType type{dtype, std::move(shape)};
  auto buffer = std::make_shared<Buffer>(byte_count(type));
  if (buffer->size() > 0) std::memcpy(buffer->data(), data, buffer->size());
  return ir::tensor_over(std::move(type), std::move(buffer));
}

Tensor Tensor::from_values(const std::vector<double>& values, Shape shape, DType dtype) {
  check_shape("tensor", shape);
  const int64_t count = element_count(shape);
  if (count != std::ssize(values)) {
    fail("tensor", values.size(), " values do not fill the shape ", shape);
  }
  TensorType type{dtype, std::move(shape)};
  auto buffer = std::make_shared<Buffer>(byte_count(type));
  for (int64_t i = 0; i < count; ++i) write_element(buffer->data(), dtype, i, values[i]);
  return ir::tensor_over(std::move(type), std::move(buffer));
}

const TensorType& Tensor::type() const { return TensorState::of(*this).type; }
int64_t Tensor::dim(int64_t axis) const { return shape()[normalize_axis("dim", axis, rank())]; }
int64_t Tensor::size() const { return element_count(shape()); }
bool Tensor::is_weak() const { return TensorState::of(*this).weak.index() != 0; }
bool Tensor::has_values() const { return TensorState::of(*this).buffer != nullptr; }

const void* Tensor::data() const {
  if (!has_values()) {
    fail<TraceError>("read", "the values of a ", type(),
                     " are needed, but it is being traced for a compiled program and has none");
  }
  return state_->buffer->data();
}

std::vector<double> Tensor::to_vector() const {
  const void* elements = data();
  std::vector<double> values(size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = read_element<double>(elements, dtype(), i);
  }
  return values;
}

double Tensor::item() const {
  if (size() != 1) fail("item", "a ", type(), " does not have exactly one element");
  return read_element<double>(data(), dtype(), 0);
}

namespace ir {

const TensorState& TensorState::of(const Tensor& tensor) {
  if (!tensor.state_) fail("tensor", "an undefined tensor was given where one is needed");
  return *tensor.state_;
}

Tensor TensorState::into_tensor() && {
  Tensor tensor;
  tensor.state_ = std::make_shared<const TensorState>(std::move(*this));
  return tensor;
}

Tensor tensor_over(TensorType type, std::shared_ptr<Buffer> buffer, bool varies,
                   LossScaleTag loss_scale) {
  return TensorState{.type = std::move(type),
                     .buffer = std::move(buffer),
                     .varies = varies,
                     .loss_scale = loss_scale}
      .into_tensor();
}

Types types_of(const Tensors& tensors) {
  Types types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

Tensor strengthen(const Tensor& weak, DType dtype) {
  return std::visit(
      [&]<typename T>(T number) -> Tensor {
        if constexpr (std::is_same_v<T, std::monostate>) {
          fail<Error>("strengthen", "a ", weak.type(), " is not a plain number");
        } else {
          return scalar_state(number, dtype).into_tensor();
        }
      },
      TensorState::of(weak).weak);
}

Tensor with_logits(const Tensor& probabilities, Logits logits) {
  TensorState state = TensorState::of(probabilities);
  state.logits = std::move(logits);
  return std::move(state).into_tensor();
}

std::optional<double> constant_value(const Tensor& tensor) {
  const TensorState& state = TensorState::of(tensor);
  if (const auto* number = std::get_if<double>(&state.weak)) return *number;
  const Trace* trace = Trace::current();
  if (!state.buffer || tensor.size() != 1 || (trace != nullptr && trace->owns(tensor))) {
    return std::nullopt;
  }
  return tensor.item();
}

bool are_one_value(const Tensor& a, const Tensor& b) {
  const TensorState &first = TensorState::of(a), &second = TensorState::of(b);
  return first.trace != 0 && first.trace == second.trace && first.value == second.value;
}

std::optional<Call> producer(const Tensor& tensor) {
  const Trace* trace = Trace::current();
  if (trace == nullptr || !trace->owns(tensor)) return std::nullopt;
  const Node& node = trace->graph().producer(TensorState::of(tensor).value);
  if (node.is(kParameter) || trace->is_sealed(TensorState::of(tensor).value)) return std::nullopt;
  Tensors operands = trace->tensors_of(node.operands);
  const bool forgotten = trace->mode() == Trace::Mode::kRecording &&
                         !std::ranges::all_of(operands, &Tensor::has_values);
  if (forgotten) return std::nullopt;
  return Call{node.op, std::move(operands), node.attributes};
}

std::optional<Call> producer(const Tensor& tensor, const Op& op) {
  const Trace* trace = Trace::current();
  if (trace == nullptr || !trace->owns(tensor)) return std::nullopt;
  if (!trace->graph().producer(TensorState::of(tensor).value).is(op)) return std::nullopt;
  return producer(tensor);
}

}  // namespace ir
}  // namespace demitasse

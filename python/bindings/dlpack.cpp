// Exchanging tensors with other libraries.
#include <nanobind/ndarray.h>

#include <cstring>

#include "base/message.h"
#include "base/shape.h"
#include "bindings.h"

namespace demitasse::python {
namespace {

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::kBool       ? Code::Bool
                    : dtype == DType::kBFloat16 ? Code::Bfloat
                    : is_float(dtype)           ? Code::Float
                    : is_unsigned(dtype)        ? Code::UInt
                                                : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

Tensor from_dlpack(const nb::ndarray<nb::ro>& array) {
  if (array.device_type() != nb::device::cpu::value)
    fail("from_dlpack", "the array is not in the host's memory");
  auto dtype = DType::kBool;
  while (dlpack_type(dtype) != array.dtype()) {
    if (dtype == DType::kFloat64)
      fail<TypeError>("from_dlpack", "the elements are not real numbers or bools");
    dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
  }
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const Strides strides(array.stride_ptr(), array.stride_ptr() + array.ndim()),
      dense = dense_strides(shape);
  if (strides == dense) return Tensor::from_data(array.data(), shape, dtype);
  std::vector<std::byte> packed(array.nbytes());
  const int64_t bytes = bytes_of(dtype);
  for (int64_t i = 0; i < element_count(shape); ++i) {
    int64_t at = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      at += i / dense[axis] % shape[axis] * strides[axis];
    std::memcpy(&packed[i * bytes], static_cast<const std::byte*>(array.data()) + at * bytes,
                bytes);
  }
  return Tensor::from_data(packed.data(), shape, dtype);
}

/// An object with `__dlpack__`, over the tensor's memory.
template <typename... Access>
nb::ndarray<nb::array_api, Access...> view_of(const Tensor& tensor) {
  auto* held = new Tensor(tensor);
  const nb::capsule owner(held, [](void* done) noexcept { delete static_cast<Tensor*>(done); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return {const_cast<void*>(held->data()), shape.size(),          shape.data(), owner, nullptr,
          dlpack_type(tensor.dtype()),     nb::device::cpu::value};
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("from_dlpack", from_dlpack);
  module.def("dlpack_view", view_of<nb::ro>);
  module.def("dlpack_copy", [](const Tensor& x) {
    return view_of<>(Tensor::from_data(x.data(), x.shape(), x.dtype()));
  });
}

}  // namespace demitasse::python

// Tensors and variables, and copying between them and Python's buffers.
#include <array>
#include <cstring>

#include "bindings.h"
#include "ir/tensor_state.h"
#include "loss_scale.h"

namespace demitasse::python {
namespace {

constexpr size_t kDTypeCount = static_cast<size_t>(DType::kFloat64) + 1;
std::array<PyObject*, kDTypeCount> dtype_names;
PyTypeObject* tensor_class = nullptr;

/// The bytes of a row-major array. It asks for no format, because bfloat16 has none.
class Bytes {
 public:
  Bytes(nb::handle array, int flags, const TensorType& type) {
    if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_C_CONTIGUOUS | flags) != 0) {
      throw nb::python_error();
    }
    if (Shape(view_.shape, view_.shape + view_.ndim) != type.shape ||
        static_cast<size_t>(view_.itemsize) != size_of(type.dtype)) {
      PyBuffer_Release(&view_);
      throw ValueError("the array does not hold " + to_string(type));
    }
  }
  ~Bytes() { PyBuffer_Release(&view_); }
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;

  void* data() const { return view_.buf; }
  size_t size() const { return static_cast<size_t>(view_.len); }

 private:
  Py_buffer view_{};
};

/// Below this, a copy is over sooner than another thread could take the GIL and hand it back.
constexpr size_t kLongCopyBytes = size_t{1} << 20;

Tensor from_array(nb::handle array, const Shape& shape, DType dtype) {
  const Bytes bytes(array, 0, {dtype, shape});
  std::optional<nb::gil_scoped_release> unlocked;
  if (bytes.size() >= kLongCopyBytes) unlocked.emplace();
  return Tensor::from_data(bytes.data(), shape, dtype);
}

void copy_to_array(const Tensor& tensor, nb::handle array) {
  const Bytes bytes(array, PyBUF_WRITABLE, tensor.type());
  const void* data = tensor.data();
  note_export(tensor);
  if (bytes.size() > 0) std::memcpy(bytes.data(), data, bytes.size());
}

nb::object shape_tuple(const Tensor& tensor) {
  nb::list extents;
  for (const int64_t extent : tensor.shape()) extents.append(extent);
  return nb::steal(PyList_AsTuple(extents.ptr()));
}

}  // namespace

bool read_operand(nb::handle source, Tensor& tensor) noexcept {
  PyObject* object = source.ptr();
  if (Py_TYPE(object) == tensor_class) {
    if (!nb::inst_ready(source)) return false;
    tensor = *nb::inst_ptr<Tensor>(source);
  } else if (source.is_none()) {
    tensor = Tensor();
  } else if (PyBool_Check(object)) {
    tensor = object == Py_True;
  } else if (PyFloat_Check(object)) {
    tensor = PyFloat_AsDouble(object);
  } else if (PyLong_Check(object)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0) return false;
    tensor = number;
  } else {
    return false;
  }
  return true;
}

bool read_operands(nb::handle source, Tensors& tensors) noexcept {
  PyObject* sequence = source.ptr();
  const bool is_list = PyList_Check(sequence);
  if (!is_list && !PyTuple_Check(sequence)) return false;
  tensors.resize(is_list ? PyList_Size(sequence) : PyTuple_Size(sequence));
  const auto item = is_list ? PyList_GetItem : PyTuple_GetItem;
  for (Py_ssize_t i = 0; i < std::ssize(tensors); ++i) {
    if (!read_operand(item(sequence, i), tensors[i])) return false;
  }
  return true;
}

bool read_dtype(nb::handle source, DType& dtype) noexcept {
  if (!PyUnicode_Check(source.ptr())) return false;
  for (size_t i = 0; i < kDTypeCount; ++i) {
    if (PyUnicode_Compare(source.ptr(), dtype_names[i]) == 0) {
      dtype = static_cast<DType>(i);
      return true;
    }
  }
  return false;
}

nb::handle dtype_name(DType dtype) { return dtype_names[static_cast<size_t>(dtype)]; }

void bind_tensor(nb::module_& module) {
  nb::list names;
  for (size_t i = 0; i < kDTypeCount; ++i) {
    const std::string name(name_of(static_cast<DType>(i)));
    dtype_names[i] = PyUnicode_InternFromString(name.c_str());
    names.append(nb::handle(dtype_names[i]));
  }
  module.attr("DTYPES") = names;

  nb::class_<Tensor> tensor(module, "Tensor", nb::dynamic_attr(), nb::is_weak_referenceable());
  tensor_class = reinterpret_cast<PyTypeObject*>(tensor.ptr());
  tensor.def_prop_ro("shape", shape_tuple)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("ndim", &Tensor::rank)
      .def_prop_ro("size", &Tensor::size)
      .def_prop_ro("has_values", &Tensor::has_values);
  module.def("is_on_host", [](const Tensor& x) {
    return x.has_values() && ir::TensorState::of(x).buffer->is_on_host();
  });
  module.def("from_array", from_array);
  module.def("copy_to_array", copy_to_array);

  // Reads and writes may have to wait for a program that another thread is running.
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Variable>(module, "Variable")
      .def(nb::init<const Tensor&>())
      .def("read", &Variable::read, Unlocked())
      .def("assign", &Variable::assign, Unlocked());
}

}  // namespace demitasse::python

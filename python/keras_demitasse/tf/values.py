"""Arguments as TensorFlow takes them: unlike Keras, it keeps the 64 bits of an array."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import convert
from keras_demitasse.src.compat.names import KerasVariable, floatx
from keras_demitasse.src.complex_tensor import ComplexTensor
from keras_demitasse.src.convert import FLOATS, NUMPY_DTYPES, Ints, Value, convert_to_tensor
from keras_demitasse.src.host import Text
from keras_demitasse.tf.types import as_dtype

WIDE = ("float64", "int64", "uint64")
_NUMBERS = (float, int, bool)
_FLOAT32_OVERFLOW = 2.0**128
_HOST_VALUES = (list, tuple, np.ndarray, np.generic)


def type_name(dtype: Any) -> str:
    return convert.dtype_name(as_dtype(dtype).name)


def tensor(x: Value, dtype: Any = None) -> Tensor:
    if dtype is not None:
        return convert_to_tensor(x, type_name(dtype))
    if type(x) is Tensor:
        return x
    if isinstance(x, (list, tuple)):
        if convert.holds_tensors(x):
            return engine.stack(promoted(x), 0)
        with np.errstate(over="raise"):  # A Python float must not become infinite in float32.
            return convert_to_tensor(x, _infer_list_dtype(x))
    if type(x) is float and _FLOAT32_OVERFLOW <= abs(x) < math.inf and floatx() == "float32":
        raise ValueError(f"{x} is out of range for float32. Pass `dtype=tf.float64`.")
    if hasattr(x, "to_numpy"):
        x = x.to_numpy()
    own = getattr(getattr(x, "dtype", None), "name", None)
    return convert_to_tensor(x, own if own in WIDE else None)


# For an op that has a parameter of that name.
as_tensor = tensor


def _infer_list_dtype(values: Value) -> str | None:
    """A list that starts with a 64-bit array, scalar or TensorFlow tensor keeps that width."""
    first = values
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    if getattr(getattr(first, "dtype", None), "name", None) not in WIDE:
        is_uint32_array = isinstance(first, np.ndarray) and first.dtype == "uint32"
        if not isinstance(first, np.integer) and not is_uint32_array:
            return None
        # TensorFlow takes these for Python integers.
        array = np.asarray(values)
        is_integer = array.dtype.kind in "iu"
        return ("int32" if _can_represent("int32", array) else "int64") if is_integer else None
    return np.asarray(values).dtype.name


def get_kind_order(dtype: str) -> int:
    """A value converts implicitly only to a dtype of the same kind, or of a later one."""
    return 0 if dtype == "bool" else 1 if "int" in dtype else 2 if "float" in dtype else 3


def operands(*values: Value) -> list[Any]:
    """A number stays weak. An array or a list takes the dtype of the first tensor or operand."""
    tensors = [
        None
        if type(x) in _NUMBERS or (is_host_value(x) and not is_list_of_tensors(x))
        else tensor(x)
        for x in values
    ]
    first = next((x for x in tensors if x is not None), None)
    if first is None:
        if all(type(x) in _NUMBERS for x in values):
            return convert.promoted(values)
        first = tensors[0] = tensor(values[0])
    pairs = zip(tensors, values, strict=True)
    return [convert_operand(value, first.dtype) if x is None else x for x, value in pairs]


def check_float32_range(value: Value, converted: Any) -> None:
    """For an argument that TensorFlow converts without a dtype, which rejects an overflow."""
    is_list = isinstance(value, (list, tuple)) and not is_list_of_tensors(value)
    if is_list and converted.dtype == "float32":
        tensor(value)


def is_host_value(x: Any) -> bool:
    return isinstance(x, _HOST_VALUES)


def is_list_of_tensors(x: Value) -> bool:
    return isinstance(x, (list, tuple)) and convert.holds_tensors(x)


def convert_operand(x: Value, dtype: str) -> Any:
    """A number or a host value for an op on `dtype`. One that `dtype` cannot hold will promote."""
    if isinstance(x, np.generic) and x.dtype.name in NUMPY_DTYPES:
        x = x.item()
    if type(x) in _NUMBERS:
        return tensor(np.uint64(x)) if type(x) is int and 2**63 <= x < 2**64 else x
    if dtype in FLOATS or is_list_of_tensors(x):
        return convert_to_tensor(x, dtype if dtype in FLOATS else None)
    array = np.asarray(x)
    if dtype == "uint64" and array.size and array.dtype.kind == "f" and array.max() >= 2**63:
        return convert_to_tensor(x, dtype)  # Python integers, which NumPy took for floats.
    return convert_to_tensor(array, dtype if _can_represent(dtype, array) else None)


def _can_represent(dtype: str, array: np.ndarray) -> bool:
    if array.size == 0 or array.dtype == bool:
        return True
    if dtype == "bool" or array.dtype.kind not in "iu":
        return False
    limits = np.iinfo(dtype)
    return limits.min <= int(array.min()) and int(array.max()) <= limits.max


def promoted(values: Iterable[Value]) -> list[Tensor]:
    given = operands(*values)
    dtype = engine.result_type(given)
    return [convert_to_tensor(x, dtype) for x in given]


def convert_separately(values: Iterable[Value]) -> list[Tensor]:
    """Like `promoted`, for an op whose arguments TensorFlow converts one by one."""
    tensors = promoted(values := list(values))
    for value, converted in zip(values, tensors, strict=True):
        check_float32_range(value, converted)
    return tensors


def convert_complex_arguments(arguments: Any) -> Any:
    """Complex host values take the dtype of a complex tensor beside them, or else their own."""

    def list_leaves(x: Any) -> list[Any]:
        items = x.values() if type(x) is dict else x if type(x) in (list, tuple) else None
        return [x] if items is None else [leaf for item in items for leaf in list_leaves(item)]

    def convert_leaves(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(convert_leaves, x))
        if type(x) is dict:
            return {key: convert_leaves(value) for key, value in x.items()}
        return convert.convert_to_complex(x, dtype) if convert.is_complex(x) else x

    def get_priority(x: Any) -> int:
        return 0 if isinstance(x, (ComplexTensor, KerasVariable)) else 2

    leaves = list_leaves(arguments)
    candidates = [
        (get_priority(x), as_dtype(getattr(x, "dtype", "complex128")).name)
        for x in leaves
        if convert.is_complex(x)
    ]
    candidates += [
        (1, "complex128" if x.dtype == "float64" else "complex64")
        for x in leaves
        if type(x) is Tensor and x.dtype in FLOATS
    ]
    dtype = min(candidates, key=lambda candidate: candidate[0])[1]
    return convert_leaves(arguments)


def get_shape(x: Value) -> tuple[int, ...]:
    has_shape = isinstance(x, (Tensor, KerasVariable, ComplexTensor, Text))
    return tuple(x.shape if has_shape else tensor(x).shape)


def check_shape_prefix(
    op: str, name: str, shape: tuple[int, ...], prefix_name: str, prefix: tuple[int, ...]
) -> None:
    if shape[: len(prefix)] != prefix:
        raise ValueError(
            f"{op}: the shape {shape} of `{name}` must start with {prefix}, from `{prefix_name}`."
        )


def integers(values: Ints) -> list[int]:
    """Also takes a list with tensors of one element among its numbers."""
    if isinstance(values, Iterable) and not hasattr(values, "dtype"):
        return [n for value in values for n in convert.ints(value)]
    return convert.ints(values)


def integer(value: Ints) -> int:
    numbers = integers(value)
    if len(numbers) != 1:
        raise ValueError(f"Expected one integer, but received {numbers}.")
    return numbers[0]


def axes(axis: Ints) -> list[int] | None:
    return None if axis is None else integers(axis)


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else convert_to_tensor(x, type_name(dtype))


def take_range(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    return engine.slice(x, [*[(None, None, 1)] * (axis % x.ndim), (start, stop, step)])


def check_indices(op: str, indices: Value, size: int) -> Tensor:
    """`indices` as int64. One that is not in [0, size) raises IndexError when the op runs."""
    indices = tensor(indices)
    if indices.size == 0:  # An empty list converts to float32.
        return engine.cast(indices, "int64")
    return engine.check_range(f"tf.{op}(indices)", indices, size)

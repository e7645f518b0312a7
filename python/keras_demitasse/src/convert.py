"""Turning what Keras and its users pass into what the engine takes, and tensors into arrays."""

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import casts, pipelines, tapes
from keras_demitasse.src.compat.names import KerasVariable, floatx, standardize_dtype, x64_mode
from keras_demitasse.src.complex_tensor import PARTS, ComplexTensor
from keras_demitasse.src.float8 import Float8Tensor
from keras_demitasse.src.host import Text
from keras_demitasse.src.whole_numbers import after_cast

# A tensor, a variable, an array, a number, or nested lists of these.
Value: TypeAlias = Any
# One integer or several, which may be NumPy's or held in tensors; for axes, None means all.
Ints: TypeAlias = Any
DType: TypeAlias = Any

NUMPY_DTYPES = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in engine.DTYPES
}
FLOATS = frozenset(("float16", "bfloat16", "float32", "float64"))
HALVES = frozenset(("float16", "bfloat16"))
_NAMES = {dtype: name for name, dtype in NUMPY_DTYPES.items()}
_NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32"}
_NUMBERS = (float, int, bool)
# The 64-bit dtypes that a model's input data keeps. Narrowing the others as they arrive is faster:
# float64 joins once a layer has that dtype, and the integers under the launcher.
KEPT_INPUT_DTYPES: set[str] = set()


class NotReal(TypeError):
    """Complex numbers, strings, or what only TensorFlow can hold. Some callers have another way."""


def dtype_name(dtype: DType) -> str:
    """The engine's name for a type in any spelling that Keras accepts. None means floatx."""
    if type(dtype) is str and dtype in NUMPY_DTYPES:
        return dtype
    name: str = standardize_dtype(dtype)
    if name not in NUMPY_DTYPES:
        raise NotReal(f"This op of the demitasse backend takes no {name} tensors.")
    return name


def narrow(x: Tensor, *operands: Tensor | float) -> Tensor:
    """`x`, the result of promoting `operands`, is 64-bit only as `result_type` of Keras says."""
    dtype = x.dtype
    if dtype not in _NARROWER or dtype == floatx():
        return x
    dtypes = {operand.dtype for operand in operands if type(operand) is Tensor}
    is_weak = "float64" not in dtypes and any(type(operand) is float for operand in operands)
    if is_weak or dtypes.isdisjoint(_NARROWER) or x64_mode() == "off":
        return engine.cast(x, _NARROWER[dtype])
    return x


def tensor(x: Value, other: Value = None) -> Tensor:
    """A 64-bit array is not narrowed if `other`, its op's second operand, is a 64-bit tensor."""
    return x if type(x) is Tensor else convert_to_tensor(x, _get_wide_dtype(x, other))


def _get_wide_dtype(x: Value, other: Value) -> str | None:
    if not isinstance(other, (Tensor, KerasVariable)) or other.dtype not in _NARROWER:
        return None
    if other.dtype == "float64":
        return None if isinstance(x, KerasVariable) else "float64"
    name = getattr(getattr(x, "dtype", None), "name", None)
    return name if name in ("int64", "uint64") else None


def get_kept_input_dtype(x: Value) -> str | None:
    """The dtype of an array or a TensorFlow tensor, if it is among `KEPT_INPUT_DTYPES`."""
    name = getattr(getattr(x, "dtype", None), "name", None) if KEPT_INPUT_DTYPES else None
    return name if name in KEPT_INPUT_DTYPES else None


def optional_tensor(x: Value | None) -> Tensor | None:
    return None if x is None else tensor(x)


def operand(x: Value, other: Value = None) -> Tensor | float:
    """Like `tensor`, but a Python number stays one, so that the engine treats it as weak."""
    if type(x) is Tensor or type(x) in _NUMBERS:
        return x
    if isinstance(x, float):  # np.float64, as from `np.sqrt(depth)`, should not widen a tensor.
        return float(x)
    return tensor(x, other)


def promoted(values: Iterable[Value]) -> list[Tensor]:
    """`values` as tensors of the one type that they promote to."""
    values = list(values)
    if not values:
        raise ValueError("Expected at least one tensor, but received an empty list.")
    operands = [operand(value) for value in values]
    dtype = engine.result_type(operands)
    # `operand` has narrowed the 64-bit arrays.
    return [convert_to_tensor(x, dtype) for x in (values if dtype in _NARROWER else operands)]


def floating(x: Value) -> Tensor:
    x = tensor(x)
    if x.dtype in FLOATS:
        return x
    return engine.cast(x, "float64" if x.dtype in _NARROWER and x64_mode() != "off" else floatx())


def widened(x: Tensor) -> Tensor:
    """`x` in the type that arithmetic runs in, for an op that is composed of several."""
    return x if x.dtype in ("float32", "float64") else engine.cast(x, "float32")


def convert_to_tensor(
    x: Value, dtype: DType = None, sparse: bool | None = None, ragged: bool | None = None
) -> Tensor:
    if sparse or ragged:
        kind = "sparse" if sparse else "ragged"
        raise ValueError(f"`{kind}=True` is not supported with the demitasse backend.")
    if dtype is not None:
        dtype = dtype_name(dtype)
    if type(x) is not Tensor:
        if isinstance(x, KerasVariable):
            return convert_to_tensor(x.value, dtype)
        if type(x) is Float8Tensor:
            x = x.values
        elif type(x) in _NUMBERS:
            if type(x) is int and not -(2**63) <= x < 2**63:
                return _from_host(x, dtype)
            return engine.full((), x, dtype or _type_of_number(x))
        elif isinstance(x, (list, tuple)) and holds_tensors(x):
            x = engine.stack(
                promoted(x) if dtype is None else [convert_to_tensor(part, dtype) for part in x], 0
            )
        else:
            return _from_host(x, dtype)
    return x if dtype is None or x.dtype == dtype else after_cast(x, casts.cast(x, dtype))


def convert_to_numpy(x: Value) -> np.ndarray:
    if isinstance(x, KerasVariable):
        x = x.value
    if type(x) is ComplexTensor:
        whole = np.empty(x.shape, x.dtype)
        whole.real, whole.imag = convert_to_numpy(x.real), convert_to_numpy(x.imag)
        return whole
    if type(x) is not Tensor:
        return np.array(x)
    array = np.empty(x.shape, NUMPY_DTYPES[x.dtype])
    engine.copy_to_array(x, array)
    return array


def is_complex(x: Value) -> bool:
    if isinstance(x, (list, tuple)):
        return any(map(is_complex, x))
    dtype = getattr(x, "dtype", None)
    return isinstance(x, complex) or getattr(dtype, "name", dtype) in PARTS


def convert_to_complex(x: Value, dtype: str | None = None) -> ComplexTensor:
    """As floats are, complex numbers from the host are narrowed unless `dtype` says otherwise."""
    parts: list[Value]
    if isinstance(x, KerasVariable):
        x = x.value
    if type(x) is ComplexTensor:
        if dtype in (None, x.dtype):
            return x
        parts = [x.real, x.imag]
    elif isinstance(x, (list, tuple)) and holds_tensors(x):
        rows = [convert_to_complex(row, dtype) for row in x]
        parts = [[row.real for row in rows], [row.imag for row in rows]]
    elif is_complex(x):
        parts = [np.real(np.asarray(x)), np.imag(np.asarray(x))]
    else:
        real = convert_to_tensor(x, PARTS[dtype] if dtype else None)
        parts = [real, engine.zeros_like(real)]
    part = PARTS[dtype] if dtype else engine.result_type([tensor(parts[0]), tensor(0.0)])
    return ComplexTensor(*(convert_to_tensor(values, part) for values in parts))


def any_tensor(x: Value, dtype: DType = None) -> Any:
    """Also makes a complex tensor, or leaves strings to TensorFlow."""
    try:
        return convert_to_tensor(x, dtype)
    except NotReal:
        name = None if dtype is None else standardize_dtype(dtype)
        if name in PARTS or (name is None and is_complex(x)):
            return convert_to_complex(x, name)
        if name in (None, "string") and type(x) is Text:
            return x
        if name in (None, "string") and pipelines.tensorflow() and pipelines.holds_text(x):
            return pipelines.as_text(x)
        raise


def _type_of_number(number: float) -> str:
    if type(number) is int:
        return "int32" if -(2**31) <= number < 2**31 else "int64"
    return "bool" if type(number) is bool else floatx()


def holds_tensors(items: list[Value] | tuple[Value, ...]) -> bool:
    return any(
        holds_tensors(item)
        if isinstance(item, (list, tuple))
        else isinstance(item, (Tensor, KerasVariable, ComplexTensor))
        for item in items
    )


def _from_host(x: Value, dtype: str | None) -> Tensor:
    if x is None:
        raise ValueError("Expected a tensor, an array or a number, but received None.")
    theirs = type(x) is not np.ndarray and pipelines.is_theirs(x)
    if type(x) in (ComplexTensor, Text) or (theirs and not pipelines.is_dense(x)):
        raise _not_real(x, x.dtype)
    if hasattr(x, "toarray"):  # A sparse matrix of SciPy's.
        x = x.toarray()
    elif _offers_only_dlpack(x):
        x = convert_to_numpy(engine.from_dlpack(x.detach() if hasattr(x, "detach") else x))
    # TensorFlow's `__array__` fails for a bfloat16 scalar.
    array = np.asarray(x.numpy() if callable(getattr(x, "numpy", None)) else x)
    if array.dtype.kind == "O":  # As from a data frame with columns of several types.
        array = np.array(array.tolist())
    if dtype == "uint64" and array.dtype == "float64" and isinstance(x, (list, tuple)):
        array = np.array(x, dtype)  # NumPy takes integers on both sides of 2**63 for floats.
    if array.dtype == "V2":  # How bfloat16 comes back from a legacy `.h5` file.
        array = array.view(ml_dtypes.bfloat16)
    name = _NAMES.get(array.dtype) or array.dtype.name
    if name not in NUMPY_DTYPES:
        raise _not_real(x, array.dtype)
    if dtype is None:
        dtype = _narrowed_type(array, name, isinstance(x, (list, tuple)))
    array = np.asarray(array, NUMPY_DTYPES[dtype], order="C")
    result = engine.from_array(array, array.shape, dtype)
    return tapes.note_import(x, result) if theirs else result


def _not_real(x: Value, dtype: Any) -> NotReal:
    return NotReal(
        f"Cannot compute with a {type(x).__name__} with elements of type {dtype}: this op of the "
        "demitasse backend takes only real numbers and bools, in a dense tensor."
    )


def _offers_only_dlpack(x: Value) -> bool:
    """NumPy cannot take a torch tensor that is bfloat16 or has a gradient."""
    return hasattr(x, "__dlpack__") and (hasattr(x, "detach") or not hasattr(x, "__array__"))


def _narrowed_type(array: np.ndarray, name: str, from_python: bool) -> str:
    if name not in _NARROWER:
        return name
    if name == "float64":
        return floatx() if from_python or floatx() == name else "float32"
    # Wrapping would turn a wild label or index into a plausible one.
    limits = np.iinfo(_NARROWER[name])
    fits = array.size == 0 or (limits.min <= array.min() and array.max() <= limits.max)
    return _NARROWER[name] if fits else name


def ints(values: Ints) -> list[int]:
    """A shape, axes or the like as a list. A tensor among them must have its value."""
    if type(values) is int:
        return [values]
    if not isinstance(values, (tuple, list)):
        values = convert_to_numpy(values).reshape(-1).tolist()
    return [value if type(value) is int else _whole(value) for value in values]


def _whole(value: Any) -> int:
    if value is None:
        raise ValueError(
            "A shape or a list of axes must hold only integers, but one entry is None."
        )
    return operator.index(value.value if isinstance(value, KerasVariable) else value)


def axes_of(axis: Ints) -> list[int] | None:
    return None if axis is None else ints(axis)


def axis_index(op: str, axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"{op}: axis {axis} is out of bounds for a tensor of rank {rank}.")
    return operator.index(axis) % rank


def choice(op: str, argument: str, value: Any, choices: dict[Any, Any]) -> Any:
    if value not in choices:
        raise ValueError(
            f"{op}: invalid value for argument `{argument}`. Expected one of {tuple(choices)}. "
            f"Received: {argument}={value!r}"
        )
    return choices[value]

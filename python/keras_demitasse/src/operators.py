"""Python's operators and conversions for the engine's tensors."""

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import foreign, pipelines
from keras_demitasse.src.compat.names import KerasTensor
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.src.complex_tensor import ComplexTensor
from keras_demitasse.src.convert import NotReal, any_tensor, convert_to_numpy, convert_to_tensor
from keras_demitasse.src.indexing import getitem
from keras_demitasse.src.ops import complex_numbers
from keras_demitasse.src.ops import numpy as ops
from keras_demitasse.src.tapes import returning_new_tensors
from keras_demitasse.src.whole_numbers import followed

_Binary = Callable[[Any, Any], Any]

_ARITHMETIC: dict[str, _Binary] = {
    "add": ops.add,
    "sub": ops.subtract,
    "mul": ops.multiply,
    "truediv": ops.divide,
    "floordiv": ops.floor_divide,
    "mod": ops.mod,
    "divmod": lambda a, b: (ops.floor_divide(a, b), ops.mod(a, b)),
    "pow": ops.power,
    "matmul": ops.matmul,
    "and": ops.bitwise_and,
    "or": ops.bitwise_or,
    "xor": ops.bitwise_xor,
    "lshift": ops.left_shift,
    "rshift": ops.right_shift,
}
_COMPARISONS: dict[str, _Binary] = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
}
_NEVER_OPERANDS = (KerasTensor, str, dict, type(None), type(Ellipsis))


def _forward(op: _Binary) -> _Binary:
    def method(x: Any, other: Any) -> Any:
        try:
            return NotImplemented if isinstance(other, _NEVER_OPERANDS) else op(x, other)
        except NotReal:
            if pipelines.is_theirs(other):  # As in a pipeline, to which ours is a constant.
                return NotImplemented
            raise

    return method


def _index_by(x: Tensor, key: Any) -> Any:
    if pipelines.is_traced():
        return pipelines.tensorflow().convert_to_tensor(convert_to_numpy(x))[key]
    return getitem(x, key)


def _reflected(op: _Binary) -> _Binary:
    return lambda x, other: NotImplemented if isinstance(other, _NEVER_OPERANDS) else op(other, x)


def _to_array(x: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    foreign.refuse_raw_op(sys._getframe(1))
    return np.asarray(convert_to_numpy(x), dtype)


def _to_dlpack(x: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    """A tensor is immutable, so its memory is shared only on demand, and marked read-only."""
    options = {name: value for name, value in options.items() if value is not None}
    if copy is not False:
        return engine.dlpack_copy(x).__dlpack__(**options)
    # DLPack has had that mark since 1.0, but PyTorch has no read-only tensors.
    consumer = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
    if options.get("max_version", (0,))[0] < 1 or consumer == "torch":
        raise BufferError(
            "A tensor is immutable, but this library could write to its memory. Leave out "
            "`copy=False`."
        )
    return engine.dlpack_view(x).__dlpack__(**options)


def _item(x: Tensor) -> Any:
    if x.size != 1:
        raise ValueError(f"A tensor of shape {x.shape} is not one number, or one truth value.")
    return convert_to_numpy(x).item()


def _index(x: Tensor) -> int:
    if x.ndim != 0:
        raise TypeError(f"A tensor of shape {x.shape} is not an integer.")
    return operator.index(_item(x))


def _length(x: Tensor) -> int:
    if x.ndim == 0:
        raise TypeError("A scalar tensor has no length.")
    return x.shape[0]


def _iterate(x: Tensor) -> Iterator[Tensor]:
    return (getitem(x, row) for row in range(_length(x)))


def _describe(x: Tensor) -> str:
    values = np.array2string(convert_to_numpy(x), prefix="Tensor(") if x.has_values else "traced"
    return f"Tensor({values}, shape={x.shape}, dtype={x.dtype})"


def _format(x: Tensor, spec: str) -> str:
    return format(_item(x), spec) if spec else _describe(x)


def _reshape(x: Tensor, *shape: Any) -> Tensor:
    return ops.reshape(x, shape[0] if len(shape) == 1 else shape)


_FOR_COMPLEX: dict[str, Any] = {
    "__neg__": ops.negative,
    "__abs__": ops.abs,
    "__getitem__": complex_numbers.partwise(getitem),
    "__iter__": lambda z: map(ComplexTensor, z.real, z.imag),
    "__complex__": _item,
    "__reduce__": lambda z: (ComplexTensor, (z.real, z.imag)),
    "astype": any_tensor,
}


def install() -> None:
    methods: dict[str, Any] = {
        "__neg__": lambda x: engine.negative(x),
        "__pos__": lambda x: x,
        "__abs__": lambda x: engine.abs(x),
        "__invert__": lambda x: engine.bitwise_not(x),
        "__round__": lambda x, ndigits=0: ops.round(x, ndigits),
        "__getitem__": followed(returning_new_tensors(_index_by)),
        "__len__": _length,
        "__iter__": _iterate,
        "__bool__": lambda x: bool(_item(x)),
        "__int__": lambda x: int(_item(x)),
        "__float__": lambda x: float(_item(x)),
        "__index__": _index,
        "__array__": _to_array,
        "__array_priority__": 100,  # So that `array + tensor` is the engine's to compute.
        "__dlpack__": _to_dlpack,
        "__dlpack_device__": lambda x: (1, 0),  # The host's memory.
        "__repr__": _describe,
        "__format__": _format,
        "__reduce__": lambda x: (convert_to_tensor, (convert_to_numpy(x), x.dtype)),
        "T": property(ops.transpose),
        "astype": lambda x, dtype: convert_to_tensor(x, dtype),
        "item": _item,
        "numpy": convert_to_numpy,
        "reshape": _reshape,
        "tolist": lambda x: convert_to_numpy(x).tolist(),
    }
    for name, op in _ARITHMETIC.items():
        methods[f"__{name}__"], methods[f"__r{name}__"] = _forward(op), _reflected(op)
    for name, op in _COMPARISONS.items():
        methods[f"__{name}__"] = _forward(op)
    for name, method in methods.items():
        setattr(Tensor, name, method)
    # Otherwise NumPy computes `array + variable`, and the variable gets no gradient.
    Variable.__array_priority__ = methods["__array_priority__"]
    for name, method in (methods | _FOR_COMPLEX).items():
        if "dlpack" not in name:
            setattr(ComplexTensor, name, method)

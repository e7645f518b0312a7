"""Element types and shapes: the backend's strings and tuples, with TensorFlow's methods."""

import math
import operator
from typing import Any

import ml_dtypes
import numpy as np
import optree

from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.names import standardize_dtype
from keras_demitasse.src.complex_tensor import PARTS
from keras_demitasse.src.convert import FLOATS, NUMPY_DTYPES

_NUMPY = NUMPY_DTYPES | {name: np.dtype(name) for name in PARTS} | {"string": np.dtype(object)}


class _DTypeClass(type):
    def __instancecheck__(cls, x: Any) -> bool:
        tf = pipelines.tensorflow()
        return type(x) is cls or (tf is not None and isinstance(x, tf.DType))


class DType(str, metaclass=_DTypeClass):
    name = property(str.__str__)
    base_dtype = property(lambda self: self)
    real_dtype = property(lambda self: DTYPES[PARTS.get(self, self)])
    as_numpy_dtype = property(lambda self: _NUMPY[self].type)
    size = property(lambda self: _NUMPY[self].itemsize)
    is_floating = property(lambda self: self in FLOATS)
    is_integer = property(lambda self: "int" in self)
    is_unsigned = property(lambda self: self.startswith("uint"))
    is_complex = property(lambda self: self in PARTS)
    is_bool = property(lambda self: self == "bool")
    is_numeric = property(lambda self: self not in ("bool", "string"))
    is_quantized = False
    as_datatype_enum = property(lambda self: _NUMBERS[self])
    min = property(lambda self: self._limits().min)
    max = property(lambda self: self._limits().max)

    __hash__ = str.__hash__

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, (np.dtype, type)):
            return _NUMPY[self] == other
        return str.__eq__(self, other)

    def __ne__(self, other: Any) -> bool:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else not equal

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def is_compatible_with(self, other: Any) -> bool:
        return self == as_dtype(other)

    def _limits(self) -> Any:
        return (ml_dtypes.finfo if self.is_floating else np.iinfo)(_NUMPY[self])


DTYPES: dict[str, DType] = {name: DType(name) for name in _NUMPY}
_ALIASES = {"half": "float16", "float": "float32", "double": "float64"}
NAMED = DTYPES | {alias: DTYPES[_ALIASES[alias]] for alias in ("half", "double")}


# The numbers of TensorFlow's `DataType` enumeration.
_NUMBERED = dict(
    zip(
        (*range(1, 11), 14, 17, 18, 19, 22, 23),
        (
            *("float32", "float64", "int32", "uint8", "int16", "int8", "string", "complex64"),
            *("int64", "bool", "bfloat16", "uint16", "complex128", "float16", "uint32", "uint64"),
        ),
        strict=True,
    )
)
_NUMBERS: dict[str, int] = {name: number for number, name in _NUMBERED.items()}
_PYTHON_TYPES = {int: "int64", float: "float32", complex: "complex128"}


def as_dtype(type_value: Any) -> DType:
    if type(type_value) is int and type_value in _NUMBERED:
        return DTYPES[_NUMBERED[type_value]]
    if isinstance(type_value, type) and type_value in _PYTHON_TYPES:
        return DTYPES[_PYTHON_TYPES[type_value]]
    name = _ALIASES.get(type_value, type_value) if isinstance(type_value, str) else type_value
    return DTYPES[standardize_dtype(name)]


class Dimension(int):
    """A known size in `TensorShape.dims`."""

    value = property(int)


class _UnknownDimension:
    value = None


class TensorShape(tuple[Any, ...]):
    __slots__ = ()
    __hash__ = tuple.__hash__

    rank = ndims = property(len)
    dims = property(lambda self: [_UnknownDimension() if n is None else Dimension(n) for n in self])

    def as_list(self) -> list[Any]:
        return list(self)

    def is_fully_defined(self) -> bool:
        return None not in self

    def num_elements(self) -> int | None:
        return math.prod(self) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        if other is None:
            return True
        pairs = zip(self, other, strict=False)
        return len(self) == len(other) and all(None in (a, b) or a == b for a, b in pairs)

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {tuple(other)} are incompatible.")

    def with_rank_at_least(self, rank: int) -> "TensorShape":
        if len(self) < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}.")
        return self

    def with_rank_at_most(self, rank: int) -> "TensorShape":
        if len(self) > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}.")
        return self

    def with_rank(self, rank: int | None) -> "TensorShape":
        return self if rank is None else self.with_rank_at_least(rank).with_rank_at_most(rank)

    def assert_has_rank(self, rank: int) -> None:
        self.with_rank(rank)

    def assert_same_rank(self, other: Any) -> None:
        self.with_rank(None if other is None else len(other))

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined.")

    def merge_with(self, other: Any) -> "TensorShape":
        self.assert_is_compatible_with(other)
        pairs = zip(self, self if other is None else other, strict=True)
        return TensorShape(b if a is None else a for a, b in pairs)

    def most_specific_compatible_shape(self, other: Any) -> Any:
        if other is None or len(other) != len(self):
            return AnyTensorShape(None)  # type: ignore[call-arg]
        return TensorShape(a if a == b else None for a, b in zip(self, other, strict=True))

    def concatenate(self, other: Any) -> "TensorShape":
        return TensorShape((*self, *([other] if isinstance(other, int) else other)))

    __add__ = concatenate

    def __radd__(self, other: Any) -> "TensorShape":
        return TensorShape((*other, *self))

    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return TensorShape(found) if type(key) is slice else found

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return tuple.__ne__(self, tuple(other) if isinstance(other, list) else other)


# Keras walks through a shape as through any tuple.
optree.register_pytree_node(
    TensorShape,
    lambda shape: (shape, None),
    lambda _, extents: TensorShape(extents),
    namespace="keras",
)


class _ShapeClass(type):
    def __instancecheck__(cls, x: Any) -> bool:
        tf = pipelines.tensorflow()
        return isinstance(x, (TensorShape, tf.TensorShape) if tf else TensorShape)

    def __call__(cls, dims: Any) -> Any:
        if (tf := pipelines.tensorflow()) and (dims is None or pipelines.is_traced()):
            return tf.TensorShape(dims)
        if dims is None:
            return None
        is_scalar = isinstance(dims, int) or getattr(dims, "shape", None) == ()
        sizes = [getattr(size, "value", size) for size in ([dims] if is_scalar else dims)]
        shape = TensorShape(None if size is None else operator.index(size) for size in sizes)
        if any(size is not None and size < 0 for size in shape):
            raise ValueError(f"The sizes of a TensorShape must not be negative, but are {shape}.")
        return shape


class AnyTensorShape(metaclass=_ShapeClass):
    """`tf.TensorShape`."""

"""One generated call of an op, and how either `tf` executes it."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes  # noqa: F401 (It registers the name "bfloat16" with NumPy.)
import numpy as np

from outcomes import Raised


@dataclasses.dataclass(eq=False)
class Tensor:
    """An argument that is passed as `tf.constant(array)`, and differentiated if it is a float."""

    array: np.ndarray

    def __repr__(self) -> str:
        array = np.asarray(self.array)
        shape = "" if array.size else f", shape={array.shape}"
        return f"{type(self).__name__}({array.tolist()}, {array.dtype}{shape})"


class Variable(Tensor):
    """An argument that is passed as a `tf.Variable`."""


@dataclasses.dataclass
class DType:
    """An argument that is passed as `tf.as_dtype(name)`."""

    name: str


class Call:
    """The arguments of a call. Lists, tuples, dicts and slices may hold the classes above."""

    # A path under `tf`, or a function of `(tf, *args, **kwargs)`. The default is the op's name.
    function: str | Callable | None = None
    check_gradients = True
    # Whether Demitasse runs it in a `tf.function`. TensorFlow always runs it eagerly.
    is_traced = False
    # See `comparison.find_mismatches`.
    tolerance = 1.0
    scale: float | None = None
    # Whether no terms cancel in the result, which must then have a small relative error.
    is_elementwise = False

    def __init__(self, /, *args, **kwargs) -> None:
        self.args, self.kwargs = args, kwargs

    def configure(self, **options) -> "Call":
        for name, value in options.items():
            getattr(Call, name)
            setattr(self, name, value)
        return self

    def list_tensors(self) -> list[Tensor]:
        tensors = {}
        _map_leaves(lambda x: isinstance(x, Tensor) and tensors.setdefault(x), self._arguments)
        return list(tensors)

    def list_arrays(self) -> list[np.ndarray]:
        """Every numeric argument, in whichever form it is passed."""
        leaves = []
        _map_leaves(lambda x: leaves.append(getattr(x, "array", x)), self._arguments)
        numeric_types = (np.ndarray, np.generic, int, float, complex)
        return [np.asarray(x) for x in leaves if isinstance(x, numeric_types)]

    def upcast(self) -> "Call":
        """The same call with 16-bit floats as float32, or else with float32 as float64."""
        has_halves = any(x.dtype.name in ("float16", "bfloat16") for x in self.list_arrays())
        dtypes = {"float32": "float64", "complex64": "complex128"}
        dtypes = {"float16": "float32", "bfloat16": "float32"} if has_halves else dtypes

        def upcast_leaf(x):
            if isinstance(x, Tensor):
                return tensors[x]
            if isinstance(x, DType):
                return DType(dtypes.get(x.name, x.name))
            if type(x) is float and not has_halves:  # TensorFlow passes some through float32.
                return np.float64(x)
            return x.astype(dtypes.get(x.dtype.name, x.dtype)) if hasattr(x, "astype") else x

        tensors = {x: type(x)(upcast_leaf(x.array)) for x in self.list_tensors()}
        result = copy.copy(self)
        result.args, result.kwargs = _map_leaves(upcast_leaf, self._arguments)
        return result

    @property
    def _arguments(self):
        return self.args, self.kwargs

    def __repr__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        name = getattr(self.function, "__name__", self.function)
        return f"{name}({', '.join(arguments)}){' traced' if self.is_traced else ''}"


def _map_leaves(function, value):
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(function, item) for item in value)
    if type(value) is dict:
        return {key: _map_leaves(function, item) for key, item in value.items()}
    if type(value) is slice:
        return slice(*_map_leaves(function, (value.start, value.stop, value.step)))
    return function(value)


def _list_float_tensors(tf, value) -> list:
    """The real tensors in a result. A complex one counts as its two parts."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, (list, tuple)):
        return [x for item in value for x in _list_float_tensors(tf, item)]
    if not tf.is_tensor(value):
        return []
    if value.dtype.is_complex:
        return [tf.math.real(value), tf.math.imag(value)]
    return [value] if value.dtype.is_floating else []


def _make_output_gradient(tf, target, index: int):
    """Small nonzero multiples of 1/4, which every dtype holds exactly."""
    shape = tuple(target.shape)
    values = np.array([1, -0.5, 2, 0.75, -1.25, 1.5, -2])
    indices = (np.arange(np.prod(shape, dtype=int)) + index) % len(values)
    return tf.constant(values[indices].reshape(shape).astype(target.dtype.name))


def _compute(tf, call: Call, inputs: dict[Tensor, Any]) -> dict:
    def convert_leaf(x):
        if isinstance(x, Tensor):
            return inputs[x]
        return tf.as_dtype(x.name) if isinstance(x, DType) else x

    args, kwargs = _map_leaves(convert_leaf, call._arguments)
    if isinstance(call.function, str):
        function = functools.reduce(getattr, call.function.split("."), tf)
    else:
        function = functools.partial(call.function, tf)
    sources = [x for x in inputs.values() if x.dtype.is_floating]
    if not sources or not call.check_gradients:
        return {"result": function(*args, **kwargs), "gradients": None}
    with tf.GradientTape() as tape:
        tape.watch(sources)
        result = function(*args, **kwargs)
        targets = _list_float_tensors(tf, result)
    if not targets:
        return {"result": result, "gradients": None}
    output_gradients = [_make_output_gradient(tf, x, index) for index, x in enumerate(targets)]
    try:
        gradients = tape.gradient(targets, sources, output_gradients)
        gradients = [None if x is None else tf.convert_to_tensor(x) for x in gradients]
    except Exception as error:
        if tf.inside_function():
            raise
        gradients = Raised(type(error).__name__, str(error)[:1000])
    return {"result": result, "gradients": gradients}


def execute_call(tf, call: Call, is_traced: bool = False) -> dict:
    """The call's "result", and the "gradients" of its float `Tensor` arguments."""
    tensors = call.list_tensors()
    values = [
        (tf.Variable if type(x) is Variable else tf.constant)(np.asarray(x.array)) for x in tensors
    ]

    def compute(*values):
        return _compute(tf, call, dict(zip(tensors, values, strict=True)))

    return (tf.function(compute) if is_traced else compute)(*values)

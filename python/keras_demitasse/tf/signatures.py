"""The `input_signature` of a `tf.function`, and which of its calls share a graph in TensorFlow."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.names import KerasTensor, KerasVariable
from keras_demitasse.src.complex_tensor import ComplexTensor
from keras_demitasse.src.convert import any_tensor
from keras_demitasse.src.random_streams import FunctionStreams
from keras_demitasse.src.replicas.values import PerReplica
from keras_demitasse.src.structure import flatten_whole
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.types import as_dtype


def check_input_signature(input_signature: Any) -> None:
    if not isinstance(input_signature, (list, tuple, type(None))):
        raise TypeError(f"`input_signature` must be a list or a tuple, got {input_signature!r}.")


def convert_arguments(
    function: Op, specs: Sequence[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Converts the leading parameters to `specs`, defaults included. A spec of None is skipped."""
    if len(args) < len(specs):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
    if len(args) < len(specs):
        raise TypeError(f"`input_signature` has {len(specs)} entries, got {len(args)} arguments.")
    converted = [_convert(x, spec, f"argument {i}") for i, (x, spec) in enumerate(zip(args, specs))]  # noqa: B905
    return (*converted, *args[len(specs) :]), kwargs


def _convert(value: Any, spec: Any, label: str) -> Any:
    if hasattr(spec, "dtype"):
        return _convert_tensor(value, spec, label)
    if isinstance(spec, Mapping):
        if not isinstance(value, Mapping) or value.keys() != spec.keys():
            raise TypeError(f"`input_signature` requires the keys {list(spec)} in {label}.")
        return {key: _convert(x, spec[key], f"{label}[{key!r}]") for key, x in value.items()}
    if not isinstance(spec, (list, tuple)):
        return value
    if not isinstance(value, (list, tuple)) or len(value) != len(spec):
        raise TypeError(f"`input_signature` requires a sequence of {len(spec)} in {label}.")
    items = [_convert(x, spec[index], f"{label}[{index}]") for index, x in enumerate(value)]
    return type(value)(*items) if hasattr(value, "_fields") else type(spec)(items)


def _convert_tensor(value: Any, spec: Any, label: str) -> Any:
    is_composite = pipelines.is_theirs(value) and not pipelines.is_dense(value)
    if is_composite or isinstance(value, KerasTensor):
        return value
    dtype = as_dtype(spec.dtype)
    is_tensor = isinstance(value, (Tensor, KerasVariable)) or pipelines.is_theirs(value)
    # Another width is accepted, because promotion and dtype policies may give one here.
    if is_tensor and _get_kind(as_dtype(value.dtype)) != _get_kind(dtype):
        raise TypeError(f"`input_signature` requires {dtype} in {label}, got {value.dtype}.")
    if not hasattr(value, "dtype") and dtype.is_integer and _has_floats(value):
        raise TypeError(f"`input_signature` requires {dtype} in {label}, got {value!r}.")
    converted = any_tensor(value, dtype)
    if not _is_compatible(tuple(converted.shape), spec.shape):
        raise TypeError(
            f"`input_signature` requires shape {spec.shape} in {label}, got {converted.shape}."
        )
    return converted


def _get_kind(dtype: Any) -> str:
    return "float" if dtype.is_floating else "int" if dtype.is_integer else dtype.rstrip("12468")


def _has_floats(value: Any) -> bool:
    array = np.asarray(value)
    return array.size > 0 and array.dtype.kind == "f"


def _is_compatible(shape: tuple[Any, ...], required: Any) -> bool:
    if required is None or getattr(required, "rank", 0) is None:
        return True
    pairs = zip(shape, required, strict=False)
    return len(shape) == len(required) and all(a == b or None in (a, b) for a, b in pairs)


class GraphCache:
    """Has the random streams of each graph that TensorFlow would trace for one function."""

    def __init__(self, reduce_retracing: bool) -> None:
        self._reduce_retracing = reduce_retracing
        # By the arguments without their shapes, then by those. None stands for any shapes.
        self._streams: dict[Hashable, dict[Hashable, FunctionStreams]] = {}

    def get_streams(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FunctionStreams:
        leaves, structure = flatten_whole((args, kwargs))
        by_shapes = self._streams.setdefault((structure, *map(_describe_leaf, leaves)), {})
        shapes: Hashable = tuple(tuple(x.shape) for x in leaves if type(x) is Tensor)
        if self._reduce_retracing and by_shapes and shapes not in by_shapes:
            shapes = None
        return by_shapes.setdefault(shapes, FunctionStreams())


def _describe_leaf(leaf: Any) -> Any:
    if isinstance(leaf, (int, float, str, bytes)):
        return repr(leaf)
    if type(leaf) in (Tensor, ComplexTensor) or pipelines.is_theirs(leaf):
        return type(leaf), leaf.dtype
    # TensorFlow traces one graph for all datasets or iterators with one `element_spec`.
    if hasattr(type(leaf), "element_spec") or type(leaf) is PerReplica:
        return type(leaf)
    equality: Any = type(leaf).__eq__
    has_equality = equality is not object.__eq__ and not isinstance(leaf, KerasVariable)
    return leaf if has_equality and isinstance(leaf, Hashable) else id(leaf)

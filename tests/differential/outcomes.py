"""The result of running a function, in a form that is independent of the `tf` that ran it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np


@dataclasses.dataclass
class Raised:
    """An exception. Two of them compare as equal whatever their classes and messages."""

    class_name: str
    message: str


@dataclasses.dataclass
class Snapshot:
    """The elements of a tensor or a variable, with the dtype that it reported."""

    dtype: str
    array: np.ndarray


def take_snapshot(tf, value: Any) -> Any:
    """Replaces the tensors in a nested `value`. Dense and sparse gradients become dense."""
    if value is None or type(value) in (bool, int, float, complex, bytes, Raised, Snapshot):
        return value
    if isinstance(value, (np.ndarray, np.generic)):
        return value
    if isinstance(value, (str, tf.DType)):
        return str(getattr(value, "name", value))
    if isinstance(value, tf.TensorShape):
        return None if value.rank is None else value.as_list()
    if isinstance(value, Mapping):
        return {key: take_snapshot(tf, item) for key, item in value.items()}
    if hasattr(value, "_fields"):
        return take_snapshot(tf, value._asdict())
    if isinstance(value, (list, tuple)):
        return [take_snapshot(tf, item) for item in value]
    if type(value).__name__ == "IndexedSlices":
        value = tf.convert_to_tensor(value)
    if hasattr(value, "numpy"):
        return Snapshot(str(getattr(value.dtype, "name", value.dtype)), np.asarray(value.numpy()))
    raise NotImplementedError(f"take_snapshot does not support {type(value)}.")


def capture_outcome(tf, function, *arguments) -> Any:
    """The snapshot of `function(tf, *arguments)`, or `Raised`."""
    try:
        result = function(tf, *arguments)
    except Exception as error:
        return Raised(type(error).__name__, str(error)[:1000])
    return take_snapshot(tf, result)

"""Giving one object the value of one node."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_demitasse.src.checkpoints import foreign_objects
from keras_demitasse.src.checkpoints.foreign_objects import VARIABLE_VALUE
from keras_demitasse.src.checkpoints.matching import Setter
from keras_demitasse.src.checkpoints.saved_graph import ATTRIBUTES, Node, SavedGraph
from keras_demitasse.src.compat.names import KerasVariable
from keras_demitasse.src.convert import any_tensor


def prepare_assignment(graph: SavedGraph, node: Node, target: Any) -> Callable[[], None]:
    """Raises `ValueError` if the value does not fit. The result reads and assigns it."""
    path = graph.paths[node]
    if not isinstance(target, (KerasVariable, Setter)):
        key_prefix = next(iter(node.keys.values())).rpartition(ATTRIBUTES)[0] + ATTRIBUTES

        def read_tensor(name: str) -> np.ndarray:
            if key_prefix + name not in graph.reader.shapes:
                raise ValueError(
                    f"The checkpoint '{graph.prefix}' has {list(node.keys)} for '{path}', but the "
                    f"{type(target).__name__} needs '{name}'."
                )
            return graph.reader.read_tensor(key_prefix + name)

        return functools.partial(foreign_objects.import_state, target, read_tensor)
    if (key := node.keys.get(VARIABLE_VALUE, "")) not in graph.reader.shapes:
        raise ValueError(
            f"The checkpoint '{graph.prefix}' has {list(node.keys)} for '{path}', which is no "
            "variable's value."
        )
    if isinstance(target, Setter):
        return lambda: target.set_value(graph.reader.read_tensor(key))
    shape, dtype = graph.reader.shapes[key], graph.reader.dtypes[key]
    if shape != tuple(target.shape) and not _is_resizable(target, shape):
        raise ValueError(
            f"The checkpoint '{graph.prefix}' has the shape {shape} for '{path}', but variable "
            f"'{target.path}' has the shape {tuple(target.shape)}."
        )
    if dtype != target.stored_dtype and not (graph.is_npz or _is_convertible(dtype, target)):
        raise ValueError(
            f"The checkpoint '{graph.prefix}' has the dtype {dtype} for '{path}', but variable "
            f"'{target.path}' has the dtype {target.stored_dtype}."
        )
    return lambda: _assign_array(target, graph.reader.read_tensor(key))


def _is_resizable(variable: Any, shape: tuple[int, ...]) -> bool:
    """A `tf.Variable` may be declared with unknown dimensions."""
    declared_shape = vars(variable).get("_declared_shape", variable.shape)
    return declared_shape is None or (
        len(declared_shape) == len(shape)
        and all(x in (None, size) for x, size in zip(declared_shape, shape, strict=True))
    )


def _is_convertible(dtype: str, variable: Any) -> bool:
    """The dtype of Keras's own variables depends on the dtype policy and on the backend."""
    return type(variable) is keras.Variable and any(
        kind in dtype and kind in str(variable.stored_dtype) for kind in ("float", "int")
    )


def _assign_array(variable: Any, array: np.ndarray) -> None:
    dtype = str(variable.stored_dtype)
    if "int" in dtype and array.dtype != dtype and (array.astype(dtype) != array).any():
        raise ValueError(
            f"Variable '{variable.path}' has the dtype {dtype}, which cannot hold {array}."
        )
    if array.shape == tuple(variable.shape):
        variable.restore(array)
    else:
        variable.resize(any_tensor(array, dtype))

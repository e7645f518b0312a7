"""Lets a `tf.data` pipeline advance generators whose state is a variable of the engine."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.convert import convert_to_numpy

_lock = threading.Lock()
# By graph: the functions that advance a generator, in the order of their draws, and a weak
# reference to the op that calls them.
_draws: weakref.WeakKeyDictionary[Any, tuple[list[Callable[[], Tensor]], weakref.ref[Any]]] = (
    weakref.WeakKeyDictionary()
)


def draw_seed(advance: Callable[[], Tensor]) -> Any:
    """A tensor of the graph that is being traced, which holds `advance()` for each element.

    One op draws all the seeds of an element under a lock. Two generators with one seed therefore
    stay paired in a parallel `map`.
    """
    tf = pipelines.tensorflow()
    graph = tf.compat.v1.get_default_graph()
    if graph not in _draws:
        functions: list[Callable[[], Tensor]] = []
        seeds = tf.numpy_function(lambda: _advance_all(functions), [], "int64", stateful=True)
        seeds.set_shape([None, 2])
        _draws[graph] = functions, weakref.ref(seeds.op)
    functions, op = _draws[graph]
    functions.append(advance)
    return op().outputs[0][len(functions) - 1]  # type: ignore[union-attr]


def _advance_all(functions: list[Callable[[], Tensor]]) -> np.ndarray:
    with _lock, engine.EagerScope(), engine.HostScope():
        return np.array([convert_to_numpy(advance()) for advance in functions], "int64")

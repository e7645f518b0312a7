"""`tf.py_function` and `tf.numpy_function`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import demitasse._engine as engine
from keras_demitasse.src import random_streams
from keras_demitasse.src.convert import Value, convert_to_numpy
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import tensor


def _on_the_host(convert: Callable[[Any], Any]) -> Op:
    def call(func: Op, inp: Any, Tout: Any, **hints: Any) -> Any:
        if engine.is_tracing():
            raise engine.TraceError("`tf.py_function` and `tf.numpy_function` need values.")
        results = random_streams.call_eagerly(func, *map(convert, inp))
        if not isinstance(Tout, (list, tuple)):
            return _typed(results, Tout)
        results = results if isinstance(results, (list, tuple)) else [results]
        return [_typed(x, dtype) for x, dtype in zip(results, Tout, strict=bool(Tout))]

    return call


def _or_decorator(path: str, call: Op) -> Op:
    def function(func: Op | None = None, inp: Any = None, Tout: Any = None, **hints: Any) -> Any:
        if inp is not None:
            return call(func, inp, Tout)
        if func is None:
            return lambda func: function(func, None, Tout)
        return lambda *inp: dispatch.FUNCTIONS[path](func, inp, Tout)

    return function


def _typed(x: Any, dtype: Any) -> Any:
    return tensor(x, as_dtype(getattr(dtype, "dtype", dtype)))


def _to_array(x: Value) -> np.ndarray:
    return convert_to_numpy(tensor(x))


FUNCTIONS: dict[str, Op] = {
    "py_function": _or_decorator("py_function", _on_the_host(tensor)),
    "numpy_function": _or_decorator("numpy_function", _on_the_host(_to_array)),
}

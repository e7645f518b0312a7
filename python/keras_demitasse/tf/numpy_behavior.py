"""`experimental_enable_numpy_behavior`: NumPy's promotion, indexing and methods for tensors."""

import functools
import importlib
from typing import Any

import keras
import numpy as np

from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.src.convert import NUMPY_DTYPES
from keras_demitasse.tf import operator_routing
from keras_demitasse.tf.values import tensor

_METHODS = {
    "clip": lambda x, a_min, a_max: keras.ops.clip(x, a_min, a_max),
    "flatten": keras.ops.ravel,
    "ravel": keras.ops.ravel,
    "max": keras.ops.max,
    "mean": keras.ops.mean,
    "min": keras.ops.min,
    "transpose": keras.ops.transpose,
    "data": property(lambda x: x),
}


def follow_tensorflow(tf: Any) -> None:
    """Scripts enable it by several names, some private, which all call this one function."""
    module: Any = importlib.import_module("tensorflow.python.ops.numpy_ops.np_math_ops")
    framework = importlib.import_module("tensorflow.python.framework.ops")
    original = module.enable_numpy_methods_on_tensor

    def enable_methods() -> None:
        if framework.is_auto_dtype_conversion_enabled():
            raise NotImplementedError(
                "Demitasse lacks weakly typed tensors, so `dtype_conversion_mode` must be 'legacy' "
                "or 'off'."
            )
        original()
        _install()

    module.enable_numpy_methods_on_tensor = enable_methods
    if hasattr(tf.Tensor, "ravel"):
        enable_methods()


@functools.cache
def _install() -> None:
    for name, method in _METHODS.items():
        setattr(Tensor, name, method)
    get_item = Tensor.__getitem__
    # Called from this package, it takes a list as an array of indices.
    setattr(Tensor, "__getitem__", lambda x, key: get_item(x, key))  # noqa: B010
    operator_routing.OPERAND_HOOKS.append(_promote)
    operator_routing.install()


def _promote(x: Any, y: Any) -> tuple[Any, Any]:
    if not importlib.import_module(
        "tensorflow.python.framework.ops"
    ).is_numpy_style_type_promotion():
        return x, y
    kinds = [_describe_type(leaf) for leaf in keras.tree.flatten([x, y])]
    dtype = pipelines.tensorflow().experimental.numpy.result_type(*kinds)
    return tensor(x, dtype), tensor(y, dtype)


def _describe_type(leaf: Any) -> Any:
    if isinstance(leaf, (Tensor, Variable)):
        return np.zeros(1, NUMPY_DTYPES[leaf.dtype])
    return leaf

"""Explicit 64-bit values stay 64-bit: Keras's mode `explicit_x64`, the default on TensorFlow."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import dtype_policies, layers
from keras.src.backend import config

from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.patching import patch, put
from keras_demitasse.src.convert import KEPT_INPUT_DTYPES, convert_to_tensor, get_kept_input_dtype

RELIES_ON = {"backend.config": ["_X64_BACKENDS", "_config"]}


def install() -> None:
    put(config, "_X64_BACKENDS", config._X64_BACKENDS | {"demitasse"})
    is_configured = os.environ.get("KERAS_X64_MODE") or "x64_mode" in vars(config).get(
        "_config", ()
    )
    if not is_configured:
        config.set_x64_mode("explicit_x64")
    patch(dtype_policies.DTypePolicy, "convert_input", _keep_64_bit_inputs)
    patch(dtype_policies.DTypePolicy, "__init__", _detect_float64, "compute_dtype")
    patch(layers.InputLayer, "__init__", _detect_float64, "dtype")


def _detect_float64(original: Callable[..., None], attribute: str) -> Callable[..., None]:
    @functools.wraps(original)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if getattr(self, attribute) == "float64":
            KEPT_INPUT_DTYPES.add("float64")

    # Keras reads `__init__` with `getfullargspec`, which ignores `__wrapped__`.
    vars(initialize)["__signature__"] = inspect.signature(original)
    return initialize


def _keep_64_bit_inputs(original: Callable[..., Any]) -> Callable[..., Any]:
    """Keras narrows an array by converting it, before it casts to the layer's dtype."""

    @functools.wraps(original)
    def convert_input(policy: Any, x: Any, autocast: bool, dtype: Any) -> Any:
        if type(x) is not Tensor and (kept := get_kept_input_dtype(x)) and _is_array(x):
            x = convert_to_tensor(x, kept)
        return original(policy, x, autocast, dtype)

    return convert_input


def _is_array(x: Any) -> bool:
    is_array = isinstance(x, np.ndarray) or (pipelines.is_theirs(x) and pipelines.is_dense(x))
    return is_array and not pipelines.is_traced()

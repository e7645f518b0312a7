"""Keras 2's `Lambda` saved the bytecode of any Python function, and the name of its module."""

import sys
from typing import Any

import keras
import numpy as np
from keras.src import backend
from keras.src.backend.common import global_state
from keras.src.saving import serialization_lib
from keras.src.utils import python_utils

from keras_demitasse.src.compat.old_ops import find_function
from keras_demitasse.src.compat.upgrade.formulas import register

# Each parameter that may be a function, with the keys of its encoding and of its module.
_FUNCTION_KEYS = {
    "function": ("function_type", "module"),
    "output_shape": ("output_shape_type", "output_shape_module"),
    "mask": ("mask_type", "mask_module"),
}


@register
class Keras2Lambda(keras.layers.Lambda):
    """It saves its functions as it read them, so they have the same globals when loaded again."""

    def __init__(self, **config: Any) -> None:
        layer_name, functions = config.get("name"), {}
        saved_config: dict[str, Any] = {}
        for parameter, keys in _FUNCTION_KEYS.items():
            saved_config |= {key: config.pop(key, None) for key in (parameter, *keys)}
            values = (saved_config[key] for key in (parameter, *keys))
            functions[parameter] = _load_function(layer_name, *values)
        saved_config["arguments"] = config.pop("arguments", None) or {}
        arguments = {key: _load_argument(x) for key, x in saved_config["arguments"].items()}
        super().__init__(**functions, arguments=arguments, **config)
        self.__dict__.update(saved_config=saved_config)  # Untracked.

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """As in tf.keras, the shape and dtype come from the function, not from `output_shape`."""
        return backend.compute_output_spec(self.call, inputs, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return keras.layers.Layer.get_config(self) | self.saved_config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Keras2Lambda":
        return cls(**config)


def _load_argument(value: Any) -> Any:
    is_array = isinstance(value, dict) and value.get("type") == "ndarray"
    return np.array(value["value"]) if is_array else value


def _load_function(layer_name: Any, value: Any, encoding: str | None, module_name: Any) -> Any:
    if encoding == "function":
        function = value if callable(value) else keras.saving.get_registered_object(value)
        if function is None:
            raise ValueError(f"Lambda layer '{layer_name}' needs '{value}' in `custom_objects`.")
        return function
    if encoding != "lambda":
        return None if value is None else tuple(value)
    if serialization_lib.in_safe_mode() is not False:
        raise ValueError(
            f"Lambda layer '{layer_name}' contains Python bytecode, which allows arbitrary code "
            "execution. If you trust the file, pass `safe_mode=False` to `load_model`, or call "
            "`keras.config.enable_unsafe_deserialization()`."
        )
    scope = {"K": keras.backend, "backend": keras.backend, "keras": keras, "np": np}
    if namespace := sys.modules.get("keras_demitasse.tf.namespace"):
        scope["tf"] = namespace.tf
    scope |= vars(sys.modules[module_name]) if module_name in sys.modules else {}
    scope |= get_custom_objects()
    try:
        function = python_utils.func_load(list(value), globs=scope)
    except (EOFError, SystemError, TypeError, ValueError) as error:
        raise ValueError(
            f"Lambda layer '{layer_name}' contains bytecode of another Python version. Build the "
            "model with its script, and call `load_weights`."
        ) from error
    if str(module_name).startswith("tensorflow."):  # As from `Lambda(tf.nn.relu)`.
        prefix = "nn." if module_name.endswith("nn_ops") else "math."
        return find_function(prefix + function.__name__)
    return function


def get_custom_objects() -> dict[str, Any]:
    scoped = global_state.get_global_attribute("custom_objects_scope_dict")
    return {**keras.saving.get_custom_objects(), **(scoped or {})}

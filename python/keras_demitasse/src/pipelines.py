"""The border with TensorFlow, whose input pipelines and text stay its own."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

# By topic: the settings that wait for TensorFlow to be imported.
_pending_settings: dict[str, Callable[[Any], None]] = {}


def tensorflow() -> Any:
    """None until something has imported it, as nothing of its can exist before."""
    module = sys.modules.get("tensorflow")
    return module if hasattr(module, "executing_eagerly") else None


def configure_tensorflow(topic: str, apply_setting: Callable[[Any], None]) -> None:
    """Calls `apply_setting(tf)` now, or when any module imports TensorFlow."""
    _pending_settings[topic] = apply_setting
    if tensorflow():
        apply_pending_settings()


def apply_pending_settings() -> None:
    while _pending_settings:
        _pending_settings.pop(next(iter(_pending_settings)))(tensorflow())


def is_traced() -> bool:
    """Whether TensorFlow is tracing a function, such as the one given to `Dataset.map`."""
    return (tf := tensorflow()) is not None and not tf.executing_eagerly()


def set_aside() -> contextlib.AbstractContextManager[None]:
    """For what a layer does once, such as making its weights, even if a pipeline first calls it."""
    return tensorflow().init_scope() if is_traced() else contextlib.nullcontext()


def is_theirs(x: Any) -> bool:
    """Whether `x` is a tensor or a variable of TensorFlow's, of any kind."""
    return type(x).__module__.startswith("tensorflow.") and tensorflow().is_tensor(x)


def is_dense(x: Any) -> bool:
    """For one of theirs: whether it is an array with values."""
    tf = tensorflow()
    return isinstance(x, (tf.Tensor, tf.Variable)) and not tf.is_symbolic_tensor(x)


def is_text(x: Any) -> bool:
    return is_theirs(x) and x.dtype == "string"


def holds_text(x: Any) -> bool:
    """Whether `x` is a string, or an array, a column or a list of them, or a tensor of either."""
    if hasattr(x, "to_numpy"):
        x = x.to_numpy()
    if getattr(getattr(x, "dtype", None), "kind", None) in ("O", "S", "T", "U"):
        x = next(iter(x.flat), None)
    elif isinstance(x, (list, tuple)):
        return bool(x) and holds_text(x[0])
    return isinstance(x, (str, bytes)) or is_text(x)


def as_text(x: Any) -> Any:
    if is_theirs(x):
        return x
    if hasattr(x, "to_numpy"):
        x = x.to_numpy()
    return tensorflow().convert_to_tensor(x.astype(object) if hasattr(x, "astype") else x, "string")

"""What Keras 2's callbacks took, guessed and logged."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import keras
from keras.src.callbacks.monitor_callback import MonitorCallback

from keras_demitasse.src.callers import user_level

_Method = Callable[..., Any]


def _is_maximized(callback: Any) -> bool:
    """Each of Keras 2's callbacks has its own rule."""
    name = callback.monitor
    return (
        name.endswith(("acc", "accuracy", "auc"))
        or (not isinstance(callback, keras.callbacks.EarlyStopping) and "acc" in name)
        or (isinstance(callback, keras.callbacks.ModelCheckpoint) and name.startswith("fmeasure"))
    )


def _guessing_the_direction(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def set_monitor_op(callback: Any) -> None:
        try:
            theirs(callback)
        except ValueError:
            callback.mode = "max" if _is_maximized(callback) else "min"
            warnings.warn(
                f"{type(callback).__name__} guesses `mode='{callback.mode}'` from the name "
                f"'{callback.monitor}', as Keras 2 did. Pass `mode` to be sure.",
                stacklevel=user_level(),
            )
            theirs(callback)

    return set_monitor_op


def _taking_tensors(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def initialize(callback: Any, schedule: Any, *args: Any, **kwargs: Any) -> None:
        def as_number(*given: Any) -> Any:
            rate = schedule(*given)
            return float(rate) if hasattr(rate, "dtype") else rate

        theirs(callback, as_number, *args, **kwargs)

    return initialize


def _logging_lr(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def on_epoch_end(callback: Any, epoch: int, logs: Any = None) -> None:
        theirs(callback, epoch, logs)
        if logs and "learning_rate" in logs:
            logs["lr"] = logs["learning_rate"]

    return on_epoch_end


def _with_a_period(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def initialize(callback: Any, *args: Any, period: int = 1, **kwargs: Any) -> None:
        if period < 1:
            raise ValueError(f"ModelCheckpoint: `period` must be at least 1, but it is {period}.")
        theirs(callback, *args, **kwargs)
        callback.keras_2_period, callback.keras_2_epochs = period, 0

    return initialize


def _once_a_period(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def on_epoch_end(callback: Any, epoch: int, logs: Any = None) -> None:
        callback.keras_2_epochs += 1
        if callback.keras_2_epochs % callback.keras_2_period == 0:
            theirs(callback, epoch, logs)

    return on_epoch_end


def _settable(theirs: property) -> property:
    return theirs.setter(keras.callbacks.Callback.set_model)


PATCHES: list[tuple[Any, ...]] = [
    (MonitorCallback, "_set_monitor_op", _guessing_the_direction),
    (keras.callbacks.Callback, "model", _settable),
    (keras.callbacks.LearningRateScheduler, "__init__", _taking_tensors),
    (keras.callbacks.LearningRateScheduler, "on_epoch_end", _logging_lr),
    (keras.callbacks.ReduceLROnPlateau, "on_epoch_end", _logging_lr),
    (keras.callbacks.ModelCheckpoint, "__init__", _with_a_period),
    (keras.callbacks.ModelCheckpoint, "on_epoch_end", _once_a_period),
]
ADDITIONS: list[tuple[Any, str, Any]] = []

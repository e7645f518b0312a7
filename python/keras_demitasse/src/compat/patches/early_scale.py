"""A loss scale is a variable from its first use on, and the engine tracks what it multiplies.

Until its optimizer is built, Keras scales by a constant. A step that builds the optimizer would
keep that constant, but divide by the variable.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import get_stateless_scope
from keras_demitasse.src.compat.patching import patch
from keras_demitasse.src.convert import floating

_Method = Callable[..., Any]

# The engine's tags have 15 bits for these, and reserve the first and the last value.
_scaler_numbers = itertools.cycle(range(1, 2**15 - 1))


def install() -> None:
    patch(keras.optimizers.LossScaleOptimizer, "scale_loss", _wrap_scale_loss)
    patch(keras.optimizers.LossScaleOptimizer, "build", _wrap_build)


def get_scaler_number(scaler: Any) -> int:
    if "scaler_number" not in vars(scaler):
        vars(scaler)["scaler_number"] = next(_scaler_numbers)
    return vars(scaler)["scaler_number"]


def read_scale(scaler: Any, is_legacy: bool = False) -> Tensor:
    """`is_legacy` says that a script asked for it through Keras 2's API."""
    return engine.mark_loss_scale(_read_value(scaler), get_scaler_number(scaler), is_legacy)


def _read_value(scaler: Any) -> Tensor:
    if scaler.built:
        return scaler.dynamic_scale.value
    with engine.EagerScope():
        initial_scale = engine.full((), float(scaler.initial_scale), "float32")
    if not engine.is_tracing() or get_stateless_scope() is not None:
        return initial_scale
    return vars(scaler).setdefault("early_scale", engine.Variable(initial_scale)).read()


def _wrap_scale_loss(original: _Method) -> _Method:
    @functools.wraps(original)
    def scale_loss(scaler: Any, loss: Any) -> Any:
        if isinstance(loss, keras.KerasTensor):
            return original(scaler, loss)
        return engine.multiply(floating(loss), read_scale(scaler))

    return scale_loss


def _wrap_build(original: _Method) -> _Method:
    @functools.wraps(original)
    def build(scaler: Any, var_list: Any) -> None:
        original(scaler, var_list)
        for variable in var_list:
            variable.has_scaler = True
        scaler.dynamic_scale.scaler_number = get_scaler_number(scaler)
        if cell := vars(scaler).pop("early_scale", None):
            scaler.dynamic_scale._cell = cell

    return build

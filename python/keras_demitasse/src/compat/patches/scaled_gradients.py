"""A `LossScaleOptimizer` divides only the gradients of a loss that it has scaled.

Keras 3 divides every gradient and Keras 2 none, and a step may be written for either, or for no
loss scaling. The engine knows of each tensor whether it is scaled (`passes/loss_scale.h`).
"""

import functools
from collections.abc import Callable
from typing import Any

import keras

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import foreign
from keras_demitasse.src.compat.names import get_stateless_scope
from keras_demitasse.src.compat.patches.early_scale import get_scaler_number, read_scale
from keras_demitasse.src.compat.patching import patch
from keras_demitasse.src.convert import floating, widened

RELIES_ON = {"optimizers.base_optimizer:BaseOptimizer": ["_overwrite_variable_with_gradient"]}

_Method = Callable[..., Any]
_MAX_SCALE = 2.0**127


def install() -> None:
    patch(keras.optimizers.LossScaleOptimizer, "_unscale_grads", lambda _: _unscale_for_update)
    patch(keras.optimizers.LossScaleOptimizer, "_stateful_handle_finite_grads", _wrap_growth)


def unscale_gradients(
    scaler: Any, gradients: list[Tensor | None], expects_scaled: bool, is_final: bool
) -> list[Tensor | None]:
    """`expects_scaled` decides for a tensor of unknown origin. `is_final` ends the tracking."""
    stored_scale = None
    if scaler.built:
        with engine.EagerScope():
            stored_scale = scaler.dynamic_scale.stored_value
    options = (
        read_scale(scaler),
        get_scaler_number(scaler),
        float(scaler.initial_scale if stored_scale is None else stored_scale),
        expects_scaled,
        is_final,
    )
    return [None if x is None else engine.unscale(x, *options) for x in gradients]


def _unscale_for_update(scaler: Any, grads: Any, variables: Any) -> list[Any]:
    pairs = list(zip(grads, variables, strict=False))
    gradients = [
        None if x is None or scaler._overwrite_variable_with_gradient(v) else widened(floating(x))
        for x, v in pairs
    ]
    # An array has no tag. Only the launcher runs Keras 2's steps, which pass unscaled ones.
    expects_scaled = (
        not foreign.is_replaced
        or get_stateless_scope() is not None
        or engine.has_exported_gradient(
            get_scaler_number(scaler), [x for x in gradients if x is not None]
        )
    )
    unscaled = unscale_gradients(scaler, gradients, expects_scaled, is_final=True)
    return [x if new is None else new for (x, _), new in zip(pairs, unscaled, strict=True)]


def _wrap_growth(original: _Method) -> _Method:
    """Unscaled gradients never overflow, so nothing else would keep the scale finite."""

    @functools.wraps(original)
    def handle_finite_grads(scaler: Any, *args: Any) -> None:
        original(scaler, *args)
        scaler.dynamic_scale.assign(engine.minimum(scaler.dynamic_scale.value, _MAX_SCALE))

    return handle_finite_grads

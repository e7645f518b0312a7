"""`lr`, `decay`, `minimize`, and loss scaling as Keras 2's custom steps did it."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import keras
from keras.src.optimizers.base_optimizer import BaseOptimizer

import demitasse._engine as engine
from keras_demitasse.src.compat.names import KerasVariable, tree
from keras_demitasse.src.compat.patches.early_scale import read_scale
from keras_demitasse.src.compat.patches.scaled_gradients import unscale_gradients
from keras_demitasse.src.convert import floating
from keras_demitasse.src.gradients import differentiate
from keras_demitasse.src.tapes import Tape

_Method = Callable[..., Any]
_Scaler = keras.optimizers.LossScaleOptimizer


def _with_old_arguments(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def initialize(optimizer: Any, learning_rate: Any, *args: Any, **kwargs: Any) -> None:
        rate = kwargs.pop("lr", learning_rate)
        kwargs.pop("jit_compile", None)
        if isinstance(rate, KerasVariable):
            rate = functools.partial(keras.ops.convert_to_tensor, rate)
        elif isinstance(rate, numbers.Real) or hasattr(rate, "__array__"):
            rate = float(rate)
        if decay := kwargs.pop("decay", None):
            rate = keras.optimizers.schedules.InverseTimeDecay(rate, 1, decay)
        theirs(optimizer, rate, *args, **kwargs)

    return initialize


class _Variables(list[Any]):
    """`optimizer.variables` was a method."""

    def __call__(self) -> list[Any]:
        return self


def _also_callable(theirs: Any) -> property:
    return property(lambda optimizer: _Variables(theirs.fget(optimizer)))


def _ignoring_hints(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def apply_gradients(optimizer: Any, grads_and_vars: Any, *hints: Any, **more: Any) -> Any:
        pairs = list(grads_and_vars)  # It is empty if it was listed before the model was built.
        return theirs(optimizer, pairs) if pairs else optimizer.iterations

    return apply_gradients


def _differentiate_scaled(
    optimizer: Any, loss: Any, var_list: Any, tape: Any
) -> tuple[list[Any], list[Any]]:
    """The gradients of the scaled loss, and their variables."""
    if callable(loss) and not callable(var_list):
        variables = tree.flatten(var_list)
        gradients = differentiate(lambda: optimizer.scale_loss(_sum_all(loss())), variables)[1]
        return gradients, variables
    if callable(loss):  # The loss may create the variables.
        with Tape(watches_trainable=True) as tape:
            target = optimizer.scale_loss(_sum_all(loss()))
        variables = tree.flatten(var_list())
        return tape.gradients([target], [engine.ones_like(target)], variables), variables
    if tape is None:
        raise ValueError("minimize: `tape` is required when the loss is a tensor.")
    variables = tree.flatten(var_list() if callable(var_list) else var_list)
    seed = optimizer.scale_loss(engine.ones_like(floating(loss)))
    return tape.gradient(loss, variables, seed), variables


def _sum_all(loss: Any) -> Any:
    return engine.sum(floating(loss), None, False)


def _minimize(optimizer: Any, loss: Any, var_list: Any, tape: Any = None, **hints: Any) -> Any:
    gradients, variables = _differentiate_scaled(optimizer, loss, var_list, tape)
    return optimizer.apply_gradients(zip(gradients, variables, strict=True))


def _compute_gradients(optimizer: Any, loss: Any, var_list: Any, tape: Any = None) -> list[Any]:
    gradients, variables = _differentiate_scaled(optimizer, loss, var_list, tape)
    if isinstance(optimizer, _Scaler):
        gradients = _get_unscaled_gradients(optimizer, gradients)
    return list(zip(gradients, variables, strict=True))


def _scaler_with_old_arguments(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def initialize(scaler: Any, inner_optimizer: Any, *args: Any, **kwargs: Any) -> None:
        if args and isinstance(args[0], (bool, str)):
            kwargs["dynamic"], args = args[0], args[1:]
        elif isinstance(scale := kwargs.pop("loss_scale", None), numbers.Real):
            kwargs |= {"dynamic": False, "initial_scale": scale}
        if not kwargs.pop("dynamic", True):  # It still halves, where Keras 2 would apply a NaN.
            kwargs["dynamic_growth_steps"] = 2**31 - 1
        theirs(scaler, inner_optimizer, *args, **kwargs)

    return initialize


def _get_scaled_loss(scaler: Any, loss: Any) -> Any:
    if callable(loss):
        return lambda: _get_scaled_loss(scaler, loss())
    return engine.multiply(floating(loss), read_scale(scaler, is_legacy=True))


def _get_unscaled_gradients(scaler: Any, grads: Any) -> list[Any]:
    gradients = [None if x is None else floating(x) for x in grads]
    return unscale_gradients(scaler, gradients, expects_scaled=True, is_final=False)


PATCHES: list[tuple[Any, ...]] = [
    (BaseOptimizer, "__init__", _with_old_arguments),
    (BaseOptimizer, "apply_gradients", _ignoring_hints),
    (BaseOptimizer, "variables", _also_callable),
    (_Scaler, "__init__", _scaler_with_old_arguments),
]
ADDITIONS: list[tuple[Any, str, Any]] = [
    (
        BaseOptimizer,
        "lr",
        property(lambda x: x.learning_rate, lambda x, rate: setattr(x, "learning_rate", rate)),
    ),
    (BaseOptimizer, "_decayed_lr", lambda x, dtype: keras.ops.cast(x.learning_rate, dtype)),
    (BaseOptimizer, "minimize", _minimize),
    (BaseOptimizer, "compute_gradients", _compute_gradients),
    (_Scaler, "get_scaled_loss", _get_scaled_loss),
    (_Scaler, "get_unscaled_gradients", _get_unscaled_gradients),
    (_Scaler, "loss_scale", property(lambda scaler: read_scale(scaler, is_legacy=True))),
]

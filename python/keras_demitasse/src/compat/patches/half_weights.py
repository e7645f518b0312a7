"""Training weights that are stored in 16 bits, as under the policies "bfloat16" and "float16".

Keras's optimizers take the type of their arithmetic and of their state from the weight. So while
one of them runs, a 16-bit variable passes for float32, and what it is given is rounded in a way
that lets small changes add up.
"""

import functools
from collections.abc import Callable
from typing import Any

from keras import callbacks, layers
from keras.src.optimizers.base_optimizer import BaseOptimizer

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.patching import patch, put
from keras_demitasse.src.compat.variable import Variable, Widening, current_widening
from keras_demitasse.src.convert import HALVES, tensor, widened

RELIES_ON = {
    "callbacks.swap_ema_weights:SwapEMAWeights": ["_ema_weights_in_model"],
    "layers.layer:Layer": ["_non_trainable_variables"],
    "optimizers.base_optimizer:BaseOptimizer": [
        *("build", "update_step", "_model_variables_moving_average", "_trainable_variables")
    ],
}

Method = Callable[..., Any]

# The most that rounding to nearest changes a number: by a share of it, or else near zero.
_ROUNDING_ERRORS = {"bfloat16": (2.0**-8, 0.0), "float16": (2.0**-11, 2.0**-25)}


def install() -> None:
    patch(BaseOptimizer, "apply", _applying_in_float32)
    _widen_optimizer_class(BaseOptimizer)
    put(BaseOptimizer, "__init_subclass__", _inheriting_width(BaseOptimizer))
    patch(callbacks.SwapEMAWeights, "_backend_swap_variables", _swapping_back_unrounded)
    patch(layers.BatchNormalization, "build", _building_unrounded_statistics)
    patch(layers.BatchNormalization, "call", _updating_unrounded_statistics)


class _StochasticRounding(Widening):
    """The draws depend only on the step, so ranks agree and a restored model goes on alike."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        # Each variable's place in the order of first assignments, and how many it has had.
        self._keys: dict[int, list[int]] = {}

    def narrow(self, variable: Variable, value: Tensor) -> Tensor:
        key = self._keys.setdefault(id(variable), [len(self._keys), 0])
        key[1] += 1
        step = tensor(self.optimizer.iterations)
        return engine.round_stochastically(value, variable.stored_dtype, tensor(key), step)


def _widen_optimizer_class(optimizer_class: Any) -> None:
    """Also for the subclasses that exist; `_inheriting_width` serves later ones."""
    for name in ("build", "update_step"):
        if name in vars(optimizer_class):
            setattr(optimizer_class, name, _in_float32(vars(optimizer_class)[name]))
    for subclass in optimizer_class.__subclasses__():
        _widen_optimizer_class(subclass)


def _inheriting_width(base: type) -> Any:
    """An `__init_subclass__` for `base`."""

    def init_subclass(optimizer_class: Any, /, **options: Any) -> None:
        super(base, optimizer_class).__init_subclass__(**options)  # type: ignore[arg-type]
        _widen_optimizer_class(optimizer_class)

    return classmethod(init_subclass)


def _in_float32(theirs: Method) -> Method:
    @functools.wraps(theirs)
    def method(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        rounding = current_widening()
        if isinstance(rounding, _StochasticRounding) and rounding.optimizer is optimizer:
            return theirs(optimizer, *args, **kwargs)
        with _StochasticRounding(optimizer):
            return theirs(optimizer, *args, **kwargs)

    return method


def _applying_in_float32(theirs: Method) -> Method:
    @functools.wraps(theirs)
    def apply(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        grads = [widened(tensor(x)) if str(getattr(x, "dtype", "")) in HALVES else x for x in grads]
        return theirs(optimizer, grads, trainable_variables)

    return _in_float32(apply)


def _before_rounding(stored: Tensor, dtype: str, unrounded: Tensor) -> Tensor:
    """`unrounded` where it still rounds to `stored`, which anyone may have assigned since."""
    share, least = _ROUNDING_ERRORS[dtype]
    is_current = engine.abs(unrounded - stored) <= engine.abs(stored) * share + least
    return engine.where(is_current, unrounded, stored)


def _swapping_back_unrounded(theirs: Method) -> Method:
    """`SwapEMAWeights` parks the float32 averages in the weights, which would round them."""

    @functools.wraps(theirs)
    def swap(callback: Any, optimizer: Any) -> None:
        pairs = zip(
            optimizer._trainable_variables, optimizer._model_variables_moving_average, strict=True
        )
        before = [
            (w.stored_dtype, mean, mean.value) for w, mean in pairs if w.stored_dtype in HALVES
        ]
        theirs(callback, optimizer)
        parked = vars(callback).setdefault("_parked_averages", {})
        if not callback._ema_weights_in_model:
            parked[id(optimizer)] = before
            return
        for dtype, mean, unrounded in parked.pop(id(optimizer), []):
            mean.assign(_before_rounding(mean.value, dtype, unrounded))

    return swap


class _CompensatedSums(Widening):
    """For moving statistics, which are small, and have no count of steps to draw from."""

    def widen(self, variable: Variable, stored: Tensor) -> Tensor:
        if variable._unrounded is None:
            return widened(stored)
        return _before_rounding(widened(stored), variable.stored_dtype, variable._unrounded.value)

    def narrow(self, variable: Variable, value: Tensor) -> Tensor:
        if variable._unrounded is not None:
            variable._unrounded.assign(value)
        return value


def _building_unrounded_statistics(theirs: Method) -> Method:
    @functools.wraps(theirs)
    def build(layer: Any, input_shape: Any) -> None:
        theirs(layer, input_shape)
        for variable in layer._non_trainable_variables:
            if variable.stored_dtype in HALVES:
                variable._unrounded = Variable(
                    "zeros", variable.shape, "float32", False, False, name="unrounded"
                )

    return build


def _updating_unrounded_statistics(theirs: Method) -> Method:
    @functools.wraps(theirs)
    def call(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if not (training and layer.trainable):  # Inference uses what a file would hold.
            return theirs(layer, inputs, training, mask)
        with _CompensatedSums():
            return theirs(layer, inputs, training, mask)

    return call

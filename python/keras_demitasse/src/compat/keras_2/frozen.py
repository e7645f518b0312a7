"""In Keras 2 a model trains the layers that were trainable when it was compiled.

A GAN relies on that: its discriminator is compiled, and then frozen for the combined model. Keras 3
would never train it.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import keras

from keras_demitasse.src.callers import user_level
from keras_demitasse.src.compat import layers, training

RELIES_ON = {"layers.layer:Layer": ["_trainable"]}

_Method = Callable[..., Any]


def _noting_trainable(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def compile(model: Any, *args: Any, **kwargs: Any) -> None:
        theirs(model, *args, **kwargs)
        found = {x: x.trainable for x in layers.with_descendants(model)}
        # It is kept in a function, where nothing that searches a model for layers looks.
        vars(model)["keras_2_trainable"] = found.items

    return compile


def _set(layer: Any, trainable: bool) -> None:
    """Unlike Keras's setter, it leaves the layers inside alone."""
    layer._trainable = trainable
    for variable in layers.own_trainable_variables(layer):
        variable.trainable = trainable


def _as_compiled(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def train(model: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = vars(model).get("keras_2_trainable", tuple)()
        changed = [(layer, was) for layer, was in compiled if layer.trainable != was]
        if changed:
            warnings.warn(
                f"`trainable` of '{changed[0][0].name}' has changed since model '{model.name}' was "
                "compiled. As in Keras 2, that takes effect only once you call `compile` again.",
                stacklevel=user_level(),
            )
        try:
            for layer, was in changed:
                _set(layer, was)
            return theirs(model, *args, **kwargs)
        finally:
            for layer, was in changed:
                _set(layer, not was)

    return train


PATCHES: list[tuple[Any, ...]] = [
    (training.BaseTrainer, "compile", _noting_trainable),
    (keras.Model, "fit", _as_compiled),
    (keras.Model, "train_on_batch", _as_compiled),
]
ADDITIONS: list[tuple[Any, str, Any]] = []

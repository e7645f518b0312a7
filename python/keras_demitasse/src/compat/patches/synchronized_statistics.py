"""`BatchNormalization(synchronized=True)`, which Keras accepts only on TensorFlow.

Under a Keras distribution the statistics are always those of the global batch. compat/replicas.py
synchronizes them inside `strategy.run`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from keras import layers

from keras_demitasse.src.compat.patching import patch


def install() -> None:
    patch(layers.BatchNormalization, "__init__", _accept_synchronized)


def _accept_synchronized(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialize(layer: Any, *args: Any, synchronized: bool = False, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        layer.synchronized = synchronized

    # Keras binds a layer's arguments by a signature that does not follow `__wrapped__`.
    vars(initialize)["__signature__"] = inspect.signature(original)
    return initialize

"""While TensorFlow traces an input pipeline, Keras computes with its backend for TensorFlow.

Keras looks its ops up in one module at every call, so that module answers according to the moment.
"""

import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

import keras.src.backend

from keras_demitasse.src import pipeline_seeds, pipelines
from keras_demitasse.src.compat.patching import patch
from keras_demitasse.src.compat.variable import Variable

RELIES_ON = {"random.seed_generator": ["draw_seed"]}

_SWITCHED = (
    *("ops", "random", "core", "image", "linalg", "math", "nn", "numpy", "cast", "cond"),
    *("convert_to_tensor", "is_tensor", "shape", "stop_gradient", "vectorized_map"),
    *("rnn", "bidirectional_gru", "bidirectional_lstm", "cudnn_ok", "gru", "lstm"),
)


def install() -> None:
    backend = keras.src.backend
    switches = {name: _switch(name) for name in _SWITCHED if name in vars(backend)}
    backend.__class__ = type("Backend", (types.ModuleType,), switches)
    patch(keras.random.SeedGenerator, "next", _advance_for_each_element)
    pipelines.apply_pending_settings()


def _switch(name: str) -> property:
    def get(backend: Any) -> Any:
        return _theirs(name) if pipelines.is_traced() else vars(backend)[name]

    return property(get, lambda backend, value: vars(backend).update({name: value}))


@functools.cache
def _theirs(name: str) -> Any:
    return getattr(importlib.import_module("keras.src.backend.tensorflow"), name)


def _advance_for_each_element(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def draw_seed(self: Any, ordered: bool = True) -> Any:
        if pipelines.is_traced() and isinstance(self.state, Variable):
            return pipeline_seeds.draw_seed(functools.partial(original, self, ordered))
        return original(self, ordered)

    return draw_seed

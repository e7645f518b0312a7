"""`tf.config.run_functions_eagerly`, which also applies to a model's steps."""

import keras

from keras_demitasse.src.compat.patching import patch

_is_enabled = False


def set_enabled(run_eagerly: bool) -> None:
    global _is_enabled
    _is_enabled = bool(run_eagerly)


def are_enabled() -> bool:
    return _is_enabled


def install() -> None:
    patch(keras.Model, "run_eagerly", _include_global_setting)


def _include_global_setting(original: property) -> property:
    return original.getter(lambda model: _is_enabled or original.__get__(model))

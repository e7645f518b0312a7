"""Names that compute one thing in Keras 2 and another in Keras 3.

As under TensorFlow, `tf.keras` means Keras 3 unless the script imports `tf_keras` or sets
`TF_USE_LEGACY_KERAS`. Weights from a Keras 2 file also select the activation that trained them.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import keras
from keras.src import activations
from keras.src.backend.common import global_state
from keras.src.layers.merging.base_merge import Merge
from keras.src.saving import saving_api, serialization_lib

from keras_demitasse.src.compat.keras_2.arguments import signed
from keras_demitasse.src.compat.layers import with_descendants
from keras_demitasse.src.compat.upgrade import files, formulas

RELIES_ON = {"saving.serialization_lib": ["DeferredBuildScope"]}

_Function = Callable[..., Any]
_RECURRENT_ACTIVATION_INDEX = 7

_is_selected = False


def select_keras_2() -> None:
    global _is_selected
    _is_selected = True
    keras.activations.hard_sigmoid = formulas.keras_2_hard_sigmoid


def is_keras_2() -> bool:
    if not _is_selected and os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True"):
        select_keras_2()
    return _is_selected


def _select_hard_sigmoid(original: _Function) -> _Function:
    @functools.wraps(original)
    def get(identifier: Any) -> Any:
        function = original(identifier)
        # In a config, the name means what it did to the Keras that saved it.
        is_deserializing = serialization_lib.DeferredBuildScope.get_state() is not None
        is_deserializing |= bool(global_state.get_global_attribute("use_legacy_config"))
        if function is activations.hard_sigmoid and is_keras_2() and not is_deserializing:
            return formulas.keras_2_hard_sigmoid
        return function

    return get


def _select_gate_activation(original: _Function) -> _Function:
    """The default of a convolutional LSTM was `hard_sigmoid`."""

    @signed
    @functools.wraps(original)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        is_default = (
            len(args) <= _RECURRENT_ACTIVATION_INDEX and "recurrent_activation" not in kwargs
        )
        if is_default and is_keras_2():
            kwargs["recurrent_activation"] = formulas.keras_2_hard_sigmoid
        original(self, *args, **kwargs)
        vars(self.cell)["keras_2_has_default_gates"] = is_default

    return initialize


def _select_mask_rule(original: _Function) -> _Function:
    @functools.wraps(original)
    def compute_mask(layer: Any, inputs: Any, mask: Any = None) -> Any:
        return (formulas.intersect_masks if is_keras_2() else original)(layer, inputs, mask)

    return compute_mask


def _select_masked_values(original: _Function) -> _Function:
    @functools.wraps(original)
    def merge(layer: Any, inputs: Any) -> Any:
        return original(layer, formulas.remove_masks(inputs) if is_keras_2() else inputs)

    return merge


def _adopt_activations(original: _Function) -> _Function:
    @functools.wraps(original)
    def load_weights(model: Any, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> None:
        if not files.load_weights(model, filepath, skip_mismatch, **kwargs):
            return original(model, filepath, skip_mismatch=skip_mismatch, **kwargs)
        for layer in with_descendants(model):
            for name in ("activation", "recurrent_activation"):
                if vars(layer).get(name) is activations.hard_sigmoid:
                    setattr(layer, name, formulas.keras_2_hard_sigmoid)
            if vars(layer).get("keras_2_has_default_gates"):
                layer.recurrent_activation = formulas.keras_2_hard_sigmoid
        return None

    return load_weights


is_keras_2()

PATCHES: list[tuple[Any, ...]] = [
    (activations, "get", _select_hard_sigmoid),
    *((getattr(keras.layers, f"ConvLSTM{n}D"), "__init__", _select_gate_activation) for n in "123"),
    *((base, "compute_mask", _select_mask_rule) for base in (Merge, keras.layers.Concatenate)),
    *(
        (base, "_merge_function", _select_masked_values)
        for base in (keras.layers.Maximum, keras.layers.Minimum, keras.layers.Multiply)
    ),
    (saving_api, "load_weights", _adopt_activations),
]

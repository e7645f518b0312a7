"""Masks in recurrent layers and their wrappers.

Keras 3.16 drops a mask at each of these layers, so the next layer reads the padding. It also does
not pass `zero_output_for_mask` to a backend's `lstm` and `gru`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras import layers

from keras_demitasse.src.compat.patching import patch, put
from keras_demitasse.src.rnn import zeroes_masked_outputs


def install() -> None:
    for layer_class in (layers.LSTM, layers.GRU):
        patch(layer_class, "inner_loop", _passing_mask_option)
    for layer_class in (layers.Bidirectional, layers.RNN, layers.TimeDistributed):
        patch(layer_class, "__init__", _enable_masking)
    put(layers.Bidirectional, "compute_mask", _compute_bidirectional_mask)
    put(layers.TimeDistributed, "compute_mask", _compute_time_distributed_mask)


def _enable_masking(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.supports_masking = True

    # Keras reads a layer's parameters with `getfullargspec`, which ignores `__wrapped__`.
    initialize.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    return initialize


def _compute_bidirectional_mask(layer: Any, inputs: Any, mask: Any) -> Any:
    """Keras's method raises for a stateful layer with `return_state`. States get no mask."""
    output_mask = keras.tree.flatten(mask)[0] if layer.return_sequences else None
    return output_mask if layer.merge_mode else [output_mask, output_mask]


def _compute_time_distributed_mask(wrapper: Any, inputs: Any, mask: Any) -> Any:
    """The inner layer may create a mask, as `Embedding` does, or consume its inner axes."""
    inner_layer = wrapper.layer
    if inner_layer.supports_masking and not isinstance(inner_layer, keras.Model):
        output_mask = inner_layer.compute_mask(inputs, mask)
        if output_mask is not None:
            return output_mask
    if mask is None or len(mask.shape) <= 2:
        return mask
    return keras.ops.any(mask, axis=tuple(range(2, len(mask.shape))))


def _passing_mask_option(inner_loop: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(inner_loop)
    def method(layer: Any, *args: Any, **kwargs: Any) -> Any:
        token = zeroes_masked_outputs.set(layer.zero_output_for_mask)
        try:
            return inner_loop(layer, *args, **kwargs)
        finally:
            zeroes_masked_outputs.reset(token)

    return method

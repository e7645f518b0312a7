"""`Equalization` without shapes that depend on data, so that a step with `RandAugment` compiles."""

import functools
from collections.abc import Callable
from typing import Any

from keras import layers

import demitasse._engine as engine
from demitasse._engine import Combine, Tensor
from keras_demitasse.src.compat.patching import patch
from keras_demitasse.src.convert import tensor, widened
from keras_demitasse.src.ops.numpy import cumsum


def install() -> None:
    patch(layers.Equalization, "_equalize_channel", _with_fixed_shapes)


def _with_fixed_shapes(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def equalize_channel(layer: Any, channel: Any, value_range: Any) -> Any:
        if layer.backend.name != "demitasse":  # As inside tf.data.
            return theirs(layer, channel, value_range)
        channel, (low, high) = tensor(channel), value_range
        levels = (widened(channel) - low) * (255 / (high - low))
        equalized = _equalized(levels, layer.bins) * ((high - low) / 255) + low
        return engine.cast(equalized, channel.dtype)

    return equalize_channel


def _equalized(levels: Tensor, bins: int) -> Tensor:
    """Levels run from 0 to 255. They stay as they are if one bin holds them all."""
    ids = engine.clip(engine.cast(levels * (bins - 1) / 255, "int32"), 0, bins - 1)
    flat = engine.ravel(ids)
    counts = engine.segment_reduce(engine.ones_like(flat), flat, bins, Combine.ADD)
    darkest = counts[engine.min(flat, None, False)]
    brighter = engine.cast(flat.size - darkest, levels.dtype)
    ranks = engine.cast(cumsum(counts) - darkest, levels.dtype)
    table = engine.round(ranks * 255 / engine.maximum(brighter, 1))
    return engine.where(brighter > 0, table[ids], levels)

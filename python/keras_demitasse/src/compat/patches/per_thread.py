"""What Keras keeps in a layer for the length of one call, made separate for each thread.

Otherwise a `predict` in another thread clears the losses or the dropout masks of a training step,
and a step that is being traced goes without them for good.
"""

import threading
from collections.abc import Callable
from typing import Any

from keras import layers
from keras.src.layers.rnn.dropout_rnn_cell import DropoutRNNCell

from keras_demitasse.src.compat.patching import put


def install() -> None:
    attributes: list[tuple[type, str, Callable[[], Any]]] = [
        (layers.Layer, "_losses", list),
        (layers.Layer, "_loss_ids", set),
        (layers.GroupQueryAttention, "_return_attention_scores", bool),
        (DropoutRNNCell, "_dropout_mask", lambda: None),
        (DropoutRNNCell, "_recurrent_dropout_mask", lambda: None),
    ]
    for owner, name, initial in attributes:
        put(owner, name, _PerThread(name, initial))


class _Values(threading.local):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Values, ()


class _PerThread:
    def __init__(self, name: str, initial: Callable[[], Any]) -> None:
        self._name, self._initial = name, initial

    def __get__(self, layer: Any, layer_class: type | None = None) -> Any:
        if layer is None:
            return self
        values = _values_of(layer)
        if self._name not in values:
            values[self._name] = self._initial()
        return values[self._name]

    def __set__(self, layer: Any, value: Any) -> None:
        _values_of(layer)[self._name] = value


def _values_of(layer: Any) -> dict[str, Any]:
    namespace = layer.__dict__
    return (namespace.get("_per_thread") or namespace.setdefault("_per_thread", _Values())).__dict__

"""What the constructors of Keras 2's layers and regularizers took."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras.src import activations
from keras.src.layers.convolutional.base_conv import BaseConv

from keras_demitasse.src.compat.upgrade.graphs import sanitize_name
from keras_demitasse.src.compat.upgrade.layer_rules import remove_inherited_arguments

_Method = Callable[..., Any]
# With the value that makes each idle.
_IDLE = {"dynamic": False, "renorm": False, "virtual_batch_size": None}
_POSITIONAL = ("trainable", "name", "dtype")


def signed(initialize: Any) -> _Method:
    """Keras also reads a layer's parameters in a way that does not look through wrappers."""
    initialize.__signature__ = inspect.signature(initialize)
    return initialize


def _as_in_keras_2(theirs: _Method) -> _Method:
    @signed
    @functools.wraps(theirs)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        if args:
            kwargs = dict(zip(_POSITIONAL, (bool(args[0]), *args[1:]), strict=False)) | kwargs
            args = args[len(_POSITIONAL) :]
        batch_shape, weights = (kwargs.pop(name, None) for name in ("batch_input_shape", "weights"))
        if isinstance(self, keras.layers.BatchNormalization):
            kwargs.pop("fused", None)
        kwargs = remove_inherited_arguments(type(self), kwargs)
        kwargs = {k: x for k, x in kwargs.items() if k not in _IDLE or x is not _IDLE[k]}
        theirs(self, *args, **kwargs | {"name": sanitize_name(kwargs.get("name"))})
        if batch_shape is not None:
            vars(self)["keras_2_batch_shape"] = tuple(batch_shape)
        if weights is not None:
            vars(self)["build"] = _then_setting(self, self.build, weights)

    return initialize


def _then_setting(layer: Any, build: _Method, weights: Any) -> _Method:
    @functools.wraps(build)
    def build_and_set(*args: Any, **kwargs: Any) -> None:
        build(*args, **kwargs)
        own, given = ([tuple(np.shape(x)) for x in xs] for xs in (layer.weights, weights))
        if own != given:
            raise ValueError(
                f"Layer '{layer.name}' has weights of the shapes {own}, but `weights` has {given}."
            )
        for variable, value in zip(layer.weights, weights, strict=True):
            variable.restore(value)

    return build_and_set


def _by_old_name(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def get_layer(model: Any, name: Any = None, index: Any = None) -> Any:
        return theirs(model, sanitize_name(name), index)

    return get_layer


def _with_one_extent(theirs: _Method) -> _Method:
    @signed
    @functools.wraps(theirs)
    def initialize(self: Any, shape: Any = None, *args: Any, **kwargs: Any) -> None:
        theirs(self, (shape,) if isinstance(shape, int) else shape, *args, **kwargs)

    return initialize


def _with_whole_widths(theirs: _Method, *names: str) -> _Method:
    """As in `Dense(width / 2)`, which Keras 2 rounded down, or with an extent from `tf.shape`."""

    def whole(x: Any) -> Any:
        return int(x) if isinstance(x, float) or keras.ops.is_tensor(x) else x

    @signed
    @functools.wraps(theirs)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        kwargs |= {name: whole(kwargs[name]) for name in names if name in kwargs}
        theirs(self, *map(whole, args[: len(names)]), *args[len(names) :], **kwargs)

    return initialize


def _with_a_length(theirs: _Method) -> _Method:
    """It gives a `Sequential` its shape, so that the model has weights before it is called."""

    @signed
    @functools.wraps(theirs)
    def initialize(self: Any, *args: Any, input_length: Any = None, **kwargs: Any) -> None:
        if input_length is not None and "input_shape" not in kwargs:
            kwargs.setdefault("batch_input_shape", (None, *keras.tree.flatten(input_length)))
        theirs(self, *args, **kwargs)

    return initialize


def _with_any_deviation(theirs: _Method) -> _Method:
    """Keras 3 refuses one over 1, though its noise is right for any."""

    @signed
    @functools.wraps(theirs)
    def initialize(self: Any, stddev: float, *args: Any, **kwargs: Any) -> None:
        theirs(self, min(stddev, 1), *args, **kwargs)
        self.stddev = stddev

    return initialize


def _for_inputs_or_a_size(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def get_initial_state(
        cell: Any, inputs: Any = None, batch_size: Any = None, dtype: Any = None
    ) -> Any:
        if batch_size is None:  # Keras 3 has the size first.
            batch_size = inputs.shape[0] if len(getattr(inputs, "shape", ())) else inputs
        states = theirs(cell, batch_size=batch_size)
        if dtype is None:
            return states
        return keras.tree.map_structure(lambda x: keras.ops.cast(x, dtype), states)

    return get_initial_state


def _with_l(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        theirs(self, *args, *([kwargs.pop("l")] if "l" in kwargs else ()), **kwargs)

    return initialize


def _among_custom_objects(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def get(identifier: Any) -> Any:
        found = isinstance(identifier, str) and keras.saving.get_registered_object(identifier)
        return theirs(found or identifier)

    return get


PATCHES: list[tuple[Any, ...]] = [
    (keras.Layer, "__init__", _as_in_keras_2),
    (keras.Model, "get_layer", _by_old_name),
    (keras.layers.InputLayer, "__init__", _with_one_extent),
    (keras.layers.Dense, "__init__", _with_whole_widths, "units"),
    (BaseConv, "__init__", _with_whole_widths, "filters"),
    (keras.layers.Embedding, "__init__", _with_a_length),
    (keras.layers.Embedding, "__init__", _with_whole_widths, "input_dim", "output_dim"),
    (keras.layers.GaussianNoise, "__init__", _with_any_deviation),
    *(
        (getattr(keras.layers, name), "get_initial_state", _for_inputs_or_a_size)
        for name in ("GRUCell", "LSTMCell", "SimpleRNNCell", "StackedRNNCells")
    ),
    (keras.regularizers.L1, "__init__", _with_l),
    (keras.regularizers.L2, "__init__", _with_l),
    (activations, "get", _among_custom_objects),
]
ADDITIONS: list[tuple[Any, str, Any]] = []

"""Parts of Keras that would hold sums, statistics or coordinates in 16 bits, run in float32.

A layer's result is still of its policy's type, rounded once.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

from keras import layers, regularizers

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import AutocastScope, tree
from keras_demitasse.src.compat.patches.scores import widened_with_mask
from keras_demitasse.src.compat.patching import patch
from keras_demitasse.src.convert import HALVES

Method = Callable[..., Any]

# The methods of Keras's layers that always compute in float32, whatever the policy.
_WIDE_METHODS = {
    "Attention": ["call"],
    "Average": ["_merge_function"],
    "CutMix": ["call"],
    "Normalization": ["build", "call", "finalize_state"],
    "RandomErasing": ["call"],
    "RandomPerspective": ["call"],
    "RandomShear": ["call"],
    "Rescaling": ["call"],
    "STFTSpectrogram": ["call"],
    "SpectralNormalization": ["call"],
}

_widened_layer: contextvars.ContextVar[Any] = contextvars.ContextVar("widened", default=None)


def install() -> None:
    for class_name, methods in _WIDE_METHODS.items():
        layer_class = getattr(layers, class_name)
        patch(layer_class, "compute_dtype", _compute_dtype)
        for name in methods:
            patch(layer_class, name, _in_float32)
    patch(layers.Normalization, "variable_dtype", _compute_dtype)
    for layer_class in (layers.Normalization, layers.Rescaling):
        patch(layer_class, "input_dtype", _raw_input_dtype, layer_class)
    for layer_class in (layers.Add, layers.Multiply):
        patch(layer_class, "_merge_function", _in_float32, _has_many_inputs)
    patch(layers.GlobalAveragePooling1D, "call", _in_float32, _has_mask)
    patch(layers.Softmax, "call", _in_float32, _has_several_axes)
    for name in ("L1", "L2", "L1L2", "OrthogonalRegularizer"):
        patch(getattr(regularizers, name), "__call__", _regularizer)


@contextlib.contextmanager
def _widening(layer: Any) -> Iterator[None]:
    token = _widened_layer.set(layer)
    try:
        with AutocastScope(None):
            yield
    finally:
        _widened_layer.reset(token)


def _compute_dtype(theirs: property) -> property:
    return property(
        lambda layer: "float32" if _widened_layer.get() is layer else theirs.__get__(layer)
    )


def _raw_input_dtype(theirs: property, layer_class: type) -> property:
    """For layers whose job is to bring data into range. A subclass has its own `call` to serve."""

    def input_dtype(layer: Any) -> str:
        dtype = layer.compute_dtype
        return "float32" if dtype in HALVES and type(layer) is layer_class else dtype

    return property(input_dtype)


def _in_float32(theirs: Method, applies: Callable[..., bool] | None = None) -> Method:
    @functools.wraps(theirs)
    def method(layer: Any, *args: Any, **kwargs: Any) -> Any:
        dtype = layer.compute_dtype
        if dtype not in HALVES or (applies and not applies(layer, *args, **kwargs)):
            return theirs(layer, *args, **kwargs)
        args, kwargs = tree.map_structure(widened_with_mask, (args, kwargs))
        with _widening(layer):
            return _narrow(layer, theirs(layer, *args, **kwargs), dtype)

    return method


def _has_several_axes(layer: Any, *args: Any, **kwargs: Any) -> bool:
    return isinstance(layer.axis, (tuple, list)) and len(layer.axis) > 1


def _has_many_inputs(layer: Any, inputs: Any) -> bool:
    return len(inputs) > 2


def _has_mask(layer: Any, inputs: Any, mask: Any = None) -> bool:
    return mask is not None


def _regularizer(theirs: Method) -> Method:
    """A penalty on activations joins the loss, so it stays float32."""
    return functools.wraps(theirs)(lambda self, x: theirs(self, widened_with_mask(x)))


def _narrow(layer: Any, result: Any, dtype: str) -> Any:
    if isinstance(result, dict):  # An image layer's labels and boxes are no activations.
        return result | {"images": _narrow(layer, result["images"], dtype)}
    if isinstance(result, tuple):
        return tuple(_narrow(layer, part, dtype) for part in result)
    if result is None:
        return None
    # Inside tf.data, a preprocessing layer makes TensorFlow's tensors.
    return (engine.loose_cast if type(result) is Tensor else layer.backend.cast)(result, dtype)

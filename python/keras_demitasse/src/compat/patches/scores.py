"""Keras's losses and metrics, kept out of 16 bits and off the positions that count for nothing.

Keras casts targets to the type of the predictions, where 16 bits make neighbouring classes one.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from keras import losses, metrics
from keras.src.trainers.compile_utils import CompileMetrics

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import get_keras_mask, set_keras_mask, standardize_dtype, tree
from keras_demitasse.src.compat.patching import patch
from keras_demitasse.src.convert import HALVES, widened
from keras_demitasse.src.padding import weighted_by

Method = Callable[..., Any]

# The modules under `keras.src` that compute losses and metrics.
_MODULES = (
    *("losses.loss", "losses.losses", "metrics.metrics_utils"),
    *(f"metrics.{kind}_metrics" for kind in ("accuracy", "confusion", "correlation", "f_score")),
    *(f"metrics.{kind}_metrics" for kind in ("iou", "reduction", "regression")),
)


def install() -> None:
    for name in _MODULES:
        module = importlib.import_module(f"keras.src.{name}")
        if hasattr(module, "ops"):
            patch(module, "ops", _WideOps)
        if hasattr(module, "backend"):
            patch(module, "backend", _WideBackend)
    patch(losses.Loss, "__call__", _loss)
    patch(metrics.Metric, "add_variable", _metric_variable)
    for metric_class in (metrics.MeanMetricWrapper, CompileMetrics):
        patch(metric_class, "update_state", _metric_update)


class _WideOps:
    """Stands in for `keras.ops` in those modules. Its conversions give float32 for 16 bits."""

    def __init__(self, ops: Any) -> None:
        self._ops = ops

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ops, name)

    def convert_to_tensor(self, x: Any, dtype: Any = None, **options: Any) -> Any:
        x = self._ops.convert_to_tensor(x, dtype and _wide_type(dtype), **options)
        return self._ops.cast(x, "float32") if x.dtype in HALVES else x

    def cast(self, x: Any, dtype: Any) -> Any:
        return self._ops.cast(x, _wide_type(dtype))


class _WideBackend:
    """Stands in for the backend, whose `ops` those modules also call directly."""

    def __init__(self, backend: Any) -> None:
        self._backend, self.ops = backend, _WideOps(backend.ops)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def _wide_type(dtype: Any) -> Any:
    return "float32" if standardize_dtype(dtype) in HALVES else dtype


def widened_with_mask(x: Any) -> Any:
    return _with_mask_of(x, widened(x)) if type(x) is Tensor and x.dtype in HALVES else x


def _with_mask_of(source: Tensor, x: Tensor) -> Tensor:
    if (mask := get_keras_mask(source)) is not None:
        set_keras_mask(x, mask)
    return x


def _loss(theirs: Method) -> Method:
    """Any loss, not only a cross-entropy, sees the probabilities before their rounding."""

    @functools.wraps(theirs)
    def call(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if type(y_pred) is Tensor:
            y_pred = _with_mask_of(y_pred, engine.unrounded_probabilities(y_pred))
        with weighted_by(get_keras_mask(y_pred), sample_weight):
            result = theirs(self, y_true, y_pred, sample_weight)
        return (
            engine.cast(result, self.dtype)
            if self.dtype in HALVES and type(result) is Tensor
            else result
        )

    return call


def _metric_update(theirs: Method) -> Method:
    """The user's own metrics get float32 predictions too, as the user's own losses do."""

    @functools.wraps(theirs)
    def update_state(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if any(type(x) is Tensor and x.dtype in HALVES for x in tree.flatten(y_pred)):
            y_pred = tree.map_structure(widened_with_mask, y_pred)
        with weighted_by(get_keras_mask(y_pred), sample_weight):
            return theirs(self, y_true, y_pred, sample_weight)

    return update_state


def _metric_variable(theirs: Method) -> Method:
    """A count in bfloat16 would stop at 256."""

    @functools.wraps(theirs)
    def add_variable(
        metric: Any, shape: Any, initializer: Any, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        return theirs(metric, shape, initializer, _wide_type(dtype), *args, **kwargs)

    return add_variable

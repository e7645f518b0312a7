"""Keras 2 passed labels of shape `(n,)` to losses and metrics as a column, and Keras 3 does not.

A function written for one form silently broadcasts the other to `(n, n)`, which compares each label
with every prediction. Its result then no longer depends on the order of the labels, so a probe on
a few rows shows which form a function expects.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras.src.trainers import compile_utils

import demitasse._engine as engine
from keras_demitasse.src.compat.keras_2 import dialect
from keras_demitasse.src.compat.names import StatelessScope

RELIES_ON = {"metrics.reduction_metrics:MeanMetricWrapper": ["_fn"]}

_Function = Callable[..., Any]
_PROBE_LABELS = np.array([0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 0])


def _is_flat(y_true: Any, y_pred: Any) -> bool:
    return [len(getattr(y, "shape", ())) for y in (y_true, y_pred)] == [1, 2]


def _is_user_defined(loss_or_metric: Any) -> bool:
    parts = (loss_or_metric, *(getattr(loss_or_metric, name, None) for name in ("fn", "_fn")))
    modules = (str(getattr(part, "__module__", "")) for part in parts if part is not None)
    return any(not module.startswith(("keras.", "keras_hub.")) for module in modules)


def _evaluate(loss_or_metric: Any, y_true: Any, y_pred: Any) -> Any:
    with StatelessScope():
        if isinstance(loss_or_metric, keras.Metric):
            loss_or_metric.reset_state()
            loss_or_metric.update_state(y_true, y_pred, sample_weight=None)
            result = loss_or_metric.result()
            loss_or_metric.reset_state()
        else:
            result = loss_or_metric(y_true, y_pred)
        return np.array([np.sum(np.asarray(x, "float64")) for x in keras.tree.flatten(result)])


def _pairs_rows(loss_or_metric: Any, label_dtype: str, width: int, is_column: bool) -> bool:
    """Whether the result for predictions that match the labels changes if those are reordered."""
    confidences = np.linspace(0.7, 0.95, len(_PROBE_LABELS))[:, None]
    is_target = _PROBE_LABELS[:, None] == (np.arange(width) if width > 1 else 1)
    predictions = np.where(is_target, confidences, (1 - confidences) / max(width - 1, 1))
    y_pred, results = keras.ops.convert_to_tensor(predictions, "float32"), []
    for labels in (_PROBE_LABELS, np.roll(_PROBE_LABELS, 1)):
        y_true = keras.ops.convert_to_tensor(labels[:, None] if is_column else labels, label_dtype)
        try:
            results.append(_evaluate(loss_or_metric, y_true, y_pred))
        except Exception:  # The user's code may reject this form with any error.
            return False
    return not np.allclose(results[0], results[1], rtol=1e-5, atol=1e-7, equal_nan=True)


def _record_label_form(original: _Function) -> _Function:
    @functools.wraps(original)
    def get(identifier: Any, y_true: Any, y_pred: Any) -> Any:
        result = original(identifier, y_true, y_pred)
        if result is None or not _is_flat(y_true, y_pred) or not _is_user_defined(result):
            return result
        dtype = keras.backend.standardize_dtype(y_true.dtype)
        probe = functools.partial(_pairs_rows, result, dtype, y_pred.shape[1] or 2)
        result.__dict__.pop("keras_2_takes_column", None)
        with engine.EagerScope():
            takes_column = dialect.is_keras_2() or (not probe(False) and probe(True))
        result.__dict__["keras_2_takes_column"] = takes_column
        return result

    return get


def _reshape_labels(loss_or_metric: Any, y_true: Any, y_pred: Any) -> Any:
    if vars(loss_or_metric).get("keras_2_takes_column") and _is_flat(y_true, y_pred):
        return keras.ops.expand_dims(y_true, -1)
    return y_true


def _reshape_for_metrics(original: _Function) -> _Function:
    @functools.wraps(original)
    def update_state(group: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        for metric in group.metrics:
            labels = _reshape_labels(metric, y_true, y_pred)
            metric.update_state(labels, y_pred, sample_weight=sample_weight)

    return update_state


def _reshape_for_loss(original: _Function) -> _Function:
    @functools.wraps(original)
    def call(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return original(loss, _reshape_labels(loss, y_true, y_pred), y_pred, sample_weight)

    return call


PATCHES: list[tuple[Any, ...]] = [
    (compile_utils, "get_loss", _record_label_form),
    (compile_utils, "get_metric", _record_label_form),
    (compile_utils.MetricsList, "update_state", _reshape_for_metrics),
    (keras.Loss, "__call__", _reshape_for_loss),
]

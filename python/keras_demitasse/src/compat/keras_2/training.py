"""What Keras 2's metrics, losses, `compile` and `fit` took, and its custom steps called."""

import functools
import math
import numbers
import types
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras.src.models.functional import Functional
from keras.src.trainers import compile_utils

from keras_demitasse.src.compat import training
from keras_demitasse.src.compat.keras_2 import dialect, labels
from keras_demitasse.src.compat.names import tree

RELIES_ON = {
    "models.model:Model": ["_compile_loss", "_compile_metrics"],
    "trainers.compile_utils:CompileMetrics": ["_user_metrics", "_user_weighted_metrics"],
}

_Method = Callable[..., Any]
# A `PyDataset` has these itself now, and they change no result.
_LOADER_HINTS = ("max_queue_size", "use_multiprocessing", "workers")
# Keras 3 needs neither.
_COMPILE_HINTS = ("experimental_run_tf_function", "sample_weight_mode")
_DATA = {"x", "y", "sample_weight", "validation_data"}
_STEPS = ("steps", "steps_per_epoch", "validation_steps")


def _with_old_metrics(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def compile(model: Any, *args: Any, **kwargs: Any) -> None:
        # The third parameter is `loss_weights` now.
        is_third = len(args) == 3 and any(
            isinstance(x, str) or callable(x) for x in tree.flatten(args[2])
        )
        if is_third:
            kwargs["metrics"], args = args[-1], args[:-1]
        for name in ("metrics", "weighted_metrics"):
            if kwargs.get(name):
                metrics = kwargs[name] if tree.is_nested(kwargs[name]) else [kwargs[name]]
                outputs = model.output if isinstance(model, Functional) else None
                kwargs[name] = _broadcast_metrics(metrics, outputs, is_third)
        theirs(model, *args, **{k: x for k, x in kwargs.items() if k not in _COMPILE_HINTS})

    return compile


def _broadcast_metrics(metrics: Any, outputs: Any, is_keras_2: bool = False) -> Any:
    """A flat list served every output. Keras 3 takes one that has an entry for each."""
    output_count = len(tree.flatten(outputs))
    is_flat = isinstance(metrics, list | tuple) and not any(map(tree.is_nested, metrics))
    if not is_flat or not metrics or output_count == 1:
        return metrics
    if len(metrics) == output_count and not (is_keras_2 or dialect.is_keras_2()):
        return metrics

    def copy_metrics(output: Any) -> list[Any]:
        return [
            x.from_config(x.get_config()) if isinstance(x, keras.Metric) else x for x in metrics
        ]

    return tree.map_structure(copy_metrics, outputs)


def _broadcast_on_build(original: _Method) -> _Method:
    """The outputs of a subclassed model are unknown until it is called."""

    @functools.wraps(original)
    def build(compiled: Any, y_true: Any, y_pred: Any) -> None:
        for name in ("_user_metrics", "_user_weighted_metrics"):
            vars(compiled)[name] = _broadcast_metrics(getattr(compiled, name), y_pred)
        original(compiled, y_true, y_pred)

    return build


def _names_of_results(theirs: property) -> property:
    def get(model: Any) -> list[str]:
        compiled: Any = model._compile_metrics if model.compiled else None
        return [x.name for m in model.metrics for x in (m.metrics if m is compiled else [m])]

    return property(get)


def _as_arrays(data: Any) -> Any:
    """Keras 3 takes a list for several inputs, and a list of numbers for an error."""
    if type(data) is dict:
        return {key: _as_arrays(part) for key, part in data.items()}
    first = data
    while type(first) is list and first:
        first = first[0]
    if first is not data and isinstance(first, numbers.Real):
        return np.asarray(data)
    return type(data)(map(_as_arrays, data)) if type(data) in (list, tuple) else data


def _with_old_data(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def method(model: Any, *args: Any, **kwargs: Any) -> Any:
        for name in kwargs.keys() & _DATA:
            parts = kwargs[name]
            is_pair = name == "validation_data" and type(parts) is list
            kwargs[name] = _as_arrays(tuple(parts) if is_pair else parts)
        for name in _STEPS:  # As from `len(x) / batch_size`.
            if isinstance(kwargs.get(name), (float, np.floating)):
                kwargs[name] = math.ceil(kwargs[name])
        kwargs = {k: x for k, x in kwargs.items() if k not in _LOADER_HINTS}
        return theirs(model, *map(_as_arrays, args[:2]), *args[2:], **kwargs)

    return method


def _with_automatic_reduction(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def initialize(loss: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("reduction") == "auto":
            kwargs["reduction"] = "sum_over_batch_size"
        theirs(loss, *args, **kwargs)

    return initialize


def _from_generator(method: str, *positional: str) -> _Method:
    def call(model: Any, generator: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(model, method)(
            generator, **dict(zip(positional, args, strict=False)), **kwargs
        )

    return call


def _compiled_loss(
    model: Any,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    regularization_losses: Any = None,
) -> Any:
    terms = [keras.ops.sum(keras.ops.cast(x, "float32")) for x in regularization_losses or ()]
    if model._compile_loss is not None:
        terms.insert(0, model._compile_loss(y_true, y_pred, sample_weight))
    loss = functools.reduce(keras.ops.add, terms) if terms else keras.ops.zeros(())
    training.track_loss(model, loss, rows=(*tree.flatten(y_pred)[0].shape, 1)[0])
    return loss


def _compiled_metrics(model: Any) -> Any:
    def update_state(y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        if model._compile_metrics is not None:
            model._compile_metrics.update_state(y_true, y_pred, sample_weight)

    return types.SimpleNamespace(update_state=update_state)


def _reset_states(model: Any) -> None:
    for layer in model.layers:
        if isinstance(layer, keras.Model) or getattr(layer, "stateful", False):
            layer.reset_states()


PATCHES: list[tuple[Any, ...]] = [
    (keras.Loss, "__init__", _with_automatic_reduction),
    (training.BaseTrainer, "compile", _with_old_metrics),
    (training.BaseTrainer, "metrics_names", _names_of_results),
    (compile_utils.CompileMetrics, "build", _broadcast_on_build),
    *labels.PATCHES,
    *((keras.Model, name, _with_old_data) for name in ("fit", "evaluate", "predict")),
]
ADDITIONS: list[tuple[Any, str, Any]] = [
    (keras.Metric, "reset_states", lambda metric: metric.reset_state()),
    (keras.Model, "reset_states", _reset_states),
    (keras.Model, "compiled_loss", _compiled_loss),
    (keras.Model, "compiled_metrics", property(_compiled_metrics)),
    (keras.Model, "fit_generator", _from_generator("fit", "steps_per_epoch", "epochs", "verbose")),
    (keras.Model, "evaluate_generator", _from_generator("evaluate", "steps")),
    (keras.Model, "predict_generator", _from_generator("predict", "steps")),
]

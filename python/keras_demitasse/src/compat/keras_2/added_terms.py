"""`add_metric`, and `add_loss` of a function or, as in a VAE, of a model's symbolic tensors."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import keras
from keras.src.models.functional import Functional

from keras_demitasse.src.callers import user_level
from keras_demitasse.src.compat import added_terms
from keras_demitasse.src.compat.layers import with_descendants

RELIES_ON = {"layers.layer:Layer": ["_metrics"]}

_Method = Callable[..., Any]


def _taking_symbolic_losses(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def add_loss(model: Any, loss: Any) -> None:
        for term in keras.tree.flatten(loss):
            if callable(term):
                keras.Layer.add_loss(model, term)
            else:
                added_terms.add_term(model, added_terms.Term(term, None))

    return add_loss


def _taking_functions(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def add_loss(layer: Any, loss: Any) -> None:
        terms = keras.tree.flatten(loss)
        if functions := tuple(filter(callable, terms)):
            layer.keras_2_losses = (*getattr(layer, "keras_2_losses", ()), *functions)
        theirs(layer, [term for term in terms if not callable(term)])

    return add_loss


def _with_those_functions(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def get_regularization_losses(owner: Any) -> list[Any]:
        found = [f for x in with_descendants(owner) for f in getattr(x, "keras_2_losses", ())]
        return theirs(owner) + [function() for function in found]

    return get_regularization_losses


def _keeping_a_mean(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def add_metric(layer: Any, value: Any, name: str | None = None, **hints: Any) -> None:
        if name is None:
            if getattr(value, "keras_2_metric", None) in layer._metrics:
                return  # The layer's own metric has taken its update, and reports itself.
            raise ValueError(f"`add_metric` of layer '{layer.name}' needs a `name`.")
        mean = added_terms.get_or_create_mean(layer, name)
        if not isinstance(value, keras.KerasTensor):
            mean.update_state(value)
        elif isinstance(layer, Functional):
            added_terms.add_term(layer, added_terms.Term(value, name))

    return add_metric


def _marking_its_result(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def call(metric: Any, *args: Any, **kwargs: Any) -> Any:
        if keras.ops.is_tensor(result := theirs(metric, *args, **kwargs)):
            result.keras_2_metric = metric
        return result

    return call


def _warning_of_lost_terms(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def get_config(model: Any) -> Any:
        if getattr(model, "keras_2_losses", None):
            warnings.warn(
                f"A file or a copy of model '{model.name}' lacks the functions that were passed "
                "to its `add_loss`, as in Keras 2. Add those again before you train it.",
                stacklevel=user_level(),
            )
        return theirs(model)

    return get_config


PATCHES: list[tuple[Any, ...]] = [
    (Functional, "add_loss", _taking_symbolic_losses),
    (Functional, "get_config", _warning_of_lost_terms),
    (keras.Layer, "add_loss", _taking_functions),
    (keras.Layer, "_get_regularization_losses", _with_those_functions),
    (keras.Metric, "__call__", _marking_its_result),
    (keras.Layer, "add_metric", _keeping_a_mean),
]
ADDITIONS: list[tuple[Any, str, Any]] = []

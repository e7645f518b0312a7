"""Losses and metrics that are symbolic tensors of a functional model, as in Keras 2's VAEs."""

import functools
from typing import Any, NamedTuple

import keras

from keras_demitasse.src.compat.layers import children

RELIES_ON = {
    "layers.layer:Layer": ["_metrics"],
    "models.functional:Functional": ["_operations", "_outputs_struct", "_run_through_graph"],
}


class Term(NamedTuple):
    tensor: Any
    # None for a loss.
    metric_name: str | None


def get_terms(model: Any) -> list[Term]:
    return vars(model).get("added_terms", [])


def get_or_create_mean(layer: Any, name: str) -> Any:
    mean = next((metric for metric in layer._metrics if metric.name == name), None)
    if mean is None:
        layer._metrics.append(mean := keras.metrics.Mean(name=name))
    return mean


def add_term(model: Any, term: Term) -> None:
    """The term is computed in the same pass as the outputs, so that it sees the same noise."""
    terms = vars(model)["added_terms"] = [*get_terms(model), term]
    graph = keras.Function(model.inputs, [model._outputs_struct, [x.tensor for x in terms]])
    known_ids = {id(layer) for layer in model.layers}
    new_layers = [
        x for x in graph.operations if isinstance(x, keras.Layer) and id(x) not in known_ids
    ]
    children(model).extend(new_layers)
    model._operations.extend(new_layers)  # Files hold the weights of these alone.
    consumers = [
        functools.partial(_add_mean_loss, model)
        if x.metric_name is None
        else get_or_create_mean(model, x.metric_name).update_state
        for x in terms
    ]

    def run_graph(inputs: Any, **options: Any) -> Any:
        outputs, values = graph._run_through_graph(inputs, **options)
        for value, consume in zip(values, consumers, strict=True):
            if keras.ops.is_tensor(value):
                consume(value)
        return outputs

    vars(model)["_run_through_graph"] = run_graph


def _add_mean_loss(model: Any, value: Any) -> None:
    keras.Layer.add_loss(model, keras.ops.mean(value))

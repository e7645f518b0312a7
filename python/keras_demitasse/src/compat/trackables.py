"""The names that Keras 2 and Keras 3 give to the members of their objects in a checkpoint."""

import functools
import re
from typing import Any

import keras

from keras_demitasse.src.compat.names import KerasVariable

RELIES_ON = {
    "layers.layer:Layer": [
        *("_layers", "_metrics", "_non_trainable_variables", "_seed_generators"),
        "_trainable_variables",
    ],
    "layers.preprocessing.index_lookup:IndexLookup": ["_has_input_vocabulary"],
    "metrics.metric:Metric": ["_metrics", "_variables"],
    "ops.function:Function": ["_operations", "_operations_by_depth"],
    "optimizers.base_optimizer:BaseOptimizer": [
        *("_iterations", "_learning_rate", "_trainable_variables", "_variables")
    ],
    "trainers.trainer:BaseTrainer": [
        *("_compile_loss", "_compile_metrics", "_compiled_trainable_state", "_loss_tracker")
    ],
}

# They repeat other attributes by position, or hold what `compile` creates anew.
_BOOKKEEPING_ATTRIBUTES = frozenset(
    (
        *("_layers", "_metrics", "_non_trainable_variables", "_operations_by_depth"),
        *("_seed_generators", "_trainable_variables", "_variables", "_tracker"),
        *("_compile_loss", "_compile_metrics", "_compiled_trainable_state", "_loss_tracker"),
    )
)
# Its number depends on what else the process has created.
_AUTOMATIC_NAME = re.compile(r"variable(_\d+)?", re.IGNORECASE)


def get_attributes(owner: Any) -> dict[str, Any]:
    """Keras 3's `_kernel` is preceded by its name in Keras 2, which is now a property."""
    attributes = {}
    for name, value in list(vars(owner).items()):
        # A variable that a script passes as the learning rate is wrapped in a function.
        if name == "_learning_rate" and isinstance(value, functools.partial) and value.args:
            value = value.args[0] if isinstance(value.args[0], KerasVariable) else value
        if isinstance(value, KerasVariable) and isinstance(owner, keras.Layer):
            public_name = name.removeprefix("_")
            if public_name == value.name and hasattr(type(owner), public_name):
                attributes[public_name] = value
        if name not in _BOOKKEEPING_ATTRIBUTES:
            attributes[name] = value
    return attributes


def list_own_variables(owner: Any) -> list[Any]:
    if isinstance(owner, keras.Layer):
        return [*owner._trainable_variables, *owner._non_trainable_variables]
    return list(owner._variables)


def get_named_weights(owner: Any) -> dict[str, Any]:
    """Keras 2 also saves a weight under the name that was passed to `add_weight`."""
    variables = list_own_variables(owner)
    return {x.name: x for x in variables if not _AUTOMATIC_NAME.fullmatch(x.name)}


def list_operations(model: Any) -> list[Any]:
    """The layers of a sequential model, the layers and ops of a functional one, or nothing."""
    if isinstance(model, keras.Sequential):
        return list(model.layers)
    return list(model._operations) if isinstance(model, keras.Function) else []


def has_vocabulary_weight(layer: Any) -> bool:
    """Keras 2 counts what a preprocessing layer learns in `adapt` as a weight."""
    if isinstance(layer, keras.layers.Discretization):
        return layer.num_bins is not None
    return not getattr(layer, "_has_input_vocabulary", True)


def list_optimized_variables(optimizer: Any) -> list[Any]:
    return list(optimizer._trainable_variables)


def list_int64_variables(owner: Any) -> list[Any]:
    """Keras declares them as "int", which is int64 only on TensorFlow."""
    if isinstance(owner, keras.Optimizer):
        return [owner._iterations, vars(owner).get("step_counter")]
    return [vars(owner).get("count")] if isinstance(owner, keras.layers.Normalization) else []

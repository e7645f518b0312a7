"""The layout of Keras 2's legacy optimizers: slots by variable, and hyperparameters."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_demitasse.src.checkpoints.children import (
    get_children,
    get_slot_lists,
)
from keras_demitasse.src.checkpoints.matching import UNNEEDED, Constant, Match, Matcher, Setter
from keras_demitasse.src.checkpoints.saved_graph import Node
from keras_demitasse.src.compat import trackables
from keras_demitasse.src.compat.upgrade import legacy_optimizers

# For each class that Keras 2's legacy optimizers include: the attribute for each slot name, and the
# hyperparameters, which were variables.
LAYOUTS: dict[str, tuple[dict[str, str], tuple[str, ...]]] = {
    "Adadelta": (
        {"accum_grad": "_accumulated_grads", "accum_var": "_accumulated_delta_vars"},
        ("rho",),
    ),
    "Adagrad": ({"accumulator": "_accumulators"}, ()),
    "Adam": (
        {"m": "_momentums", "v": "_velocities", "vhat": "_velocity_hats"},
        ("beta_1", "beta_2"),
    ),
    "Adamax": ({"m": "_m", "v": "_u"}, ("beta_1", "beta_2")),
    "Ftrl": (
        {"accumulator": "_accumulators", "linear": "_linears"},
        ("beta", "l1_regularization_strength", "l2_regularization_strength", "learning_rate_power"),
    ),
    "Nadam": ({"m": "_momentums", "v": "_velocities"}, ("beta_1", "beta_2")),
    "RMSprop": (
        {"rms": "_velocities", "momentum": "_momentums", "mg": "_average_gradients"},
        ("momentum", "rho"),
    ),
    "SGD": ({"momentum": "momentums"}, ("momentum",)),
}
_LEGACY_NAMES = {
    "iter": "_iterations",
    "learning_rate": "_learning_rate",
    "momentum_cache": "_u_product",
}


class LegacyOptimizer:
    """Marks the classes of `optimizers.legacy`, whose state is also written in their layout."""


def get_written_children(optimizer: Any) -> dict[str, Any]:
    children = get_children(optimizer)
    children |= {name: children[x] for name, x in _LEGACY_NAMES.items() if x in children}
    hyperparameters = _get_hyperparameters(optimizer)
    children |= {k: Constant(np.array(getattr(*x), "float32")) for k, x in hyperparameters.items()}
    children.setdefault("decay", Constant(np.zeros((), "float32")))
    return children


def list_slots(optimizer: Any) -> list[tuple[Any, str, Any]]:
    """The model's variable, the slot's name and the slot."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if not isinstance(optimizer, LegacyOptimizer):
        return []
    variables, slot_lists = (
        trackables.list_optimized_variables(optimizer),
        get_slot_lists(optimizer),
    )
    return [
        (variable, slot_name, slot)
        for slot_name, attribute_name in _get_layout(optimizer)[0].items()
        for variable, slot in zip(variables, slot_lists.get(attribute_name, ()), strict=False)
        if slot is not None
    ]


def _get_layout(optimizer: Any) -> tuple[dict[str, str], tuple[str, ...]]:
    names = (base.__name__ for base in type(optimizer).__mro__)
    return next((LAYOUTS[name] for name in names if name in LAYOUTS), ({}, ()))


def _get_hyperparameters(optimizer: Any) -> dict[str, tuple[Any, str]]:
    """The object and the attribute that hold each."""
    hyperparameters = {name: (optimizer, name) for name in _get_layout(optimizer)[1]}
    schedule = vars(optimizer)["_learning_rate"]
    if isinstance(optimizer, legacy_optimizers.LegacyNadam):
        hyperparameters["decay"] = optimizer, "schedule_decay"
    elif (
        type(schedule) is keras.optimizers.schedules.InverseTimeDecay and schedule.decay_steps == 1
    ):
        # This is what the argument `decay` creates.
        hyperparameters["learning_rate"] = schedule, "initial_learning_rate"
        hyperparameters["decay"] = schedule, "decay_rate"
    return hyperparameters


def match_optimizer(matcher: Matcher, optimizer: Any, node: Node) -> Iterator[Match]:
    children, hyperparameters = get_children(optimizer), _get_hyperparameters(optimizer)
    for name, child in node.children.items():
        if name in hyperparameters:
            yield child, Setter(functools.partial(_set_hyperparameter, *hyperparameters[name]))
        elif name == "decay":
            yield child, Setter(_create_decay_check(matcher.graph.prefix))
        elif _LEGACY_NAMES.get(name) in children:
            yield child, children[_LEGACY_NAMES[name]]
    saved_slots = {(variable_node, name): slot for variable_node, name, slot in node.slots}
    if matcher.skips_slots or not optimizer.built:
        # A legacy optimizer creates its slots at once, so they do not count as unused.
        yield from ((x, UNNEEDED) for (key, _), x in saved_slots.items() if matcher.is_matched(key))
        return
    variables, slot_lists = (
        trackables.list_optimized_variables(optimizer),
        get_slot_lists(optimizer),
    )
    for slot_name, attribute_name in _get_layout(optimizer)[0].items():
        for variable, slot in zip(variables, slot_lists.get(attribute_name, ()), strict=False):
            variable_node = matcher.get_node(variable)
            if variable_node and slot is not None and (variable_node, slot_name) in saved_slots:
                yield saved_slots[variable_node, slot_name], slot


def _set_hyperparameter(owner: Any, name: str, value: np.ndarray) -> None:
    if np.asarray(getattr(owner, name), value.dtype) != value:
        setattr(owner, name, float(value))


def _create_decay_check(prefix: str) -> Callable[[np.ndarray], None]:
    def check_decay(value: np.ndarray) -> None:
        if value:
            raise ValueError(
                f"The optimizer in '{prefix}' has `decay={value}`. Create the optimizer with that "
                "argument before restoring it."
            )

    return check_decay

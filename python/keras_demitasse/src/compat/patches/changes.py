"""A model's components record their changes in the journal, which guards check."""

import functools
from collections.abc import Callable
from typing import Any

from keras import (
    constraints,
    dtype_policies,
    layers,
    losses,
    metrics,
    optimizers,
    random,
    regularizers,
)
from keras.src.utils import tracking

from keras_demitasse.src.compat.attributes import TRACKED_CLASSES, note_change
from keras_demitasse.src.compat.patching import patch, put
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.src.guards import guard
from keras_demitasse.src.guards.guard import ABSENT
from keras_demitasse.src.guards.guard_set import record_change

_MUTATORS = (
    *(
        "__setitem__",
        "__delitem__",
        "__iadd__",
        "__imul__",
        "__ior__",
        "add",
        "append",
        "clear",
        "discard",
    ),
    *("extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault", "sort", "update"),
)

_Method = Callable[..., Any]
_get_attribute = object.__getattribute__


def install() -> None:
    guard.policy_class = dtype_policies.DTypePolicy
    guard.component_classes = (
        *(layers.Layer, Variable, optimizers.Optimizer, losses.Loss, metrics.Metric),
        *(regularizers.Regularizer, constraints.Constraint, random.SeedGenerator),
        optimizers.schedules.LearningRateSchedule,
    )
    for cls in guard.component_classes:
        for name in ("__setattr__", "__delattr__"):
            put(cls, name, _wrap_attribute_change(cls, name))
    for container_class in TRACKED_CLASSES:
        for name in _MUTATORS:
            if hasattr(container_class, name):
                patch(container_class, name, _wrap_mutator, lambda x: (x,))
    # The tracker fills a component's private lists.
    for name in ("add_to_store", "untrack", "replace_tracked_value"):
        patch(tracking.Tracker, name, _wrap_mutator, _get_stores)


def _wrap_attribute_change(cls: Any, method: str) -> _Method:
    """For `__setattr__` and `__delattr__`."""
    original = vars(cls).get(method)

    def change(owner: Any, name: str, *value: Any) -> None:
        namespace = _get_attribute(owner, "__dict__")
        before = namespace.get(name, ABSENT)
        if original:
            original(owner, name, *value)
        else:
            getattr(super(cls, owner), method)(name, *value)
        note_change(owner, name, before, namespace.get(name, ABSENT))

    return change


def _wrap_mutator(original: _Method, get_containers: Callable[[Any], Any]) -> _Method:
    @functools.wraps(original)
    def change(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(owner, *args, **kwargs)
        for container in get_containers(owner):
            record_change(container)
        return result

    return change


def _get_stores(tracker: Any) -> list[Any]:
    return [store for _, store in tracker.config.values()]

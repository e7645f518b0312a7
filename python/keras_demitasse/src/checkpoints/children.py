"""The object graph of a running program: the named children of each object."""

import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras

from keras_demitasse.src.checkpoints import foreign_objects
from keras_demitasse.src.checkpoints.deferral import AutoTrackable, ObservableContainer
from keras_demitasse.src.compat import layers, trackables
from keras_demitasse.src.compat.names import KerasVariable, SeedGenerator

CONTAINERS = (list, tuple, Mapping, set, frozenset)
_KERAS_OBJECTS = (keras.Layer, keras.Metric, keras.Optimizer)
_TRACKABLES = (*CONTAINERS, *_KERAS_OBJECTS, AutoTrackable, KerasVariable, SeedGenerator)
_PLAIN_TYPES = (str, int, float, bool, bytes, type(None))


def is_trackable(value: Any) -> bool:
    return type(value) not in _PLAIN_TYPES and (
        isinstance(value, _TRACKABLES) or foreign_objects.is_trackable(value)
    )


def has_own_state(value: Any) -> bool:
    return isinstance(value, KerasVariable) or (
        foreign_objects.is_trackable(value) and foreign_objects.has_state(value)
    )


def get_children(owner: Any) -> dict[str, Any]:
    """A child may have several names. Its first gives the key in the file."""
    if isinstance(owner, KerasVariable):
        return {}
    if isinstance(owner, CONTAINERS):
        members = _get_named_members(owner)
    elif isinstance(owner, _KERAS_OBJECTS):
        members = _get_keras_members(owner)
    elif foreign_objects.is_trackable(owner):
        members = foreign_objects.get_children(owner)
    else:
        members = getattr(owner, "__dict__", {})
    return {name: value for name, value in members.items() if is_trackable(value)}


def list_unnamed_members(owner: Any) -> list[Any]:
    """The members of a set, and the values of a dict whose keys cannot be stored."""
    if isinstance(owner, Mapping):
        return [x for key, x in owner.items() if is_trackable(x) and not _is_name(key, owner)]
    return list(filter(is_trackable, owner)) if isinstance(owner, (set, frozenset)) else []


def iterate_descendants(
    root: Any, get_edges: Callable[[Any], dict[str, Any]] = get_children
) -> Iterator[tuple[str, Any]]:
    """Each object once, breadth first, with its path. The root is included."""
    visited, queue = {id(root): root}, collections.deque([("", root)])
    while queue:
        path, owner = queue.popleft()
        yield path, owner
        for name, child in get_edges(owner).items():
            if id(child) not in visited:
                visited[id(child)] = child
                queue.append((join_path(path, name), child))


def join_path(path: str, name: str) -> str:
    escaped_name = name.replace(".", "..").replace("/", ".S")
    return f"{path}/{escaped_name}" if path else escaped_name


def has_weights(operation: Any) -> bool:
    """As Keras 2 decides it, which includes the variables of metrics and modules."""

    def get_edges(owner: Any) -> dict[str, Any]:
        return {} if isinstance(owner, SeedGenerator) else get_children(owner)

    return isinstance(operation, keras.Layer) and (
        bool(operation.weights)
        or any(
            isinstance(value, KerasVariable) or trackables.has_vocabulary_weight(value)
            for _, value in iterate_descendants(operation, get_edges)
        )
    )


def get_slot_lists(optimizer: Any) -> dict[str, list[Any]]:
    """The attributes that have one variable for each variable of the model."""
    count = len(trackables.list_optimized_variables(optimizer))
    return {
        name: value
        for name, value in get_children(optimizer).items()
        if isinstance(value, list)
        and len(value) == count
        and all(x is None or isinstance(x, KerasVariable) for x in value)
    }


def _is_name(key: Any, mapping: Mapping[Any, Any]) -> bool:
    if isinstance(key, str):
        return True
    # The default `repr` has the object's address, which differs between processes.
    return " at 0x" not in str(key) and str(key) not in mapping


def _get_named_members(container: Any) -> dict[str, Any]:
    if isinstance(container, ObservableContainer):
        container.refresh()
    if isinstance(container, Mapping):
        return {
            str.__str__(key) if isinstance(key, str) else str(key): value
            for key, value in container.items()
            if is_trackable(value) and _is_name(key, container)
        }
    if isinstance(container, (set, frozenset)):
        return {}
    fields = dict(zip(getattr(container, "_fields", ()), container, strict=False))
    return fields | {str(index): x for index, x in enumerate(container) if is_trackable(x)}


def _get_keras_members(owner: Any) -> dict[str, Any]:
    if isinstance(owner, keras.Optimizer):
        return trackables.get_attributes(owner)
    members = _get_indexed_layers(owner) | trackables.get_attributes(owner)
    for name, variable in trackables.get_named_weights(owner).items():
        if not is_trackable(members.get(name)):
            members[name] = variable
    # Keras also tracks what no attribute refers to, and that has only its index.
    referenced_ids = {id(value) for _, value in iterate_descendants(members, _get_all_members)}
    sublayers = layers.children(owner) if isinstance(owner, keras.Layer) else []
    for name, values in (
        ("variables", trackables.list_own_variables(owner)),
        ("layers", sublayers),
    ):
        values = [x for x in values if not isinstance(x, keras.layers.InputLayer)]
        if unreferenced := [x for x in values if id(x) not in referenced_ids]:
            members[f"_unreferenced_{name}"] = unreferenced
    return members


def _get_all_members(value: Any) -> dict[str, Any]:
    if not isinstance(value, CONTAINERS):
        return {}
    members = value.values() if isinstance(value, Mapping) else value
    return {str(index): x for index, x in enumerate(filter(is_trackable, members))}


def _get_indexed_layers(model: Any) -> dict[str, Any]:
    """Keras 2's names. Keras 3 has the attribute `_operations`."""
    operations = trackables.list_operations(model)
    indexed = {f"layer-{index}": operation for index, operation in enumerate(operations)}
    if isinstance(model, keras.Sequential) and not (
        model.built or all(x.built for x in operations)
    ):
        return indexed  # It is not yet known which layers have weights.
    weighted = filter(has_weights, operations)
    return {f"layer_with_weights-{index}": x for index, x in enumerate(weighted)} | indexed

"""`tf.nest`. Unlike `keras.tree`, it sorts the keys of any mapping, and a shape is a leaf."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from typing import Any

from keras_demitasse.src import pipelines
from keras_demitasse.tf.dispatch import for_tensorflow
from keras_demitasse.tf.types import TensorShape


def is_nested(seq: Any) -> bool:
    if isinstance(seq, (str, bytes, TensorShape)):
        return False
    return isinstance(seq, (Sequence, Mapping, MappingView)) or _is_attrs(seq)


def _is_attrs(value: Any) -> bool:
    return hasattr(type(value), "__attrs_attrs__")


def _list_children(structure: Any) -> list[Any]:
    if isinstance(structure, Mapping):
        return [structure[key] for key in sorted(structure)]
    if _is_attrs(structure):
        return [getattr(structure, field.name) for field in structure.__attrs_attrs__]
    return list(structure)


def _rebuild(structure: Any, children: list[Any]) -> Any:
    if isinstance(structure, Mapping):
        values = dict(zip(sorted(structure), children, strict=True))
        items = {key: values[key] for key in structure}
        if isinstance(structure, collections.defaultdict):
            return type(structure)(structure.default_factory, items)
        return type(structure)(items)  # type: ignore[call-arg]
    if isinstance(structure, (MappingView, range)):
        return children
    is_record = hasattr(structure, "_fields") or _is_attrs(structure)
    return type(structure)(*children) if is_record else type(structure)(children)


def flatten(structure: Any) -> list[Any]:
    if not is_nested(structure):
        return [structure]
    return [leaf for child in _list_children(structure) for leaf in flatten(child)]


def pack_sequence_as(structure: Any, flat_sequence: Any) -> Any:
    if not is_nested(flat_sequence) and not hasattr(flat_sequence, "__array__"):
        raise TypeError(f"`flat_sequence` must be a sequence, but is {flat_sequence!r}.")
    if (leaf_count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(
            f"`structure` has {leaf_count} leaves, but `flat_sequence` has {len(flat_sequence)}."
        )
    return _pack_leaves(structure, iter(flat_sequence))


def _pack_leaves(structure: Any, leaves: Iterator[Any]) -> Any:
    if not is_nested(structure):
        return next(leaves)
    children = [_pack_leaves(child, leaves) for child in _list_children(structure)]
    return _rebuild(structure, children)


def _get_kind(structure: Any) -> Any:
    """Structures of one kind pass `check_types`, such as a list and a layer's tracked list."""
    if hasattr(structure, "_fields"):
        return type(structure).__name__, structure._fields
    kinds = (kind for kind in (Mapping, list) if isinstance(structure, kind))
    return next(kinds, type(structure))


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    if is_nested(nest1) != is_nested(nest2):
        raise ValueError(f"Only one of these is a structure: {nest1!r} and {nest2!r}.")
    if not is_nested(nest1):
        return
    if check_types and _get_kind(nest1) != _get_kind(nest2):
        raise TypeError(f"The structures differ in type: {type(nest1)} and {type(nest2)}.")
    if check_types and isinstance(nest1, Mapping) and set(nest1) != set(nest2):
        raise ValueError(f"The mappings differ in their keys: {list(nest1)} and {list(nest2)}.")
    children1, children2 = _list_children(nest1), _list_children(nest2)
    if len(children1) != len(children2):
        raise ValueError(f"The structures differ in length: {nest1!r} and {nest2!r}.")
    for child1, child2 in zip(children1, children2, strict=True):
        assert_same_structure(child1, child2, check_types)


def map_structure(func: Callable[..., Any], *structure: Any, check_types: bool = True) -> Any:
    if not structure:
        raise ValueError("map_structure: expected at least one structure after `func`.")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types)
    results = [func(*leaves) for leaves in zip(*map(flatten, structure), strict=True)]
    return _pack_leaves(structure[0], iter(results))


def _support_composites(function: Callable[..., Any], index: int | None) -> Callable[..., Any]:
    """Only TensorFlow has composite tensors. `index` is the position of `expand_composites`."""

    @functools.wraps(function)
    def call(*args: Any, expand_composites: bool = False, **kwargs: Any) -> Any:
        if index is not None and len(args) == index + 1:
            args, expand_composites = args[:-1], args[-1]
        if expand_composites and (tf := pipelines.tensorflow()):
            # TensorFlow builds a composite only from its own tensors.
            if function is pack_sequence_as and any(map(pipelines.is_theirs, flatten(args[0]))):
                args = (args[0], for_tensorflow(args[1]))
            return getattr(tf.nest, function.__name__)(*args, expand_composites=True, **kwargs)
        return function(*args, **kwargs)

    return call


NAMES = {
    "nest.is_nested": is_nested,
    "nest.flatten": _support_composites(flatten, 1),
    "nest.pack_sequence_as": _support_composites(pack_sequence_as, 2),
    "nest.assert_same_structure": _support_composites(assert_same_structure, 3),
    "nest.map_structure": _support_composites(map_structure, None),
}

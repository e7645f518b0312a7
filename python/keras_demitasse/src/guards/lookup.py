"""Python's attribute and item lookup, repeated without running user code, so as to record it."""

import collections
import contextvars
import functools
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from demitasse._engine import Tensor
from keras_demitasse.src.guards import guard
from keras_demitasse.src.guards.escapes import (
    IMMUTABLE_TYPES,
    NAMESPACE_TYPES,
    escape,
    get_namespace,
    has_user_attributes,
    is_array,
    is_instance,
    is_proxy,
)
from keras_demitasse.src.guards.guard import ABSENT, CONTAINERS, MAPPINGS
from keras_demitasse.src.guards.read_set import ReadSet
from keras_demitasse.src.guards.user_code import is_user_class, is_user_function, is_user_namespace

# The value of an expression that cannot be resolved, such as the result of a call.
UNKNOWN: Any = object()

_ARRAY_METADATA = frozenset(("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "columns"))
_BINDABLE_TYPES = (
    *(types.FunctionType, staticmethod, classmethod),
    *(types.MethodDescriptorType, types.WrapperDescriptorType),
)
# With more keys read, one guard for all the contents is cheaper.
_MAX_ITEM_GUARDS = 256


def find_class_attribute(cls: type, name: str) -> tuple[type | None, Any]:
    """Returns the class that defines `name`, and the value."""
    for base in cls.__mro__:
        if name in (namespace := base.__dict__):
            return base, namespace[name]
    return None, ABSENT


def _read_slot(owner: Any, name: str, default: Any) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return default


def _read_item(container: Any, key: Any, default: Any) -> Any:
    if isinstance(container, MAPPINGS):
        return container.get(key, default)
    return container[key] if -len(container) <= key < len(container) else default


def _apply_query(owner: Any, query: Callable[[Any], Any], default: Any) -> Any:
    return query(owner)


def _read_context_variable(variable: contextvars.ContextVar[Any], key: Any, default: Any) -> Any:
    return variable.get(default)


def _mark_unknown(value: Any) -> Any:
    return UNKNOWN if value is ABSENT else value


def read_class_attribute(reads: ReadSet, cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if is_user_class(base):
            reads.read(dict.get, get_namespace(base), name)
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def _bind(value: Any, instance: Any, cls: type) -> Any:
    if type(value) in _BINDABLE_TYPES:
        return value.__get__(instance, cls)
    return UNKNOWN if hasattr(type(value), "__get__") else _mark_unknown(value)


def read_attribute(reads: ReadSet, owner: Any, name: str) -> Any:
    cls = type(owner)
    if owner is UNKNOWN:
        _read_from_exposed(reads, name)
        return UNKNOWN
    if cls in IMMUTABLE_TYPES:
        return UNKNOWN
    if issubclass(cls, types.ModuleType) and name != "__dict__":
        if is_user_namespace(namespace := owner.__dict__):
            return _mark_unknown(reads.read(dict.get, namespace, name))
        return namespace.get(name, UNKNOWN)
    if name == "__dict__":
        return _mark_unknown(ABSENT if (found := get_namespace(owner)) is None else found)
    if issubclass(cls, type):
        if (value := read_class_attribute(reads, owner, name)) is ABSENT:
            return _bind(read_class_attribute(reads, cls, name), owner, cls)
        return _bind(value, None, owner)
    if is_array(owner) or is_proxy(owner):
        if name not in _ARRAY_METADATA:
            escape(reads, owner)
        return UNKNOWN
    return cls if name == "__class__" else _read_instance_attribute(reads, owner, name)


def _read_instance_attribute(reads: ReadSet, owner: Any, name: str) -> Any:
    cls = type(owner)
    descriptor = find_class_attribute(cls, name)[1]
    if type(descriptor) is types.MemberDescriptorType:
        return _mark_unknown(reads.read(_read_slot, owner, name))
    if issubclass(cls, tuple) and name in getattr(cls, "_fields", ()):
        return tuple.__getitem__(owner, cls._fields.index(name))  # type: ignore[attr-defined]
    if issubclass(cls, threading.local) and descriptor is ABSENT:
        return _mark_unknown(reads.read(getattr, owner, name))
    namespace = get_namespace(owner)
    if namespace is not None and not hasattr(type(descriptor), "__set__"):
        if issubclass(cls, guard.component_classes):
            reads.expose(owner)
        if not is_user_class(cls) or issubclass(cls, guard.component_classes):
            reads.get_entry(namespace).is_escaped |= not issubclass(cls, NAMESPACE_TYPES)
        if (value := reads.read(dict.get, namespace, name)) is not ABSENT:
            return value
    read_class_attribute(reads, cls, name)
    if descriptor is ABSENT and issubclass(cls, dict):  # As in `__getattr__ = dict.get`.
        return _mark_unknown(reads.read(dict.get, owner, name))
    if type(descriptor) is functools.cached_property and namespace is not None:
        reads.get_entry(namespace).written_keys.add(name)
    return _bind(descriptor, owner, cls)


def _read_from_exposed(reads: ReadSet, name: str) -> None:
    """The owner of the attribute is unknown, so it may be any object that has been exposed."""
    if name == "__dict__":
        read_all_attributes(reads, UNKNOWN)
        return
    for owner in reads.search_exposed(name):
        base = find_class_attribute(owner if is_instance(owner, type) else type(owner), name)[0]
        is_key = is_instance(owner, dict) and dict.__contains__(owner, name)
        if is_key or name in (get_namespace(owner) or ()) or (base and is_user_class(base)):
            escape(reads, read_attribute(reads, owner, name))


def read_all_attributes(reads: ReadSet, owner: Any) -> None:
    if owner is UNKNOWN:
        for exposed in reads.search_exposed("__dict__"):
            read_all_attributes(reads, exposed)
        return
    escape(reads, owner)
    # The reads of a component's attributes are recorded as they happen.
    if is_instance(owner, guard.component_classes) or not has_user_attributes(owner):
        return
    cls = owner if is_instance(owner, type) else type(owner)
    names = {name for base in cls.__mro__ if is_user_class(base) for name in vars(base)}
    for name in sorted(names.union(get_namespace(owner) or ())):
        if not name.startswith("__"):
            escape(reads, read_attribute(reads, owner, name))


def read_item(reads: ReadSet, container: Any, key: Any) -> Any:
    cls = type(container)
    if cls in IMMUTABLE_TYPES:
        escape(reads, key)
        return UNKNOWN
    if issubclass(cls, tuple) and type(key) is int:
        return _mark_unknown(_read_item(container, key, ABSENT))
    is_index = issubclass(cls, (list, collections.deque)) and is_instance(key, (int, np.integer))
    if is_index or (issubclass(cls, MAPPINGS) and is_valid_key(key)):
        entry = reads.get_entry(container)
        is_overridden = is_user_function(find_class_attribute(cls, "__getitem__")[1])
        if is_index and entry.is_mutated:
            return _mark_unknown(_read_item(container, key, ABSENT))
        if not is_overridden and len(entry.guards) < _MAX_ITEM_GUARDS:
            reader = dict.get if issubclass(cls, dict) else _read_item
            return _mark_unknown(reads.read(reader, container, key))
    escape(reads, container)
    escape(reads, key)
    return UNKNOWN


def is_valid_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(is_valid_key, key))
    return key is not UNKNOWN and type(key) is not Tensor and type(key).__hash__ is not None


def read_query(reads: ReadSet, owner: Any, query: Callable[[Any], Any]) -> None:
    """`query` is `len` or `bool`, which leave a container's members unread."""
    if not is_instance(owner, CONTAINERS):
        if query is bool:
            escape(reads, owner)
    elif not reads.get_entry(owner).is_mutated:
        reads.read(_apply_query, owner, query)


def read_context_variable(reads: ReadSet, variable: Any) -> Any:
    reads.get_entry(variable).is_escaped = True
    return _mark_unknown(reads.read(_read_context_variable, variable, None))


def write_attribute(reads: ReadSet, owner: Any, name: Any) -> None:
    if owner is UNKNOWN or name is UNKNOWN:
        reads.unresolved_writes.add(ABSENT if name is UNKNOWN else name)
    elif type(owner) not in IMMUTABLE_TYPES:
        reads.get_entry(owner).written_keys.add(name)
        if (namespace := get_namespace(owner)) is not None:
            reads.get_entry(namespace).written_keys.add(name)


def write_item(reads: ReadSet, container: Any, key: Any) -> None:
    if container is UNKNOWN:
        reads.unresolved_writes.add(key if is_valid_key(key) else ABSENT)
    elif is_valid_key(key) and not is_array(container):
        written_keys = reads.get_entry(container).written_keys
        written_keys.add(key)
        if type(key) is int and is_instance(container, list):
            written_keys.add(key + len(container) * (1 if key < 0 else -1))
    else:
        reads.get_entry(container).is_mutated = True

"""Guarding a value that escapes: one that reaches code whose instructions are not observed."""

import argparse
import array
import functools
import gc
import threading
import types
from typing import Any

import numpy as np

from demitasse._engine import Tensor
from keras_demitasse.src.guards import guard
from keras_demitasse.src.guards.guard import ABSENT, CONTAINERS, ArrayGuard, ContentsGuard
from keras_demitasse.src.guards.read_set import ReadSet
from keras_demitasse.src.guards.user_code import is_user_class, is_user_function, is_user_namespace

# These have no state that a guard could follow.
IMMUTABLE_TYPES = frozenset(
    (object, types.NoneType, bool, int, float, complex, str, bytes, range, slice, Tensor, np.ufunc)
)
_MUTATORS = frozenset(
    (
        *("add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert"),
        *("remove", "reverse", "rotate", "sort", "update", "__setitem__", "__delitem__"),
    )
)
NAMESPACE_TYPES = (types.SimpleNamespace, argparse.Namespace, threading.local)
_ARRAY_TYPES = (np.ndarray, array.array, bytearray)
_VIEW_TYPES: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def is_instance(value: Any, classes: Any) -> bool:
    """`isinstance` would read `__class__`, which runs any `__getattribute__`."""
    return issubclass(type(value), classes)


def is_array(value: Any) -> bool:
    return is_instance(value, _ARRAY_TYPES) or _is_table(value)


def get_namespace(owner: Any) -> dict[str, Any] | None:
    if is_instance(owner, type):
        namespace: dict[str, Any] = gc.get_referents(vars(owner))[0]  # The dict behind the proxy.
        return namespace
    try:
        namespace = object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):  # Proxies, such as TensorFlow's wrappers, raise the latter.
        return None
    return namespace if isinstance(namespace, dict) else None


def is_proxy(value: Any) -> bool:
    """Whether it is a proxy of `wrapt`, as a dict in a module of TensorFlow's is."""
    return type(getattr(type(value), "__wrapped__", None)) is types.GetSetDescriptorType


def _is_table(value: Any) -> bool:
    cls = type(value)
    return cls.__name__ in ("DataFrame", "Series") and cls.__module__.startswith("pandas")


def has_user_attributes(owner: Any) -> bool:
    if is_instance(owner, types.ModuleType):
        return is_user_namespace(owner.__dict__)
    cls = owner if is_instance(owner, type) else type(owner)
    return issubclass(cls, NAMESPACE_TYPES) or is_user_class(cls)


def escape(reads: ReadSet, value: Any) -> None:
    """Guards all that library code may read from `value`, where no instruction is observed."""
    if type(value) in IMMUTABLE_TYPES:
        return
    pending, visited = [value], {}
    while pending:
        value = pending.pop()
        if id(value) not in visited:
            visited[id(value)] = value
            members = _escape_one(reads, value)
            if not IMMUTABLE_TYPES.issuperset(map(type, members)):
                pending += [member for member in members if type(member) not in IMMUTABLE_TYPES]


def _escape_one(reads: ReadSet, value: Any) -> tuple[Any, ...]:
    """Returns the values that escape with it."""
    cls = type(value)
    if cls is tuple or cls is frozenset:
        return tuple(value)
    if issubclass(cls, guard.component_classes) or issubclass(cls, np.generic):
        return ()
    if cls is types.FunctionType:
        return _read_function(reads, value) if is_user_function(value) else ()
    if cls is types.MethodType and is_user_function(value.__func__):
        return (value.__func__,)
    if cls in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        if is_instance(value.__self__, CONTAINERS) and getattr(value, "__name__", "") in _MUTATORS:
            reads.get_entry(value.__self__).is_mutated = True
            return ()
        return (value.__self__,)
    if issubclass(cls, functools.partial):
        return value.func, value.args, value.keywords
    if is_proxy(value):
        return (value.__wrapped__,)
    if cls in _VIEW_TYPES:
        return tuple(gc.get_referents(value))
    if cls.__module__ == "configparser":
        return (get_namespace(value),)
    if _is_table(value):
        return _read_blocks(reads, value)
    if issubclass(cls, _ARRAY_TYPES):
        entry = reads.get_entry(value)
        is_constant = cls is np.memmap and not value.flags.writeable
        if entry.contents is None and not is_constant:
            entry.contents = ArrayGuard(value, reads.subject)
        return ()
    if has_user_attributes(value):
        reads.expose(value)
        reads.get_entry(value).is_escaped = True
        namespace = None if issubclass(cls, (type, types.ModuleType)) else get_namespace(value)
        if namespace is not None:
            reads.get_entry(namespace).is_escaped = True
    if issubclass(cls, CONTAINERS):
        entry = reads.get_entry(value)
        entry.is_escaped = True
        if entry.contents is None:
            entry.contents = ContentsGuard(value, reads.subject)
            return tuple(entry.contents.value)
    return tuple(tuple.__iter__(value)) if issubclass(cls, tuple) else ()


def _read_function(reads: ReadSet, function: types.FunctionType) -> tuple[Any, ...]:
    """A notebook's `autoreload` replaces the code and the defaults of a function in place."""
    reads.read(getattr, function, "__code__")
    if function.__defaults__:
        reads.read(getattr, function, "__defaults__")
    if function.__kwdefaults__:
        reads.read(getattr, function, "__kwdefaults__")
        for name in function.__kwdefaults__:
            reads.read(dict.get, function.__kwdefaults__, name)
    return ()


def _read_blocks(reads: ReadSet, table: Any) -> tuple[Any, ...]:
    """Returns the arrays in which pandas stores `table`. Its public conversions may copy them."""
    blocks = reads.read(getattr, manager := reads.read(getattr, table, "_mgr"), "blocks")
    reads.get_entry(manager).is_escaped = True
    return () if blocks is ABSENT else tuple(reads.read(getattr, x, "values") for x in blocks)

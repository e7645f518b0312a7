"""What a call reads from its arguments."""

import contextvars
import copy
import dataclasses
import functools
import gc
import operator
import os
import types
import weakref
from typing import Any

from keras_demitasse.src.guards import lookup
from keras_demitasse.src.guards.escapes import escape, is_instance
from keras_demitasse.src.guards.guard import MAPPINGS
from keras_demitasse.src.guards.lookup import UNKNOWN
from keras_demitasse.src.guards.read_set import ReadSet
from keras_demitasse.src.guards.user_code import is_user_function

# The callees of the calls whose results `read_call` may resolve.
RESOLVABLE_NAMES = frozenset(("getattr", "vars", "type", "globals", "get", "setdefault"))

# By `id`, since comparing an arbitrary callee may run its code.
_READ_ALL_ATTRIBUTES = frozenset(
    map(
        id,
        (
            *(getattr, hasattr, vars, dir, copy.copy, copy.deepcopy),
            *(dataclasses.asdict, dataclasses.astuple, dataclasses.replace),
        ),
    )
)
_READ_NOTHING = frozenset(map(id, (isinstance, issubclass, id, callable)))
# Its getters, such as `epsilon` and `floatx`, return globals.
_KERAS_SETTINGS = "keras.src.backend.config"
_CACHED_FUNCTION_TYPE = type(functools.cache(len))


def escape_operand(reads: ReadSet, value: Any) -> None:
    """For a value whose use is unknown. It may be the callee of a later call."""
    if id(value) in _READ_ALL_ATTRIBUTES or type(value) is operator.attrgetter:
        reads.has_unresolved_reflection = True
    elif value is setattr or value is delattr:
        lookup.write_attribute(reads, UNKNOWN, UNKNOWN)
    escape(reads, value)


def read_call(reads: ReadSet, callee: Any, arguments: list[Any]) -> Any:
    """Returns the result, or UNKNOWN. Keyword arguments come last."""
    if id(callee) in _READ_NOTHING:
        return UNKNOWN
    if (
        arguments
        and (result := _read_builtin_call(reads, callee, *arguments)) is not NotImplemented
    ):
        return result
    owner = callee.__self__ if type(callee) is types.BuiltinMethodType else None
    if type(owner) is contextvars.ContextVar and callee.__name__ == "get":
        escape(reads, (lookup.read_context_variable(reads, owner), *arguments))
        return UNKNOWN
    escape(reads, callee)
    if _runs_user_code(callee):
        return UNKNOWN  # Its own instructions show what it reads.
    if type(callee) is types.FunctionType and callee.__module__ == _KERAS_SETTINGS:
        for name in callee.__code__.co_names:
            reads.read(dict.get, callee.__globals__, name)
        reads.get_entry(callee.__globals__).is_escaped = True
    elif type(callee) is weakref.ref:
        escape(reads, callee())
    elif type(callee) is _CACHED_FUNCTION_TYPE:
        _escape_cached_results(reads, callee)
    for argument in arguments:
        escape_operand(reads, argument)
    if id(callee) in _READ_ALL_ATTRIBUTES and arguments:
        _read_recursively(reads, arguments[0])
    elif reads.has_unresolved_reflection or type(callee) is operator.attrgetter:
        lookup.read_all_attributes(reads, UNKNOWN)
        reads.has_unresolved_reflection &= callee is not UNKNOWN
    reads.has_unresolved_reflection |= callee is operator.attrgetter
    return UNKNOWN


def _read_builtin_call(reads: ReadSet, callee: Any, first: Any, *others: Any) -> Any:
    name = others[0] if others else UNKNOWN
    if callee is len or callee is bool:
        lookup.read_query(reads, first, callee)
        return UNKNOWN
    if callee is type and not others:
        return UNKNOWN if first is UNKNOWN else type(first)
    if callee is vars and first is not UNKNOWN:
        return lookup.read_attribute(reads, first, "__dict__")
    if (callee is getattr or callee is hasattr) and type(name) is str:
        escape(reads, others[1:])
        return lookup.read_attribute(reads, first, name)
    if callee is setattr or callee is delattr:
        lookup.write_attribute(reads, first, name if type(name) is str else UNKNOWN)
        escape(reads, others[1:])
        return UNKNOWN
    if callee is os.getenv:
        return lookup.read_item(reads, os.environ, first)
    is_method = type(callee) in (types.BuiltinMethodType, types.MethodType)
    if is_method and is_instance(callee.__self__, MAPPINGS) and not _runs_user_code(callee):
        method_name = getattr(callee, "__name__", "")
        if method_name in ("get", "setdefault"):
            escape(reads, others)
            value = lookup.read_item(reads, callee.__self__, first)
            if method_name == "setdefault":
                lookup.write_item(reads, callee.__self__, first)
            return value
    return NotImplemented


def _runs_user_code(callee: Any) -> bool:
    if type(callee) is types.MethodType:
        callee = callee.__func__
    elif is_instance(callee, type):
        callee = lookup.find_class_attribute(callee, "__init__")[1]
    elif type(callee) is not types.FunctionType:
        callee = lookup.find_class_attribute(type(callee), "__call__")[1]
    return is_user_function(callee)


def _read_recursively(reads: ReadSet, owner: Any) -> None:
    """`asdict` and `deepcopy` also read the objects that the attributes expose."""
    start = len(reads.exposed_ids)
    lookup.read_all_attributes(reads, owner)
    for exposed in reads.iterate_exposed(start):
        lookup.read_all_attributes(reads, exposed)


def _escape_cached_results(reads: ReadSet, function: Any) -> None:
    """A hit in `functools.lru_cache` returns an object without running any instruction."""
    for referent in gc.get_referents(function):
        if type(referent) is not dict:
            escape(reads, referent)
        elif referent is not vars(function):
            escape(reads, tuple(referent.values()))

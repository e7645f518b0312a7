"""Static search for the values that a user's function may load, before it is called."""

import dis
import functools
import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

from keras_demitasse.src.guards import guard
from keras_demitasse.src.guards.user_code import is_user_class, is_user_namespace

_MAX_DEPTH = 8
_MAX_CONTAINER_LENGTH = 10_000


def find_reachable_values(roots: list[Any]) -> list[Any]:
    """Returns the globals, closure variables, attributes and items that reachable code names."""
    return list(_Search(roots).found.values())


class _Search:
    def __init__(self, roots: list[Any]) -> None:
        self.found: dict[int, Any] = {}
        # The names in the code found so far. They may lead to more code.
        self._attributes, self._strings = {"__call__"}, set[str]()
        name_count = 0
        while name_count < (name_count := len(self._attributes) + len(self._strings)):
            self._visited: dict[int, Any] = {}
            self._visit_all(roots, 0)

    def _visit_all(self, values: Iterable[Any], depth: int) -> None:
        for value in values:
            if id(value) not in self._visited and depth <= _MAX_DEPTH:
                self._visited[id(value)] = value
                self._visit_all(list(self._get_children(value)), depth + 1)

    def _get_children(self, value: Any) -> Iterator[Any]:
        if isinstance(value, types.FunctionType):
            yield from self._get_loaded_values(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            yield from (value.func, *value.args, *value.keywords.values())
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, (staticmethod, classmethod)):
            yield value.__func__
        elif isinstance(value, (list, tuple)):
            yield from value if len(value) <= _MAX_CONTAINER_LENGTH else ()
        elif isinstance(value, dict):
            yield from self._look_up(value, self._strings)
        elif isinstance(value, types.ModuleType):
            if is_user_namespace(vars(value)):
                yield from self._look_up(vars(value), self._attributes)
        elif isinstance(value, type):
            if is_user_class(value):
                yield from self._look_up(vars(value), self._attributes)
        else:
            yield from type(value).__mro__
            if _is_plain_object(value):
                yield from self._look_up(vars(value), self._attributes)

    def _get_loaded_values(self, function: types.FunctionType) -> Iterator[Any]:
        yield vars(function).get("__wrapped__")
        if not is_user_namespace(function.__globals__):
            return
        global_names, attributes, strings = _get_names(function.__code__)
        self._attributes |= attributes
        self._strings |= strings
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        yield from self._look_up(function.__globals__, global_names)
        closure = dict(enumerate(map(guard.read_cell, function.__closure__ or ())))
        yield from self._look_up(closure, closure)

    def _look_up(self, namespace: Any, names: Iterable[Any]) -> list[Any]:
        values = [namespace[name] for name in names if name in namespace]
        self.found.update({id(value): value for value in values})
        return values


def _is_plain_object(value: Any) -> bool:
    return (
        (is_user_class(type(value)) or type(value).__module__ in ("types", "argparse"))
        and not isinstance(value, guard.component_classes)
        and inspect.getattr_static(value, "__dict__", None) is not None
    )


@functools.lru_cache(maxsize=1024)
def _get_names(code: types.CodeType) -> tuple[set[str], ...]:
    """Returns the globals, attributes and strings that `code` and its inner functions load."""
    instructions = list(dis.get_instructions(code))
    names = (
        {x.argval for x in instructions if x.opname == "LOAD_GLOBAL"},
        {x.argval for x in instructions if x.opname in ("LOAD_ATTR", "LOAD_METHOD")},
        {x for x in code.co_consts if isinstance(x, str)},
    )
    inner = [_get_names(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return tuple(set[str]().union(*sets) for sets in zip(names, *inner, strict=True))

"""A `build` that Ctrl-C or a lack of memory cuts short is undone, so that it can run again.

Keras marks an optimizer as built before it has its state, and a layer would keep the weights of
the first attempt beside those of the second.
"""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

from keras import layers, optimizers
from keras.src.backend.common import variables
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.trainers import compile_utils

from keras_demitasse.src.compat.patching import patch, put

RELIES_ON = {
    "backend.common.variables": ["uninitialized_variables"],
    "layers.layer:Layer": ["_tracker"],
    "utils.tracking:Tracker": ["stored_ids"],
}

_Method = Callable[..., Any]
_Errors = tuple[type[BaseException], ...]

# Keras tries ways of building a layer and catches their errors, so other errors change nothing.
_ACCIDENTS = (KeyboardInterrupt, SystemExit, MemoryError)


def install() -> None:
    _guard(optimizers.Optimizer, (BaseException,))
    for kind in (layers.Layer, compile_utils.CompileLoss, compile_utils.CompileMetrics):
        _guard(kind, _ACCIDENTS)
    patch(variables, "initialize_all_variables", _finishing)


def _guard(kind: Any, errors: _Errors) -> None:
    """Wraps each object's `build`, so that a subclass's is covered from end to end."""
    theirs = kind.__new__

    @functools.wraps(theirs)
    def new(subclass: Any, /, *args: Any, **kwargs: Any) -> Any:
        part = theirs(subclass) if theirs is object.__new__ else theirs(subclass, *args, **kwargs)
        vars(part)["build"] = _undone_on(errors, kind, part, part.build)
        return part

    put(kind, "__new__", staticmethod(new))


def _undone_on(errors: _Errors, kind: Any, owner: Any, build: _Method) -> _Method:
    @functools.wraps(build)
    def whole_build(*args: Any, **kwargs: Any) -> Any:
        parts = _unbuilt_within(owner, kind)
        before = [(x, _contents(x)) for part in parts for x in _containers_of(part)]
        try:
            return build(*args, **kwargs)
        except errors:
            for container, contents in before:
                _restore(container, contents)
            raise

    return whole_build


def _unbuilt_within(owner: Any, kind: Any) -> list[Any]:
    """The owner, and the others of its kind that it may build."""
    found, pending = {id(owner): owner}, [owner]
    while pending:
        for value in vars(pending.pop()).values():
            for part in value if isinstance(value, list) else (value,):
                if isinstance(part, kind) and not part.built and id(part) not in found:
                    pending.append(found.setdefault(id(part), part))
    return list(found.values())


def _containers_of(part: Any) -> Iterator[Any]:
    yield vars(part)
    yield from (x for x in vars(part).values() if isinstance(x, (list, dict)))
    if tracker := vars(part).get("_tracker"):
        yield from (vars(tracker), *tracker.stored_ids.values())


def _contents(container: Any) -> list[Any]:
    return list(container.items() if isinstance(container, dict) else container)


def _restore(container: Any, contents: list[Any]) -> None:
    """By the built-in methods, since Keras's containers report each change to their tracker."""
    bases = (list, set, collections.OrderedDict, dict)
    base: Any = next(base for base in bases if isinstance(container, base))
    base.clear(container)
    (base.extend if base is list else base.update)(container, contents)


def _finishing(theirs: Callable[[], None]) -> Callable[[], None]:
    """The layers count as built by now, so Ctrl-C waits until their weights have values."""

    @functools.wraps(theirs)
    def initialize_all_variables() -> None:
        try:
            theirs()
        except BaseException as error:
            pending = get_global_attribute("uninitialized_variables") or []
            pending[:] = [variable for variable in pending if variable._cell is None]
            if isinstance(error, KeyboardInterrupt):
                theirs()
            raise

    return initialize_all_variables

"""The hook for deferred restoration: a callback that runs when an object gains a member."""

import collections
import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any

import keras
import optree

Callback = Callable[[], None]

LIST_MUTATORS = ("__iadd__", "__setitem__", "append", "extend", "insert")
DICT_MUTATORS = ("__ior__", "__setitem__", "setdefault", "update")
_OTHER_MUTATORS = ("__delitem__", "clear", "pop", "popitem", "remove", "reverse", "sort")
_PLAIN_CONTAINERS = (list, dict, collections.OrderedDict, collections.defaultdict)

# The attribute that holds an object's callbacks, so that they live as long as it does.
_CALLBACKS = "_deferred_restorations"


class _Callbacks:
    def __init__(self) -> None:
        self.by_key: dict[Hashable, Callback] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Callbacks, ()  # They refer to the original object, so a copy has none.


def add_callback(owner: Any, key: Hashable, callback: Callback) -> None:
    vars(owner).setdefault(_CALLBACKS, _Callbacks()).by_key[key] = callback
    # An optimizer creates its slots after it has set `built`.
    if isinstance(owner, keras.Optimizer) and not hasattr(owner.build, "runs_callbacks"):
        vars(owner)["build"] = then_run_callbacks(owner.build, owner)


def then_run_callbacks(method: Callable[..., Any], owner: Any = None) -> Callable[..., Any]:
    """`owner` is None unless the method is bound."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        run_callbacks(args[0] if owner is None else owner)
        return result

    vars(call)["runs_callbacks"] = True
    return call


def remove_callback(owner: Any, key: Hashable) -> None:
    callbacks = get_callbacks(owner)
    if callbacks.pop(key, None) and not callbacks:
        del vars(owner)[_CALLBACKS]


def get_callbacks(owner: Any) -> dict[Hashable, Callback]:
    callbacks = getattr(owner, "__dict__", {}).get(_CALLBACKS)
    return {} if callbacks is None else callbacks.by_key


def run_callbacks(owner: Any) -> None:
    """The newest runs first, because its values take precedence."""
    if _CALLBACKS in object.__getattribute__(owner, "__dict__"):
        for callback in reversed(list(get_callbacks(owner).values())):
            callback()


class AutoTrackable:
    """A checkpoint saves its attributes by name, and restores those that are set later."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        run_callbacks(self)


class ObservableContainer:
    """A copy of a list or a dict that runs callbacks, and keeps the original up to date."""

    original: Any

    def refresh(self) -> None:
        _copy_members(self.original, self)


def make_observable(parent: Any, container: Any) -> Any:
    """The container, or the copy that replaces it in `parent`, or None if none runs callbacks."""
    if isinstance(container, ObservableContainer) or hasattr(container, "tracker"):
        return container  # Keras's own containers are patched.
    members: Any = (
        vars(parent) if isinstance(parent, AutoTrackable) else getattr(parent, "original", parent)
    )
    if type(container) not in _PLAIN_CONTAINERS or type(members) not in _PLAIN_CONTAINERS:
        return None
    observable = _create_observable_copy(container)
    for key, value in list(members.items() if isinstance(members, dict) else enumerate(members)):
        if value is container:
            members[key] = observable
    if isinstance(parent, ObservableContainer):
        parent.refresh()
    return observable


def _create_observable_copy(container: Any) -> Any:
    base: Any = type(container)
    observable_class = _create_observable_class(base)
    observable = observable_class.__new__(observable_class)
    observable.original = container
    if hasattr(container, "default_factory"):
        observable.default_factory = container.default_factory
    observable.refresh()
    return observable


def _copy_members(source: Any, destination: Any) -> None:
    """It bypasses the methods of an `ObservableContainer`."""
    base = type(getattr(destination, "original", destination))
    base.clear(destination)
    if isinstance(source, list):
        base.extend(destination, source)
    else:
        for key, value in source.items():
            base.__setitem__(destination, key, value)


def _set_default(observable: Any, key: Any, default: Any = None) -> Any:
    if key not in observable:
        observable[key] = observable.original.get(key, default)
    return observable[key]


@functools.cache
def _create_observable_class(base: Any) -> Any:
    def wrap_mutator(name: str) -> Callable[..., Any]:
        def mutate(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = getattr(self.original, name)(*args, **kwargs)
            self.refresh()
            run_callbacks(self)
            return self if result is self.original else result

        return mutate

    names = (*LIST_MUTATORS, *DICT_MUTATORS, *_OTHER_MUTATORS)
    methods = {name: wrap_mutator(name) for name in names if hasattr(base, name)}
    if issubclass(base, dict):
        # A callback may replace the new member with an observable copy, which must be the result.
        methods["setdefault"] = _set_default
    if base is collections.defaultdict:
        methods["__missing__"] = lambda self, key: _set_default(self, key, self.original[key])
    methods["__reduce_ex__"] = lambda self, protocol: (copy.copy, (self.original,))
    methods["copy"] = lambda self: self.original.copy()
    observable_class: Any = type(base.__name__, (base, ObservableContainer), methods)
    optree.register_pytree_node(
        observable_class,
        lambda container: ((vars(container)["original"],), None),
        lambda _, children: next(iter(children)),
        namespace="keras",
    )
    return observable_class

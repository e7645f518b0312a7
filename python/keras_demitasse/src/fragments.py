"""Parts of a step that the shape of its data leaves alone: traced once for all of its programs."""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat import attributes
from keras_demitasse.src.guards.guard_set import GuardSet

Fragments = dict[Hashable, tuple[engine.Fragment, GuardSet]]

_current: contextvars.ContextVar[Fragments | None] = contextvars.ContextVar("kept", default=None)


@contextlib.contextmanager
def kept_in(fragments: Fragments) -> Iterator[None]:
    token = _current.set(fragments)
    try:
        yield
    finally:
        _current.reset(token)


def call(
    key: Hashable, function: Callable[[list[Tensor]], list[Tensor]], arguments: list[Tensor]
) -> list[Tensor]:
    """`function` must change nothing but variables. `key` stands for all that it closes over."""
    fragments = _current.get()
    if fragments is None or not engine.is_tracing():
        return function(arguments)
    signature = tuple([(x.dtype, x.shape) for x in arguments])
    fragment, guards = fragments.get((key, signature), (None, GuardSet()))
    if fragment is None or guards.find_failed():
        guards = GuardSet()
        try:
            with attributes.record_guards(guards):
                fragment = engine.Fragment(function, signature)
        except engine.TraceError:  # It may use a tensor of the step, as a schedule can.
            return function(arguments)
        fragments[key, signature] = fragment, guards
    attributes.add_guards(guards)
    return fragment(arguments)

"""Observing user code beside any debugger, profiler or coverage tool."""

import contextlib
import sys
from collections.abc import Iterator

from keras_demitasse.src.guards.observer import Observer, get_observer, use_new_observer

if sys.version_info >= (3, 12):
    from keras_demitasse.src.guards.monitoring import receive_events
else:
    from keras_demitasse.src.guards.trace_function import receive_events


@contextlib.contextmanager
def observe_reads() -> Iterator[Observer]:
    is_nested = get_observer() is not None
    with (
        contextlib.nullcontext() if is_nested else receive_events(),
        use_new_observer() as observer,
    ):
        yield observer

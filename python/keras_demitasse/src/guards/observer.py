"""Recording what user code reads on one thread, given the events of its calls and instructions."""

import contextlib
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from keras_demitasse.src.guards.bytecode import Action
from keras_demitasse.src.guards.closures import ClosureAccesses
from keras_demitasse.src.guards.expressions import Context
from keras_demitasse.src.guards.guard import Guard
from keras_demitasse.src.guards.read_set import ReadSet
from keras_demitasse.src.guards.user_code import is_user_namespace

# Nothing that runs inside these affects the trace, and an output stream has changing state.
_MUTED_MODULES = {"logging", "absl.logging", "warnings", "tqdm.std", "importlib._bootstrap"}
_OUTPUT_METHODS = ("write", "flush")


class Observer:
    def __init__(self) -> None:
        self.reads = ReadSet()
        self.closures = ClosureAccesses(self.reads)
        # Python loses events when a debugger attaches or detaches, so reads may then be missing.
        self._is_complete = False
        self._tracer = sys.gettrace()
        self._has_met_debugger = False
        self._muting_frame: types.FrameType | None = None
        writers = [
            getattr(type(x), name, None)
            for x in (sys.stdout, sys.stderr)
            for name in _OUTPUT_METHODS
        ]
        self._output_code_ids = {id(x.__code__) for x in writers if type(x) is types.FunctionType}

    def drop_temporaries(self) -> None:
        self._is_muted(sys._getframe())
        self.closures.resolve_finished()
        self.reads.drop_temporaries()

    def finish(self) -> tuple[list[Guard], list[Any]]:
        """Returns the guards and the exposed objects."""
        self.drop_temporaries()
        guards, exposed_objects = self.reads.select_guards()
        if not self._is_complete:  # This guard always fails.
            guards.append(Guard(dict.get, {}, None, None, "the debugger's trace function"))
        return guards, exposed_objects

    def should_observe(self, frame: types.FrameType) -> bool:
        """To be called as `frame` starts."""
        module = frame.f_globals.get("__name__")
        if frame.f_code is _send_probe.__code__:
            self._is_complete = sys.gettrace() == self._tracer and not self._has_met_debugger
        elif module == "bdb":
            self._has_met_debugger = True
        elif self._muting_frame is not None and self._is_muted(frame):
            pass
        elif module in _MUTED_MODULES or id(frame.f_code) in self._output_code_ids:
            self._muting_frame = frame
        else:
            return is_user_namespace(frame.f_globals)
        return False

    def evaluate(self, frame: types.FrameType, actions: list[Action]) -> None:
        if self._muting_frame is None or not self._is_muted(frame):
            context = Context(frame, self.reads, self.closures)
            for expression, self.reads.subject in actions:
                expression.evaluate(context)

    def _is_muted(self, frame: types.FrameType | None) -> bool:
        while frame is not None and frame is not self._muting_frame:
            frame = frame.f_back
        self._muting_frame = frame
        return frame is not None


def is_relevant(frame: types.FrameType) -> bool:
    """Whether any observer needs to see calls in the frame's module."""
    module = frame.f_globals.get("__name__")
    return (
        is_user_namespace(frame.f_globals)
        or module in _MUTED_MODULES
        or module in ("bdb", __name__)
    )


def _send_probe() -> None:
    """An observer that sees this call is still receiving events."""


class _Local(threading.local):
    observer: Observer | None = None


_local = _Local()


def get_observer() -> Observer | None:
    return _local.observer


def drop_temporaries() -> None:
    """Releases the objects that only the current trace's read set keeps alive."""
    if (observer := _local.observer) is not None:
        observer.drop_temporaries()


@contextlib.contextmanager
def use_new_observer() -> Iterator[Observer]:
    outer = _local.observer
    try:
        observer = _local.observer = Observer()
        yield observer
        _send_probe()
    finally:
        _local.observer = outer

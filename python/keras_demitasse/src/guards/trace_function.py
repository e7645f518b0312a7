"""Instruction events on Python 3.11, which has one trace function for each thread."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from keras_demitasse.src.guards.bytecode import find_actions
from keras_demitasse.src.guards.observer import get_observer, is_relevant

_Tracer = Callable[[types.FrameType, Any, Any], Any]


def _make_frame_tracer(code: types.CodeType, chained: _Tracer | None) -> _Tracer:
    actions = find_actions(code)

    def trace_frame(frame: types.FrameType, event: Any, argument: Any) -> _Tracer:
        nonlocal chained
        if event != "opcode":
            chained = chained and (chained(frame, event, argument) or chained)
        elif frame.f_lasti in actions and (observer := get_observer()) is not None:
            observer.evaluate(frame, actions[frame.f_lasti])
        return trace_frame

    return trace_frame


@contextlib.contextmanager
def receive_events() -> Iterator[None]:
    """The trace function of a debugger or a coverage tool keeps getting its events."""
    previous = sys.gettrace()
    # By `id`: the globals of the libraries met so far, which make nearly all of the calls.
    ignored_namespaces: dict[int, dict[str, Any]] = {}

    def trace_call(frame: types.FrameType, event: Any, argument: Any) -> _Tracer | None:
        chained = None
        if previous is not None:
            chained = previous(frame, event, argument)
            if sys.gettrace() is previous:  # Coverage reinstalls its own at each call.
                sys.settrace(trace_call)
        if id(frame.f_globals) in ignored_namespaces:
            return chained
        if not is_relevant(frame):
            ignored_namespaces[id(frame.f_globals)] = frame.f_globals
        observer = get_observer()
        if observer is None or not observer.should_observe(frame):
            return chained
        frame.f_trace_opcodes = True
        return _make_frame_tracer(frame.f_code, chained)

    try:
        sys.settrace(trace_call)
        yield
    finally:
        if sys.gettrace() is trace_call:
            sys.settrace(previous)

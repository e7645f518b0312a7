"""Instruction events on Python 3.12 and later, where each tool has its own."""

import collections
import contextlib
import dataclasses
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from keras_demitasse.src.guards.bytecode import Action, find_actions
from keras_demitasse.src.guards.expressions import is_arithmetic
from keras_demitasse.src.guards.observer import get_observer, is_relevant

_monitoring: Any = getattr(sys, "monitoring", None)
# Python assigns the other ids to debuggers, coverage tools, profilers and optimizers.
_TOOL_IDS = (4, 3)
# After this many iterations, a loop's arithmetic runs unobserved until its function's next call.
_HOT_COUNT = 100


@dataclasses.dataclass(slots=True)
class _InstrumentedCode:
    code: types.CodeType
    actions: dict[int, list[Action]]
    # By offset, since the last call.
    execution_counts: collections.Counter[int]
    is_fully_enabled: bool = False


_tool_id: int | None = None
_observing_threads: set[int] = set()
# By `id`, since equal code objects are instrumented separately.
_instrumented: dict[int, _InstrumentedCode] = {}
_lock = threading.RLock()


def _on_start(code: types.CodeType, offset: int) -> Any:
    frame, observer = sys._getframe(1), get_observer()
    if observer is None or not observer.should_observe(frame):
        return None if is_relevant(frame) else _monitoring.DISABLE
    with _lock:
        if (found := _instrumented.get(id(code))) is None:
            found = _InstrumentedCode(code, find_actions(code), collections.Counter())
            _instrumented[id(code)] = found
        found.execution_counts.clear()
        if not found.is_fully_enabled:
            found.is_fully_enabled = True
            for events in (0, _monitoring.events.INSTRUCTION | _monitoring.events.LINE):
                _monitoring.set_local_events(_tool_id, code, events)
    return None


def _on_instruction(code: types.CodeType, offset: int) -> Any:
    if (found := _instrumented.get(id(code))) is None:
        return None
    if (actions := found.actions.get(offset)) is None:
        return _monitoring.DISABLE
    if (observer := get_observer()) is None:
        return None
    frame = sys._getframe(1)
    observer.evaluate(frame, actions)
    found.execution_counts[offset] += 1
    if (
        found.execution_counts[offset] == _HOT_COUNT
        and len(_observing_threads) == 1
        and all(is_arithmetic(action.expression, frame) for action in actions)
    ):
        found.is_fully_enabled = False
        return _monitoring.DISABLE
    return None


def _on_line(code: types.CodeType, line_number: int) -> Any:
    """When the last tool disables a line's event, Python skips its first instruction's too."""
    found = _instrumented.get(id(code))
    is_needed = found is None or sys._getframe(1).f_lasti in found.actions
    return None if is_needed else _monitoring.DISABLE


def _update_events() -> None:
    global _tool_id
    events = _monitoring.events
    if _tool_id is None:
        _tool_id = min(_TOOL_IDS, key=lambda tool_id: _monitoring.get_tool(tool_id) is not None)
        _monitoring.use_tool_id(_tool_id, "demitasse")
        _monitoring.register_callback(_tool_id, events.PY_START, _on_start)
        _monitoring.register_callback(_tool_id, events.LINE, _on_line)
        _monitoring.register_callback(_tool_id, events.INSTRUCTION, _on_instruction)
    _monitoring.set_events(_tool_id, events.PY_START if _observing_threads else 0)
    while _instrumented and not _observing_threads:
        _monitoring.set_local_events(_tool_id, _instrumented.popitem()[1].code, 0)


@contextlib.contextmanager
def receive_events() -> Iterator[None]:
    try:
        with _lock:
            _observing_threads.add(threading.get_ident())
            _update_events()
        yield
    finally:
        with _lock:
            _observing_threads.discard(threading.get_ident())
            _update_events()


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    _observing_threads.intersection_update([threading.get_ident()])
    if _tool_id is not None:
        _update_events()


os.register_at_fork(after_in_child=_forget_other_threads)

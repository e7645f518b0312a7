"""Attributing the accesses to closure variables to their cells.

A running frame shows the values of its free variables, but not the cells. A finished frame refers
to its function, which has them. So the accesses wait until their frame has returned.
"""

import gc
import types
from typing import Any, NamedTuple

from keras_demitasse.src.guards.guard import read_cell
from keras_demitasse.src.guards.read_set import ReadSet


class _Accesses(NamedTuple):
    # For each variable that was read before any write: its value, and the guard's subject.
    first_reads: dict[str, tuple[Any, str]]
    written_names: set[str]


class ClosureAccesses:
    def __init__(self, reads: ReadSet) -> None:
        self._reads = reads
        self._pending: dict[types.FrameType, _Accesses] = {}

    def note_read(self, frame: types.FrameType, name: str, value: Any) -> None:
        first_reads, written_names = self._get_accesses(frame)
        if name not in first_reads and name not in written_names:
            first_reads[name] = value, self._reads.subject

    def note_write(self, frame: types.FrameType, name: str) -> None:
        self._get_accesses(frame).written_names.add(name)

    def resolve_finished(self) -> None:
        for frame in list(self._pending):
            self._resolve(frame)

    def _get_accesses(self, frame: types.FrameType) -> _Accesses:
        if frame not in self._pending:
            # A pending frame keeps its local variables alive.
            while self._pending and self._resolve(next(reversed(self._pending))):
                pass
            self._pending[frame] = _Accesses({}, set())
        return self._pending[frame]

    def _resolve(self, frame: types.FrameType) -> bool:
        """Returns whether `frame` has finished."""
        code = frame.f_code
        for function in gc.get_referents(frame):
            if type(function) is types.FunctionType and function.__code__ is code:
                break
        else:
            return False
        first_reads, written_names = self._pending.pop(frame)
        subject = self._reads.subject
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            entry = self._reads.get_entry(cell)
            if name in first_reads:
                value, self._reads.subject = first_reads[name]
                self._reads.note_read(entry, read_cell, None, value)
            elif name in written_names:
                entry.guards.clear()  # They come from calls that this frame made after its write.
            if name in written_names:
                entry.written_keys.add(None)
        self._reads.subject = subject
        return True

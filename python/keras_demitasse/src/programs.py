"""The compiled programs of one function."""

import bisect
import dataclasses
import itertools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

import demitasse._engine as engine
from keras_demitasse.src.compat import attributes
from keras_demitasse.src.fragments import Fragments, kept_in
from keras_demitasse.src.guards.guard_set import GuardSet
from keras_demitasse.src.guards.polling import request_full_check
from keras_demitasse.src.retraces import Change, Retraces, change_of_state
from keras_demitasse.src.structure import Results

# A function's programs may take this share of the memory that would be free without them.
_SHARE_OF_MEMORY = 1 / 8
# Even if memory is short, as a step may need most of it: for a last batch, or for freezing in turn.
_LEAST_KEPT = 4
# Sequences may well have this many lengths.
_USUAL_SHAPES = 1024
# A value that keeps changing leaves a stale program each time, whose guards a call must check.
_MAX_PROGRAMS_PER_KEY = 32


@dataclasses.dataclass(eq=False, slots=True)
class Compiled:
    program: engine.Program
    results: Results
    guards: GuardSet
    last_call: int = 0

    def held_bytes(self) -> int:
        return self.program.held_bytes() + self.guards.held_bytes


_Entry = tuple[Hashable, Compiled]


class Programs:
    """A key describes the arguments. Its several programs have different guards."""

    def __init__(self, name: str, compare: Callable[[Any, Any], Change]) -> None:
        # Replaced, never changed, so that finding a program needs no lock.
        self._by_key: dict[Hashable, tuple[Compiled, ...]] = {}
        # By process: the child of a fork lacks the thread that may hold its parent's.
        self._locks: dict[int, threading.RLock] = {}
        self._calls = 0
        self._compare = compare
        self._retraces = Retraces(name)
        self._fragments: Fragments = {}
        self._is_crowded = False

    def find(self, key: Hashable) -> Compiled | None:
        for compiled in self._by_key.get(key, ()):
            if compiled.guards.find_failed() is None:
                return compiled
        return None

    def get(self, key: Hashable, make: Callable[[Any], Compiled], arguments: Any) -> Compiled:
        self._calls += 1
        compiled = self.find(key) or self._add(key, make, arguments)
        compiled.last_call = self._calls
        return compiled

    def drop_stale(self) -> None:
        """Those for which the model has changed. They may hold weights that have been replaced."""
        with self._lock():
            entries = self._latest_first()
            self._keep([entry for entry in entries if not entry[1].guards.find_failed_attribute()])

    def _lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _keep(self, entries: list[_Entry]) -> None:
        by_key: dict[Hashable, tuple[Compiled, ...]] = {}
        for key, compiled in entries:
            by_key[key] = (*by_key.get(key, ()), compiled)[:_MAX_PROGRAMS_PER_KEY]
        self._by_key = by_key

    def _add(self, key: Hashable, make: Callable[[Any], Compiled], arguments: Any) -> Compiled:
        with self._lock():
            if compiled := self.find(key):
                return compiled
            change = self._reason_to_trace(key)
            is_new_shape = change is not None and change.is_of_shape
            if change and (self._is_crowded or not is_new_shape):
                self._retraces.note(self._calls, change)
            precedent = self._latest_first()[0][1].guards if is_new_shape else None
            request_full_check()  # A trace must not inherit guards that only seem to hold.
            if precedent is None or precedent.find_failed():
                precedent, self._fragments = None, {}
            with kept_in(self._fragments), attributes.inherit_from(precedent):
                compiled = make(arguments)
            compiled.last_call = self._calls
            self._keep(self._within_memory([(key, compiled), *self._latest_first()]))
            return compiled

    def _within_memory(self, entries: list[_Entry]) -> list[_Entry]:
        totals = list(itertools.accumulate(compiled.held_bytes() for _, compiled in entries))
        room = (engine.available_memory() + totals[-1]) * _SHARE_OF_MEMORY
        count = max(bisect.bisect_right(totals, room), _LEAST_KEPT)
        self._is_crowded = len(entries) > min(count, _USUAL_SHAPES)
        return entries[:count]

    def _latest_first(self) -> list[_Entry]:
        entries = [(key, one) for key, several in self._by_key.items() for one in several]
        return sorted(entries, key=lambda entry: -entry[1].last_call)

    def _reason_to_trace(self, key: Hashable) -> Change | None:
        entries = self._latest_first()
        for other_key, compiled in entries:
            if other_key == key and (failed := compiled.guards.find_failed()):
                return change_of_state(failed)
        return self._compare(entries[0][0], key) if entries else None

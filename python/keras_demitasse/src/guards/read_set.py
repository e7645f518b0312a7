"""The locations that one trace reads and writes, and which of them need a guard afterwards."""

import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from demitasse._engine import Tensor
from keras_demitasse.src.guards.guard import (
    ABSENT,
    ContentsGuard,
    Guard,
    Reader,
    contains_components,
)


@dataclasses.dataclass(eq=False, slots=True)
class Entry:
    """The accesses to one object."""

    owner: Any
    guards: dict[tuple[Reader, Any], Guard] = dataclasses.field(default_factory=dict)
    written_keys: set[Any] = dataclasses.field(default_factory=set)
    contents: Guard | None = None
    # A method such as `append` was called on it.
    is_mutated: bool = False
    # Library code has had it, and so may have changed it unobserved.
    is_escaped: bool = False
    # An expression that cannot be resolved may give it, and go on to read its attributes.
    is_exposed: bool = False


def _count_references(entry: Entry) -> int:
    own_count = len(entry.guards) + (entry.contents is not None)
    return sys.getrefcount(entry.owner) - own_count


_UNREFERENCED = _count_references(Entry([]))


class ReadSet:
    def __init__(self) -> None:
        # By the `id` of their owners.
        self.entries: dict[int, Entry] = {}
        self.exposed_ids: list[int] = []
        # For each attribute name: how many of the exposed objects have been searched for it.
        self._searched_counts: dict[str, int] = {}
        # The keys and attributes that were assigned on objects that cannot be resolved.
        self.unresolved_writes: set[Any] = set()
        # A function such as `getattr` was loaded, and its arguments are not known.
        self.has_unresolved_reflection = False
        # Describes the read in progress, for the guards that it creates.
        self.subject = ""

    def get_entry(self, owner: Any) -> Entry:
        entry = self.entries.get(id(owner))
        if entry is None:
            entry = self.entries[id(owner)] = Entry(owner)
        return entry

    def read(self, reader: Reader, owner: Any, key: Any) -> Any:
        value, entry = reader(owner, key, ABSENT), self.get_entry(owner)
        if (reader, key) not in entry.guards:
            self.note_read(entry, reader, key, value)
        return value

    def note_read(self, entry: Entry, reader: Reader, key: Any, value: Any) -> None:
        # What the trace itself has stored is no input, unless it is building the model.
        if key not in entry.written_keys or contains_components(value):
            guard = Guard(reader, entry.owner, key, value, self.subject)
            entry.guards.setdefault((reader, key), guard)

    def has_guard(self, namespace: dict[str, Any], name: str) -> bool:
        entry = self.entries.get(id(namespace))
        return entry is not None and (dict.get, name) in entry.guards

    def expose(self, owner: Any) -> None:
        if not (entry := self.get_entry(owner)).is_exposed:
            entry.is_exposed = True
            self.exposed_ids.append(id(owner))

    def iterate_exposed(self, start: int) -> Iterator[Any]:
        """Includes the objects that are exposed meanwhile."""
        for key in itertools.islice(self.exposed_ids, start, None):
            if (entry := self.entries.get(key)) is not None and entry.is_exposed:
                yield entry.owner

    def search_exposed(self, name: str) -> Iterator[Any]:
        """Yields the exposed objects that no earlier search for the attribute `name` has."""
        if (start := self._searched_counts.get(name, 0)) < len(self.exposed_ids):
            yield from self.iterate_exposed(start)
            self._searched_counts[name] = len(self.exposed_ids)

    def inherit(self, guards: Iterable[Guard], exposed_objects: Iterable[Any]) -> None:
        """Adds the reads of another trace, whose guards must all hold."""
        for guard in guards:
            entry = self.get_entry(guard.owner)
            if type(guard) is not Guard:
                entry.contents = entry.contents or guard
            elif guard.key not in entry.written_keys:
                self.subject = guard.subject
                self.note_read(entry, guard.reader, guard.key, guard.value)
        for owner in exposed_objects:
            self.expose(owner)

    def drop_temporaries(self) -> None:
        """Forgets the objects that nothing else refers to. No later call can read them."""
        count = 0
        while count != (count := len(self.entries)):
            for key in list(self.entries):
                if _count_references(self.entries[key]) <= _UNREFERENCED:
                    del self.entries[key]

    def select_guards(self) -> tuple[list[Guard], list[Any]]:
        """Returns the guards and the exposed objects."""
        entries = self.entries.values()
        guards = [guard for entry in entries for guard in self._select_from(entry)]
        return guards, [entry.owner for entry in entries if entry.is_exposed]

    def _select_from(self, entry: Entry) -> list[Guard]:
        """State that the trace changes, such as a counter or a log, would fail at every call."""
        guards, contents = dict(entry.guards), entry.contents
        selected = []
        if contents is None:
            pass
        elif not entry.is_mutated and not entry.written_keys and contents.holds():
            selected.append(contents)
        elif isinstance(entry.owner, dict):
            count = len(contents.value) // 2
            for key, value in zip(contents.value, contents.value[count:], strict=False):
                if key not in entry.written_keys:
                    guard = Guard(dict.get, entry.owner, key, value, contents.subject)
                    guards.setdefault((dict.get, key), guard)
        elif type(contents) is ContentsGuard and contains_components(entry.owner):
            selected.append(contents.renew())
        for guard in guards.values():
            if guard.holds() or not self._may_have_written(entry, guard.key):
                selected.append(guard)  # If it fails, another thread has changed the value.
            elif _is_initialization(guard.value, (renewed := guard.renew()).value):
                selected.append(renewed)
        return selected

    def _may_have_written(self, entry: Entry, key: Any) -> bool:
        return (
            entry.is_escaped
            or entry.is_mutated
            or key in entry.written_keys
            or key in self.unresolved_writes
            or ABSENT in self.unresolved_writes
            or not isinstance(key, str | None)  # Indices have aliases, and a length has no store.
        )


def _is_initialization(before: Any, after: Any) -> bool:
    """Whether a trace that starts from `after` would leave it alone, as with a cache or a flag."""
    if type(after) is int or (type(after) is Tensor and not after.has_values):
        return False
    return before is None or before is ABSENT or type(before) is bool or contains_components(after)

"""All guards of one program, arranged so that checking them is cheap.

A model's components record their changes in a journal, so their attributes cost one comparison in
all. Nothing reports a change to any other state, so its guards are polled.
"""

import collections
import functools
import sys
from collections.abc import Iterator
from typing import Any

from keras_demitasse.src.guards.guard import ABSENT, Guard, are_same
from keras_demitasse.src.guards.polling import PolledGuards

# An object's `id`, and the name of its attribute or else None for its contents.
Location = tuple[int, str | None]
# Each entry is a distinct object, by which a reader finds where it left off.
_journal: collections.deque[Location] = collections.deque([(0, None)], maxlen=4096)


def record_change(owner: Any, name: str | None = None) -> None:
    """To be called after the change."""
    _journal.append((id(owner), name))


def describe_attribute(owner: Any, name: str) -> str:
    owner_name = getattr(owner, "path", None) or getattr(owner, "name", None)
    label = f" '{owner_name}'" if isinstance(owner_name, str) else ""
    return f"`{name.lstrip('_')}` of {type(owner).__name__}{label}"


class GuardSet:
    """To be created before the trace, so that it misses no change by another thread."""

    def __init__(self) -> None:
        # By `id`: a component and its attributes. A large model has too many for a guard each.
        self.attributes: dict[int, tuple[Any, dict[str, Any]]] = {}
        # By `id`: the containers of components that record their changes in the journal.
        self.containers: dict[int, Guard] = {}
        self.polled: PolledGuards | None = None
        # The plain objects that the trace passed through library code. A later trace inherits them.
        self.exposed_objects: list[Any] = []
        # The last entry that was read, and what had failed then. One value, as threads share it.
        self.journal_state: tuple[Location, dict[Location, Guard]] = (_journal[-1], {})

    def inherit_attributes(self, other: "GuardSet") -> None:
        self.journal_state = other.journal_state
        self.attributes = {
            key: (owner, values.copy()) for key, (owner, values) in other.attributes.items()
        }
        self.containers = other.containers.copy()

    @functools.cached_property
    def held_bytes(self) -> int:
        """To be read after the trace."""
        polled = self.polled.guards if self.polled else []
        return (
            sum(sys.getsizeof(values) for _, values in self.attributes.values())
            + sum(sys.getsizeof(guard.value) for guard in polled if type(guard) is not Guard)
            + 300 * (len(self.containers) + len(polled))
        )

    def find_failed(self) -> Guard | None:
        return self.find_failed_attribute() or (self.polled.find_failed() if self.polled else None)

    def find_failed_attribute(self) -> Guard | None:
        """Checks the components of the model alone."""
        last_read, failed = self.journal_state
        if last_read is not _journal[-1]:
            entries = list(_journal)
            locations = {*failed, *self._get_changes_since(last_read, entries)}
            failed = {x: guard for x in locations if (guard := self._check_location(x))}
            self.journal_state = entries[-1], failed
        return failed[min(failed, key=str)] if failed else None

    def _get_changes_since(
        self, last_read: Location, entries: list[Location]
    ) -> Iterator[Location]:
        for entry in reversed(entries):
            if entry is last_read:
                return
            yield entry
        # The journal has overflowed.
        yield from ((key, None) for key in self.containers)
        yield from ((key, name) for key, (_, values) in self.attributes.items() for name in values)

    def _check_location(self, location: Location) -> Guard | None:
        """Returns the guard at `location` if it fails."""
        key, name = location
        if name is None:
            guard = self.containers.get(key)
            return None if guard is None or guard.holds() else guard
        owner, values = self.attributes.get(key, (None, {}))
        if name not in values or are_same(vars(owner).get(name, ABSENT), values[name]):
            return None
        return Guard(dict.get, vars(owner), name, values[name], describe_attribute(owner, name))

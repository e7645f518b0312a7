"""One warning for a function that is traced again and again, which says what keeps changing."""

import collections
import reprlib
import warnings
from typing import Any, NamedTuple

from keras_demitasse.src.batches import Signature
from keras_demitasse.src.callers import user_level
from keras_demitasse.src.guards.guard import ArrayGuard, Guard

# A change at each epoch is normal. A trace takes as long as hundreds of a small model's steps.
_MANY_TRACES = 10
_RECENT_CALLS = 1000


class Change(NamedTuple):
    subject: str
    before: Any
    after: Any
    remedy: str
    is_of_shape: bool = False


def change_of_data(names: list[str], before: Signature, after: Signature) -> Change | None:
    for name, old, new in zip(names, before, after, strict=False):
        if old[0] != new[0]:
            return Change(f"the dtype of {name}", old[0], new[0], "Cast it to one dtype.")
        if old[1] != new[1]:
            return Change(f"the shape of {name}", old[1], new[1], "Pad it to fewer shapes.", True)
    return None


def change_of_structure(before: Any, after: Any) -> Change:
    return Change("the structure of the arguments", before, after, "Keep to one structure.")


def change_of_state(failed: Guard) -> Change:
    is_number = type(failed.value) in (int, float) or hasattr(failed.value, "shape")
    is_number |= type(failed) is ArrayGuard
    remedy = "Keep it in a `keras.Variable`, and `assign` to that." if is_number else ""
    return Change(failed.subject, failed.value, failed.read_current(), remedy)


class Retraces:
    def __init__(self, name: str) -> None:
        self._name = name
        self._recent: collections.deque[tuple[int, str, str]] = collections.deque(
            maxlen=_MANY_TRACES - 1  # The first trace has no cause.
        )
        self._has_warned = False

    def note(self, call: int, change: Change) -> None:
        """`call` counts the function's calls."""
        if self._has_warned:
            return
        subject, before, after, remedy, _ = change
        # As text, since a value may be a large weight that has been replaced.
        values = "" if before is after else f", lately from {_brief(before)} to {_brief(after)}"
        self._recent.append((call, subject, f"{values}. {remedy}".rstrip()))
        if len(self._recent) < _MANY_TRACES - 1 or call - self._recent[0][0] > _RECENT_CALLS:
            return
        counts = collections.Counter(entry[1] for entry in self._recent)
        _, subject, rest = max(reversed(self._recent), key=lambda entry: counts[entry[1]])
        self._has_warned = True
        self._recent.clear()
        warnings.warn(
            f"{self._name} has been traced {_MANY_TRACES} times in quick succession, which is "
            f"slow. What keeps changing is {subject}{rest}",
            stacklevel=user_level(),
        )


def _brief(value: Any) -> str:
    brief = reprlib.Repr()
    brief.maxother = 80
    return brief.repr(value)

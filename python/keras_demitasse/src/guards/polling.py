"""Checking the guards on state that reports no changes.

The checks are laid out in columns, so that `map` runs them without executing any bytecode.
"""

import itertools
import operator
import time
from typing import Any

import numpy as np

from keras_demitasse.src.guards.guard import ABSENT, ArrayGuard, ContentsGuard, Guard, get_views

# The budget for contents at each call, in comparisons of one member. The cheapest guards get it.
_MAX_POLLING_COST = 20_000
# The others are checked in full once this multiple of the last full check's duration has passed.
_FULL_CHECK_INTERVAL = 25

_get_layout = operator.attrgetter("shape", "dtype", "strides")
_full_check_request = object()


def request_full_check() -> None:
    """Makes the next check of every program compare large arrays and containers in full."""
    global _full_check_request
    _full_check_request = object()


class _FastCheck:
    """Passes if every value is the identical object, and every array has the same bytes."""

    def __init__(self, guards: list[Guard]) -> None:
        self.other_guards: list[Guard] = []
        simple: list[Guard] = []
        for guard in guards:
            if type(guard) is Guard:  # A reader such as `len` may return a new object each time.
                is_stable = guard.read_current() is guard.read_current()
                (simple if is_stable else self.other_guards).append(guard)
        self._readers = [guard.reader for guard in simple]
        self._owners = [guard.owner for guard in simple]
        self._keys = [guard.key for guard in simple]
        self._defaults = [ABSENT] * len(simple)
        self._views: list[Any] = []
        self._arrays: list[Any] = []
        self._array_bytes: list[bytearray] = []
        for guard in guards:
            owner = guard.owner
            if type(guard) is ContentsGuard and isinstance(owner, dict):
                self._views += get_views(owner)
            elif type(guard) is ContentsGuard and isinstance(owner, (list, set)):
                self._views.append(owner)
            elif type(owner) is np.ndarray and owner.flags.c_contiguous:
                self._arrays.append(owner)
                self._array_bytes.append(guard.value)
            elif type(guard) is not Guard:
                self.other_guards.append(guard)
        # The current objects, which may be only equal to those that the trace read.
        self._values = [guard.read_current() for guard in simple]
        self._members = [member for view in self._views for member in view]
        self._lengths = [*map(len, self._views)]
        self._layouts = [*map(_get_layout, self._arrays)]

    def passes(self) -> bool:
        if self._values:
            values = map(operator.call, self._readers, self._owners, self._keys, self._defaults)
            if not all(map(operator.is_, values, self._values)):
                return False
        if self._views and [*map(len, self._views)] != self._lengths:
            return False
        if self._members:
            members = itertools.chain.from_iterable(self._views)
            if not all(map(operator.is_, members, self._members)):
                return False
        return not self._arrays or (
            [*map(_get_layout, self._arrays)] == self._layouts
            and all(map(bytearray.__eq__, self._array_bytes, self._arrays))
        )


class PolledGuards:
    def __init__(self, guards: list[Guard]) -> None:
        self.guards = guards
        self._immediate = [guard for guard in guards if type(guard) is Guard]
        self._deferred: list[Guard] = []
        self._sampled: list[ContentsGuard | ArrayGuard] = []
        cost = 0
        bulky = [guard for guard in guards if isinstance(guard, (ContentsGuard, ArrayGuard))]
        for guard in sorted(bulky, key=lambda guard: guard.get_cost()):
            if guard.get_cost() > _MAX_POLLING_COST or getattr(guard, "is_large", False):
                self._sampled.append(guard)
                self._deferred.append(guard)
            else:
                cost += guard.get_cost()
                (self._deferred if cost > _MAX_POLLING_COST else self._immediate).append(guard)
        self._fast_check: _FastCheck | None = None
        self._served_request = _full_check_request
        self._next_full_check = 0.0
        self._last_failed: Guard | None = None

    def find_failed(self) -> Guard | None:
        # A stale program usually fails for the same reason again.
        if (failed := self._last_failed) is not None and not failed.holds():
            return failed
        if (check := self._fast_check) is not None and check.passes():
            failed = _find_failed(check.other_guards) if check.other_guards else None
        else:
            check = _FastCheck(self._immediate)  # First, since another thread may change a value.
            if (failed := _find_failed(self._immediate)) is None:
                self._fast_check = check
        if failed is None and self._deferred:
            failed = self._check_deferred()
        self._last_failed = failed
        return failed

    def _check_deferred(self) -> Guard | None:
        start, request = time.monotonic(), _full_check_request
        if start < self._next_full_check and request is self._served_request:
            return next((guard for guard in self._sampled if not guard.holds_for_sample()), None)
        if (failed := _find_failed(self._deferred)) is None:
            end = time.monotonic()
            self._served_request = request
            self._next_full_check = end + (end - start) * _FULL_CHECK_INTERVAL
        return failed


def _find_failed(guards: list[Guard]) -> Guard | None:
    return next((guard for guard in guards if not guard.holds()), None)

"""Runs the same code on Demitasse and on the oracle, and asserts that the outcomes match."""

import collections
import warnings

import numpy as np

from calls import execute_call
from comparison import find_different_elements, find_mismatches
from differences import PRECISION, find_difference
from outcomes import Raised, capture_outcome

# The number of comparisons of the session, by their verdict.
VERDICT_COUNTS = collections.Counter()
_MAX_REPORTED_FAILURES = 5


class Runner:
    def __init__(self, tf, oracle) -> None:
        self.tf, self.oracle = tf, oracle

    def run(self, function, *arguments):
        """The outcomes `(actual, expected)` of `function(tf, *arguments)`."""
        outcomes = self.oracle.run_batch(function, [arguments])
        try:
            actual = self._run_locally(function, *arguments)
        finally:
            [expected] = outcomes
        return actual, expected

    def check(self, function, *arguments, tolerance=1.0, scale=None, may_raise=False) -> None:
        """Compares `function(tf, *arguments)`, which must not raise unless `may_raise` is set."""
        self.check_batch(
            function, [arguments], tolerance=tolerance, scale=scale, may_raise=may_raise
        )

    def check_batch(
        self, function, argument_tuples, *, tolerance=1.0, scale=None, may_raise=False
    ) -> None:
        """Like `check` for each tuple of arguments, with both sides running concurrently."""
        failures = []
        pairs = self._run_batch(function, argument_tuples, argument_tuples)
        for arguments, (actual, expected) in zip(argument_tuples, pairs, strict=True):
            if isinstance(expected, Raised) and not may_raise:
                failures.append(f"{arguments}\nTensorFlow raised {expected}")
            elif mismatch := judge_outcomes(None, actual, expected, tolerance, scale):
                failures.append(f"{arguments}\n{mismatch}")
        _assert_no_failures(failures, len(argument_tuples))

    def compare_calls(self, calls) -> list:
        """The first mismatch of each `Call` that is not deliberate, or None."""
        pairs = self._run_batch(
            execute_call, [(call, call.is_traced) for call in calls], [(call,) for call in calls]
        )
        return [
            judge_outcomes(call, *pair, call.tolerance, call.scale, self.oracle)
            for call, pair in zip(calls, pairs, strict=True)
        ]

    def check_calls(self, calls) -> None:
        pairs = enumerate(zip(calls, self.compare_calls(calls), strict=True))
        failures = [f"#{index} {call}\n{mismatch}" for index, (call, mismatch) in pairs if mismatch]
        _assert_no_failures(failures, len(calls))

    def _run_batch(self, function, local_tuples, oracle_tuples) -> list:
        outcomes = self.oracle.run_batch(function, oracle_tuples)
        try:
            return [(self._run_locally(function, *x), next(outcomes)) for x in local_tuples]
        finally:
            collections.deque(outcomes, maxlen=0)

    def _run_locally(self, function, *arguments):
        with warnings.catch_warnings(action="ignore"):
            return capture_outcome(self.tf, function, *arguments)


def judge_outcomes(call, actual, expected, tolerance=1.0, scale=None, oracle=None):
    """Counts one comparison, and returns its first mismatch that is not deliberate."""
    verdict = "both raise" if isinstance(expected, Raised) else "equal"
    for mismatch in _list_mismatches(call, actual, expected, tolerance, scale):
        difference = find_difference(call, mismatch)
        if difference is None and oracle and _is_more_precise(call, mismatch, oracle):
            difference = PRECISION
        if difference is None:
            VERDICT_COUNTS["DIFFERENT"] += 1
            return mismatch
        verdict = f"deliberate ({difference})"
    VERDICT_COUNTS[verdict] += 1
    return None


def _list_mismatches(call, actual, expected, tolerance, scale) -> list:
    if call and call.is_elementwise and isinstance(actual, dict) and isinstance(expected, dict):
        scales = {"result": 0.0, "gradients": scale}
        return [
            mismatch
            for key, scale in scales.items()
            for mismatch in find_mismatches(
                actual[key], expected[key], tolerance, scale, f"[{key!r}]"
            )
        ]
    return list(find_mismatches(actual, expected, tolerance, scale))


def _is_more_precise(call, mismatch, oracle) -> bool:
    """Whether the elements that differ are TensorFlow's for the same call in a wider dtype."""
    if mismatch.mask is None:
        return False
    result = mismatch.actual.array
    scale = 0.0 if call.is_elementwise and "gradients" not in mismatch.path else call.scale
    for wide_call in (call.upcast(), call.upcast().upcast()):
        outcome = oracle.run(execute_call, wide_call)
        try:
            wide = eval(f"outcome{mismatch.path}", {"outcome": outcome}).array
        except (AttributeError, TypeError):  # The wider call raised.
            return False
        if wide.shape != result.shape:
            return False
        with np.errstate(all="ignore"):
            rounded = wide.astype(result.dtype)
        mismatch.mask &= find_different_elements(result, rounded, call.tolerance, scale)
        if not mismatch.mask.any() or find_difference(call, mismatch):
            return True
    return False


def _assert_no_failures(failures: list[str], total_count: int) -> None:
    __tracebackhide__ = True
    if failures:
        examples = "\n\n".join(sorted(failures, key=len)[:_MAX_REPORTED_FAILURES])
        raise AssertionError(
            f"{len(failures)} of {total_count} differ. The shortest:\n\n{examples}"
        )

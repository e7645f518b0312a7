"""Compares two outcomes: structure, dtypes, shapes, values and whether they raised."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from outcomes import Raised, Snapshot

# TensorFlow rounds each intermediate of a 16-bit op, and sums in another order in any dtype.
_ULP_COUNTS = {"float16": 4, "bfloat16": 4, "float32": 64, "float64": 64}


@dataclasses.dataclass
class Mismatch:
    kind: str  # "raises", "structure", "dtype", "shape" or "value"
    path: str  # The location in the nested outcome, such as "['gradients'][0]".
    actual: Any
    expected: Any
    mask: np.ndarray | None = None  # For the values of arrays, the elements that differ.

    def __str__(self) -> str:
        return (
            f"{self.kind} differs at outcome{self.path}\n"
            f"  actual:   {self.actual}\n  expected: {self.expected}"
        )


def find_mismatches(actual, expected, tolerance=1.0, scale=None, path="") -> Iterator[Mismatch]:
    """Floats may differ by `tolerance * ULP count * epsilon * max(abs(expected), scale)`.

    `scale` is the magnitude of the terms that may have cancelled. It defaults to the largest
    finite element of the expected array, and at least 1. NaN and infinities must match exactly.
    """
    if isinstance(actual, Raised) or isinstance(expected, Raised):
        if type(actual) is not type(expected):
            yield Mismatch("raises", path, actual, expected)
    elif type(actual) is not type(expected):
        yield Mismatch("structure", path, actual, expected)
    elif isinstance(expected, (list, dict)):
        keys = _get_keys(expected)
        if _get_keys(actual) != keys:
            yield Mismatch("structure", path, actual, expected)
            return
        for key in expected if isinstance(expected, dict) else keys:
            child_path = f"{path}[{key!r}]"
            yield from find_mismatches(actual[key], expected[key], tolerance, scale, child_path)
    elif mismatch := _compare_leaves(actual, expected, tolerance, scale, path):
        yield mismatch


def _get_keys(container):
    return container.keys() if isinstance(container, dict) else range(len(container))


def _compare_leaves(actual, expected, tolerance, scale, path) -> Mismatch | None:
    mismatch = functools.partial(Mismatch, path=path, actual=actual, expected=expected)
    if isinstance(expected, Snapshot):
        if actual.dtype != expected.dtype:
            return mismatch("dtype")
        actual, expected = actual.array, expected.array
    elif type(expected) is float:  # It was usually read from a float32 tensor.
        is_close = are_close(actual, expected, "float32", tolerance, scale)
        return None if is_close else mismatch("value")
    elif not isinstance(expected, (np.ndarray, np.generic)):
        return None if actual == expected else mismatch("value")
    if actual.dtype != expected.dtype and expected.dtype.kind not in "OSU":
        return mismatch("dtype")
    if actual.shape != expected.shape:
        return mismatch("shape")
    mask = find_different_elements(actual, expected, tolerance, scale)
    return mismatch("value", mask=mask) if mask.any() else None


def find_different_elements(actual, expected, tolerance=1.0, scale=None) -> np.ndarray:
    """A mask for two arrays of one dtype and shape."""
    if expected.dtype.kind == "c":
        # The error of each part is relative to the magnitude of the whole.
        scale = None if scale is None else np.maximum(scale, np.nan_to_num(np.abs(expected)))
        parts = (np.stack([x.real, x.imag]) for x in (actual, expected))
        return find_different_elements(*parts, tolerance, scale).any(axis=0)
    if expected.dtype.name in _ULP_COUNTS:
        return ~_find_close_elements(actual, expected, expected.dtype.name, tolerance, scale)
    return np.asarray(actual != expected)


def are_close(actual, expected, dtype: str, tolerance=1.0, scale=None) -> bool:
    return bool(_find_close_elements(actual, expected, dtype, tolerance, scale).all())


def _find_close_elements(actual, expected, dtype, tolerance, scale) -> np.ndarray:
    limits = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        actual, expected = np.asarray(actual, "float64"), np.asarray(expected, "float64")
        is_finite = np.isfinite(expected)
        magnitudes = np.where(is_finite, np.abs(expected), 0)
        if scale is None:
            scale = magnitudes.max(initial=1, where=magnitudes < float(limits.max))
        bound = tolerance * _ULP_COUNTS[dtype] * float(limits.eps) * np.maximum(magnitudes, scale)
        # Both sides flush subnormals, but not in the same ops.
        is_near = np.abs(actual - expected) <= bound + float(limits.tiny)
        is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.asarray(is_same | (is_finite & is_near))

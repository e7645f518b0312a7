"""NumPy's `x[key]`, as a slice, a reshape and at most one gather."""

import operator
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, tensor
from keras_demitasse.src.ops.numpy.searching import nonzero

_WHOLE = slice(None)


def getitem(x: Tensor, key: Any) -> Tensor:
    entries = _entries(key)
    has_arrays = any(type(entry) is Tensor for entry in entries)
    # Beside an array, an integer counts as one too; an ellipsis separates them even if empty.
    advanced = [i for i, entry in enumerate(entries) if type(entry) in (Tensor, int)]
    adjacent = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1

    bounds: list[tuple[int | None, int | None, int]] = []
    shape: list[int] = []
    indices: dict[int, Tensor | int] = {}
    for entry in _without_ellipsis(entries, x):
        if entry is None:
            shape.append(1)
            continue
        extent = x.shape[len(bounds)]
        if type(entry) is slice and (length := _traced_length(entry)) is not None:
            x = _window(x, len(bounds), entry.start, length)
            entry, extent = _WHOLE, length
        if type(entry) is slice:
            start, stop, step = (_bound(entry.start), _bound(entry.stop), _bound(entry.step))
            shape.append(len(range(extent)[start:stop:step]))
            bounds.append((start, stop, 1 if step is None else step))
            continue
        if type(entry) is int and not -extent <= entry < extent:
            raise IndexError(
                f"index {entry} is out of bounds for axis {len(bounds)} of shape {x.shape}."
            )
        if has_arrays:
            indices[len(shape)] = entry
            shape.append(extent)
            bounds.append((None, None, 1))
        else:
            bounds.append((entry % extent, entry % extent + 1, 1))

    result = engine.reshape(engine.slice(x, bounds), shape)
    if not indices:
        return result
    if adjacent:
        return engine.gather(result, list(indices.values()), min(indices))
    order = [*indices, *(axis for axis in range(len(shape)) if axis not in indices)]
    return engine.gather(engine.transpose(result, order), list(indices.values()), 0)


def _traced_length(span: slice) -> int | None:
    """`n` for `start : start + n`, where `start` has no value yet, as in a random crop."""
    if span.step is not None or type(span.start) is not Tensor or type(span.stop) is not Tensor:
        return None
    distance = None if span.start.has_values else engine.traced_distance(span.start, span.stop)
    return None if distance is None else max(int(distance), 0)


def _window(x: Tensor, axis: int, start: Tensor, length: int) -> Tensor:
    """A window that runs off the end is an IndexError, because its shape is fixed."""
    return engine.take(x, start + engine.iota([length], 0, "int32"), axis)


def _bound(value: Any) -> int | None:
    return None if value is None else operator.index(value)


def _entries(key: Any) -> list[Any]:
    """The key as None, Ellipsis, slices, ints and integer tensors."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is Ellipsis or type(entry) in (slice, int):
            entries.append(entry)
        elif isinstance(entry, np.integer):
            entries.append(int(entry))
        elif isinstance(entry, list) and not entry:
            entries.append(engine.full((0,), 0, "int32"))
        else:
            index = tensor(entry)
            if index.dtype in FLOATS or (index.dtype == "bool" and index.ndim == 0):
                raise IndexError(f"An index must be integers or an array of bools, not {entry!r}.")
            entries.append(index)
    return entries


def _without_ellipsis(entries: list[Any], x: Tensor) -> list[Any]:
    """One entry for each axis of `x`, and None for each new one."""
    used = sum(
        entry.ndim if _is_mask(entry) else 1
        for entry in entries
        if entry is not None and entry is not Ellipsis
    )
    ellipses = sum(entry is Ellipsis for entry in entries)
    if used > x.ndim or ellipses > 1:
        raise IndexError(f"Too many indices for a tensor of shape {x.shape}.")
    expanded: list[Any] = []
    for entry in entries if ellipses else [*entries, Ellipsis]:
        if entry is Ellipsis:
            expanded += [_WHOLE] * (x.ndim - used)
        elif _is_mask(entry):
            axis = sum(earlier is not None for earlier in expanded)
            if entry.shape != x.shape[axis : axis + entry.ndim]:
                raise IndexError(
                    f"A mask of shape {entry.shape} does not match shape {x.shape} at axis {axis}."
                )
            expanded += nonzero(entry)
        else:
            expanded.append(entry)
    return expanded


def _is_mask(entry: Any) -> bool:
    return type(entry) is Tensor and entry.dtype == "bool"

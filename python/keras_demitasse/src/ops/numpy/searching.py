"""Sorting, searching and counting.

Where the shape of a result depends on values (`nonzero`, `bincount`), the op cannot be compiled.
"""

import demitasse._engine as engine
from demitasse._engine import Combine, Tensor
from keras_demitasse.src.convert import (
    Ints,
    Value,
    choice,
    convert_to_tensor,
    ints,
    promoted,
    tensor,
    widened,
)


def sort(x: Value, axis: int | None = -1) -> Tensor:
    x = tensor(x)
    return engine.sort(engine.ravel(x) if axis is None else x, axis or 0, False)


def argsort(x: Value, axis: int | None = -1) -> Tensor:
    x = tensor(x)
    return engine.argsort(engine.ravel(x) if axis is None or x.ndim == 0 else x, axis or 0, False)


def argpartition(x: Value, kth: int, axis: int | None = -1) -> Tensor:
    """A full sort is a partition about every position."""
    return argsort(x, axis)


def unravel_index(indices: Value, shape: Ints) -> tuple[Tensor, ...]:
    rest, coordinates = tensor(indices), []
    for extent in reversed(ints(shape)):
        coordinates.append(rest % extent)
        rest = rest // extent
    return tuple(reversed(coordinates))


def nonzero(x: Value) -> tuple[Tensor, ...]:
    present = convert_to_tensor(x, "bool")
    count = ints(engine.sum(present, None, False))[0]
    return unravel_index(
        argsort(engine.cast(~present, "int32"), None)[:count], present.shape or (1,)
    )


def searchsorted(sorted_sequence: Value, values: Value, side: str = "left") -> Tensor:
    sequence, values = promoted([sorted_sequence, values])
    if sequence.ndim != 1:
        raise ValueError(f"`searchsorted` only supports 1-D sorted sequences: {sequence.shape}.")
    right = choice("searchsorted", "side", side, {"left": False, "right": True})
    return engine.searchsorted(sequence, values, right)


def digitize(x: Value, bins: Value) -> Tensor:
    x, bins = promoted([x, bins])
    if bins.size < 2:
        return searchsorted(bins, x, "right")
    falling = bins.size - searchsorted(engine.flip(bins, [0]), x, "right")
    return engine.where(bins[0] <= bins[-1], searchsorted(bins, x, "right"), falling)


def isin(x1: Value, x2: Value, assume_unique: bool = False, invert: bool = False) -> Tensor:
    x, members = promoted([x1, x2])
    ordered = sort(members, None)
    found = searchsorted(ordered, x, "right") > searchsorted(ordered, x, "left")
    found = found & ~engine.isnan(x)
    return ~found if invert else found


def bincount(
    x: Value, weights: Value | None = None, minlength: int = 0, sparse: bool = False
) -> Tensor:
    x = convert_to_tensor(x, "int32", sparse=sparse)
    amounts = engine.ones_like(x) if weights is None else tensor(weights)
    if x.size and engine.any(x < 0, None, False):
        raise ValueError("bincount: the input must not hold negative numbers.")
    length = max(ints(engine.max(x, None, False))[0] + 1 if x.size else 0, minlength)
    rows = [engine.iota([x.shape[0], 1], 0, "int32")] if x.ndim == 2 else []
    blank = engine.full([*x.shape[:-1], length], 0, amounts.dtype)
    return engine.scatter(blank, [*rows, x], amounts, Combine.ADD, 0)


def histogram(
    x: Value, bins: int = 10, range: tuple[float, float] | None = None
) -> tuple[Tensor, Tensor]:
    x = engine.ravel(widened(tensor(x)))
    extremes = (engine.min(x, None, False), engine.max(x, None, False)) if range is None else range
    low, high = (convert_to_tensor(bound, x.dtype) for bound in extremes)
    margin = engine.where(engine.equal(low, high), 0.5, 0.0)
    shares = engine.linspace(0, 1, bins + 1, True, x.dtype)
    edges = (low - margin) * (1 - shares) + (high + margin) * shares
    ids = engine.where(engine.equal(x, edges[-1]), bins - 1, searchsorted(edges, x, "right") - 1)
    return engine.segment_reduce(engine.ones_like(ids), ids, bins, Combine.ADD), edges


def unique(
    x: Value,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Value | None = None,
) -> Tensor | tuple[Tensor, ...]:
    x = tensor(x)
    slices = engine.ravel(x) if axis is None else engine.moveaxis(x, axis, 0)
    values, firsts, counts, inverse = engine.unique(slices, size)
    if size is not None:
        exists = engine.expand_dims(counts > 0, list(range(1, values.ndim)))
        fill = convert_to_tensor(0 if fill_value is None else fill_value, x.dtype)
        values = engine.where(exists, values, fill)
    if axis is None:
        inverse = engine.reshape(inverse, x.shape)
    else:
        values = engine.moveaxis(values, 0, axis)
    wanted = (return_index, firsts), (return_inverse, inverse), (return_counts, counts)
    extras = [extra for is_wanted, extra in wanted if is_wanted]
    return (values, *extras) if extras else values

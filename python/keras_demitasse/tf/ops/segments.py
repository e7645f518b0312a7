"""Reductions over the rows that share an id, and counting."""

import functools
import math
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Combine, Tensor
from keras_demitasse.src.convert import FLOATS, Ints, Value, widened
from keras_demitasse.tf.ops.arithmetic import divide, with_gradient
from keras_demitasse.tf.ops.reductions import divide_truncating
from keras_demitasse.tf.table import OPS, op
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import (
    cast,
    check_indices,
    check_shape_prefix,
    integer,
    tensor,
    type_name,
)

_COMBINES = {"sum": Combine.ADD, "prod": Combine.MULTIPLY, "max": Combine.MAX, "min": Combine.MIN}


def _reduce_segments(x: Tensor, ids: Tensor, count: int, combine: Combine) -> Tensor:
    """Rows whose id is out of range are dropped."""
    check_shape_prefix("segment reduction", "data", x.shape, "segment_ids", ids.shape)
    rows = engine.reshape(x, [ids.size, *x.shape[ids.ndim :]])
    return engine.segment_reduce(rows, engine.ravel(ids), count, combine)


def _count_rows(x: Tensor, ids: Tensor, count: int) -> Tensor:
    """The number of rows in each segment, in a shape that broadcasts to the reduced `x`."""
    counts = _reduce_segments(engine.full(ids.shape, 1, "int32"), ids, count, Combine.ADD)
    return engine.reshape(counts, [count] + [1] * (x.ndim - ids.ndim))


def _average_segments(x: Tensor, ids: Tensor, count: int, is_truncated: bool) -> Tensor:
    counts = engine.maximum(_count_rows(x, ids, count), 1)
    if x.dtype in FLOATS:
        return cast(_reduce_segments(widened(x), ids, count, Combine.ADD) / counts, x.dtype)
    totals = _reduce_segments(x, ids, count, Combine.ADD)
    return (divide_truncating if is_truncated else divide)(totals, engine.cast(counts, x.dtype))


def _reduce_unsorted(name: str, data: Value, segment_ids: Value, num_segments: Ints) -> Tensor:
    x, ids, count = tensor(data), tensor(segment_ids), integer(num_segments)
    # Only a negative id drops its row.
    checked = check_indices(f"math.unsorted_segment_{name}", engine.maximum(ids, 0), max(count, 1))
    ids = engine.where(ids < 0, -1, checked)
    if name == "mean":
        return _average_segments(x, ids, count, is_truncated=False)
    result = _reduce_segments(x, ids, count, _COMBINES[name])
    if name in ("sum", "prod") or x.dtype not in FLOATS:
        return result
    largest = float(as_dtype(x.dtype).max)
    return (
        engine.clip(result, -largest, None) if name == "max" else engine.clip(result, None, largest)
    )


def _reduce_sorted(name: str, data: Value, segment_ids: Value) -> Tensor:
    x, ids = tensor(data), tensor(segment_ids)
    if ids.ndim != 1:
        raise ValueError(
            f"segment_{name}: `segment_ids` must be a vector, not of shape {ids.shape}."
        )
    if ids.size and (ids[0] < 0 or engine.any(ids[1:] < ids[:-1], None, False)):
        raise ValueError(f"segment_{name}: `segment_ids` must be sorted and non-negative: {ids}.")
    ids, count = (ids, integer(ids[-1]) + 1) if ids.size else (engine.cast(ids, "int32"), 0)
    if name == "mean":
        return _average_segments(x, ids, count, is_truncated=True)
    result = _reduce_segments(x, ids, count, _COMBINES[name])
    result = engine.where(_count_rows(x, ids, count) > 0, result, int(name == "prod"))
    if name in ("sum", "prod"):
        return result

    def share_gradient(gradient: Tensor) -> list[Tensor]:
        """The engine's rule counts the initial value as one more infinite row."""
        is_selected = engine.equal(x, engine.take(result, ids, 0))
        counts = _reduce_segments(engine.cast(is_selected, "int32"), ids, count, Combine.ADD)
        return [engine.where(is_selected, engine.take(gradient / counts, ids, 0), 0)]

    return with_gradient(result, [x], share_gradient)


for _name in (*_COMBINES, "mean"):
    OPS[f"math.unsorted_segment_{_name}"] = functools.partial(_reduce_unsorted, _name)
    OPS[f"math.segment_{_name}"] = functools.partial(_reduce_sorted, _name)


@op("math.bincount")
def bincount(
    arr: Value,
    weights: Value = None,
    minlength: Ints = None,
    maxlength: Ints = None,
    dtype: Any = "int32",
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    ids = tensor(arr)
    ids = ids if "int" in ids.dtype else engine.cast(ids, "int32")
    count = 0 if minlength is None else integer(minlength)
    max_count = math.inf if maxlength is None else integer(maxlength)
    if max_count < count:
        raise ValueError(f"bincount: maxlength={max_count} must be at least minlength={count}.")
    if weights is not None and binary_output:
        raise ValueError("bincount: `weights` and `binary_output` are mutually exclusive.")
    if axis not in (None, 0, -1) or (axis and ids.ndim > 2):
        raise ValueError(f"bincount: axis={axis} is not supported for `arr` of shape {ids.shape}.")
    if count < max_count and ids.size:
        count = int(min(max(count, integer(engine.max(ids, None, False)) + 1), max_count))
    amounts = engine.full(ids.shape, 1, type_name(dtype)) if weights is None else tensor(weights)
    if amounts.size != ids.size:
        raise ValueError(f"bincount: `weights` {amounts.shape} must match `arr` {ids.shape}.")
    # Each row has one more bin, for the values from `count` on.
    ids = check_indices("math.bincount", engine.minimum(ids, count), count + 1)
    row_shape = ids.shape[:-1] if axis else ()
    if row_shape:
        ids = ids + engine.iota([*row_shape, 1], 0, "int64") * (count + 1)
    bin_count = math.prod(row_shape) * (count + 1)
    bins = _reduce_segments(engine.ravel(amounts), engine.ravel(ids), bin_count, Combine.ADD)
    counts = engine.reshape(bins, [*row_shape, count + 1])[..., :count]
    return engine.minimum(counts, 1) if binary_output else counts


@op("math.confusion_matrix")
def confusion_matrix(
    labels: Value,
    predictions: Value,
    num_classes: Ints = None,
    weights: Value = None,
    dtype: Any = "int32",
) -> Tensor:
    pair = [tensor(x, "int64") for x in (labels, predictions)]
    if pair[0].ndim != pair[1].ndim:
        pair = [x[:, 0] if x.shape[1:] == (1,) else x for x in pair]
    amounts = engine.full(pair[0].shape, 1, "int32") if weights is None else tensor(weights)
    if pair[0].ndim != 1 or not pair[0].shape == pair[1].shape == amounts.shape:
        raise ValueError(
            "confusion_matrix: `labels`, `predictions` and `weights` must be vectors of one "
            f"length, but have the shapes {pair[0].shape}, {pair[1].shape} and {amounts.shape}."
        )
    if num_classes is None:
        num_classes = engine.max(engine.stack(pair, 0), None, False) + 1
    count = integer(num_classes)
    indices = [check_indices("math.confusion_matrix", x, count) for x in pair]
    zeros = engine.full([count, count], 0, type_name(dtype))
    return engine.scatter(zeros, indices, cast(amounts, dtype), Combine.ADD, 0)

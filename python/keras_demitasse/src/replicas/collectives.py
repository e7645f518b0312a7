"""Reductions and gathers over replicas, from one replica's side. Each is made of `all_reduce`."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, convert_to_tensor, widened
from keras_demitasse.src.replicas.context import Execution, Frame

# Large enough to hide a message's latency, and small enough to overlap the backward pass.
_BUCKET_BYTES = 4 << 20


def replace_nan(x: Tensor, replacement: Any = 0) -> Tensor:
    return engine.where(engine.isnan(x), replacement, x) if x.dtype in FLOATS else x


def sum_tensors(frame: Frame, tensors: Sequence[Tensor]) -> list[Tensor]:
    """A 16-bit float is summed as a float32, and then rounded."""
    replica_id = _get_execution(frame).get_replica_id()
    terms = [engine.cast(x, _get_wire_dtype(x.dtype)) for x in tensors]
    if frame.has_empty_batch:
        terms = [replace_nan(x) for x in terms]
    for bucket in _make_buckets(terms, _BUCKET_BYTES if frame.replicas.spans_ranks else 0):
        if len(bucket) == 1:
            terms[bucket[0]] = engine.all_reduce(terms[bucket[0]], replica_id)
            continue
        message = engine.concatenate([engine.ravel(terms[index]) for index in bucket], 0)
        bounds = list(itertools.accumulate(terms[index].size for index in bucket))
        parts = engine.split_at(engine.all_reduce(message, replica_id), bounds[:-1], 0)
        for index, part in zip(bucket, parts, strict=True):
            terms[index] = engine.reshape(part, terms[index].shape)
    return [engine.cast(total, x.dtype) for total, x in zip(terms, tensors, strict=True)]


def aggregate_tensors(
    frame: Frame, tensors: Sequence[Tensor], aggregations: Sequence[str]
) -> list[Tensor]:
    """An aggregation is "sum" or "mean". Any other gives the value of replica 0."""
    is_first = engine.equal(_get_execution(frame).get_replica_id(), 0)
    terms = [
        engine.cast(x, _get_wire_dtype(x.dtype))
        if kind in ("sum", "mean")
        else engine.where(is_first, x, engine.zeros_like(x))
        for x, kind in zip(tensors, aggregations, strict=True)
    ]
    return [
        _finish_aggregation(total, kind, frame.replicas.count, x.dtype)
        for total, kind, x in zip(sum_tensors(frame, terms), aggregations, tensors, strict=True)
    ]


def aggregate_stacked(stacked: Tensor, aggregation: str) -> Tensor:
    """The same for a tensor whose first axis runs over the replicas."""
    if aggregation not in ("sum", "mean"):
        return engine.reshape(stacked[:1], stacked.shape[1:])
    total = engine.sum(engine.cast(stacked, _get_wire_dtype(stacked.dtype)), [0], False)
    return _finish_aggregation(total, aggregation, stacked.shape[0], stacked.dtype)


def compute_moments(
    frame: Frame, x: Tensor, axes: Sequence[int], is_valid: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over all replicas, in float32 at least. The axes are kept."""

    def sum_valid(terms: Tensor) -> Tensor:
        return engine.sum(
            terms if is_valid is None else engine.where(is_valid, terms, 0), axes, True
        )

    x = widened(x)
    total, count = sum_tensors(frame, [sum_valid(x), sum_valid(engine.ones_like(x))])
    count = engine.stop_gradient(engine.maximum(count, 1))
    mean = total / count
    [squares] = sum_tensors(frame, [sum_valid(engine.square(x - engine.stop_gradient(mean)))])
    return mean, squares / count


def gather_tensor(frame: Frame, x: Tensor, axis: int) -> Tensor:
    shapes = _get_execution(frame).exchange(x.shape)
    check_gather_shapes(shapes, axis)
    return _place_and_sum(frame, x, axis, [shape[axis] for shape in shapes])


def list_replica_tensors(frame: Frame, x: Tensor) -> list[Tensor]:
    """Every replica's `x`, whatever their shapes."""
    shapes = _get_execution(frame).exchange(x.shape)
    sizes = [math.prod(shape) for shape in shapes]
    gathered = _place_and_sum(frame, engine.ravel(x), 0, sizes)
    parts = engine.split_at(gathered, list(itertools.accumulate(sizes[:-1])), 0)
    return [engine.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]


def check_gather_shapes(shapes: Sequence[tuple[int, ...]], axis: int) -> None:
    if not all(0 <= axis < len(shape) for shape in shapes):
        raise ValueError(f"gather: `axis` must be in [0, rank), got {axis} for shapes {shapes}.")
    if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        raise ValueError(f"gather: the replicas' shapes {shapes} may differ only in axis {axis}.")


def _place_and_sum(frame: Frame, x: Tensor, axis: int, extents: list[int]) -> Tensor:
    """Concatenates, as a sum in which the other replicas add zeros."""
    shape = [*x.shape[:axis], sum(extents), *x.shape[axis + 1 :]]
    padded = engine.full(shape, 0, x.dtype)
    if x.size > 0:
        replica_id = _get_execution(frame).get_replica_id()
        is_earlier = engine.less(engine.iota([len(extents)], 0, "int32"), replica_id)
        earlier_extents = engine.where(is_earlier, convert_to_tensor(np.array(extents, "int32")), 0)
        starts: list[Any] = [0] * x.ndim
        starts[axis] = engine.sum(earlier_extents, None, False)
        padded = engine.dynamic_update_slice(padded, x, starts)
    else:
        # It keeps `x` on the tape, so that every replica takes part in the backward pass.
        padded = engine.add(padded, engine.cast(engine.sum(x, None, False), x.dtype))
    return sum_tensors(frame, [padded])[0]


def _get_execution(frame: Frame) -> Execution:
    assert frame.execution is not None
    return frame.execution


@functools.cache
def _get_wire_dtype(dtype: str) -> str:
    return dtype if dtype == "float64" else "float32" if dtype in FLOATS else "int64"


def _finish_aggregation(total: Tensor, aggregation: str, replica_count: int, dtype: str) -> Tensor:
    if aggregation == "mean":
        total = (engine.divide if dtype in FLOATS else engine.floor_divide)(total, replica_count)
    return engine.cast(total, dtype)


def _make_buckets(terms: Sequence[Tensor], max_bytes: int) -> Iterator[list[int]]:
    """The last tensors come first, as the backward pass computes gradients in that order."""
    buckets: dict[str, tuple[list[int], int]] = {}
    for index, x in reversed(list(enumerate(terms))):
        if x.size == 0:
            continue
        indices, byte_count = buckets.pop(x.dtype, ([], 0))
        indices.append(index)
        byte_count += x.size * (4 if x.dtype == "float32" else 8)
        if byte_count >= max_bytes:
            yield indices
        else:
            buckets[x.dtype] = indices, byte_count
    yield from (indices for indices, _ in buckets.values())

"""Sorting, searching and finding the extreme elements."""

from typing import Any, NamedTuple

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, Ints, Value, choice
from keras_demitasse.src.ops import math as keras_math
from keras_demitasse.tf.table import OPS, Op, op
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import cast, integer, promoted, tensor


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


def _make_arg_extremum(function: Op, is_maximum: bool) -> Op:
    def find_index(input: Value, axis: Ints = None, output_type: Any = "int64") -> Tensor:
        x = tensor(input)
        if x.dtype in FLOATS:
            # TensorFlow starts from the last finite value, which a NaN never replaces.
            start = float(as_dtype(x.dtype).max) * (-1 if is_maximum else 1)
            x = engine.where(x > start if is_maximum else x < start, x, start)
        return cast(function(x, integer(0 if axis is None else axis), False), output_type)

    return find_index


def _descends(direction: str) -> bool:
    return choice("sort", "direction", direction, {"ASCENDING": False, "DESCENDING": True})


OPS["math.argmax argmax"] = _make_arg_extremum(engine.argmax, is_maximum=True)
OPS["math.argmin argmin"] = _make_arg_extremum(engine.argmin, is_maximum=False)


@op("sort")
def sort(values: Value, axis: int = -1, direction: str = "ASCENDING") -> Tensor:
    return engine.sort(tensor(values), integer(axis), _descends(direction))


@op("argsort")
def argsort(
    values: Value, axis: int = -1, direction: str = "ASCENDING", stable: bool = False
) -> Tensor:
    return engine.argsort(tensor(values), integer(axis), _descends(direction))


@op("math.top_k nn.top_k")
def top_k(input: Value, k: Ints = 1, sorted: bool = True, index_type: Any = "int32") -> TopK:
    values, indices = engine.top_k(tensor(input), integer(k), -1)
    return TopK(values, cast(indices, index_type))


@op("math.in_top_k nn.in_top_k")
def in_top_k(targets: Value, predictions: Value, k: Ints) -> Tensor:
    labels, scores = tensor(targets), tensor(predictions)
    if scores.ndim != 2 or labels.shape != scores.shape[:1]:
        raise ValueError(
            "in_top_k: `predictions` must be a matrix with a row for each of `targets`, but they "
            f"have the shapes {scores.shape} and {labels.shape}."
        )
    is_finite = engine.all(engine.isfinite(scores), [-1], False)
    return keras_math.in_top_k(labels, scores, integer(k)) & is_finite


@op("searchsorted")
def searchsorted(
    sorted_sequence: Value, values: Value, side: str = "left", out_type: Any = "int32"
) -> Tensor:
    sequence, x = promoted([sorted_sequence, values])
    right = choice("searchsorted", "side", side, {"left": False, "right": True})
    if sequence.ndim == 1:
        return cast(engine.searchsorted(sequence, x, right), out_type)
    if sequence.shape[:-1] != x.shape[:-1]:
        raise ValueError(
            f"searchsorted: `sorted_sequence` {sequence.shape} and `values` {x.shape} must have "
            "the same leading axes."
        )
    before = (engine.less_equal if right else engine.less)(sequence[..., None, :], x[..., None])
    return cast(engine.sum(before, [-1], False), out_type)


@op("unique_with_counts")
def unique_with_counts(x: Value, out_idx: Any = "int32") -> UniqueWithCounts:
    x = tensor(x)
    if x.ndim != 1:
        raise ValueError(f"unique: `x` must be a vector, but has shape {x.shape}.")
    values, firsts, counts, inverse = engine.unique(x, None)
    order = engine.argsort(firsts, 0, False)
    indices = engine.take(engine.argsort(order, 0, False), inverse, 0)
    return UniqueWithCounts(values[order], cast(indices, out_idx), cast(counts[order], out_idx))


@op("unique")
def unique(x: Value, out_idx: Any = "int32") -> Unique:
    return Unique(*unique_with_counts(x, out_idx)[:2])

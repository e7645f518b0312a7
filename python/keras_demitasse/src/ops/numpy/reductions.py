"""Sums, extremes, statistics and running totals."""

import math
from collections.abc import Callable

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import (
    FLOATS,
    DType,
    Ints,
    Value,
    axes_of,
    axis_index,
    choice,
    convert_to_tensor,
    floating,
    ints,
    narrow,
    operand,
    tensor,
    widened,
)
from keras_demitasse.src.ops.numpy.movement import diff, moveaxis

_Reduce = Callable[[Tensor, list[int] | None, bool], Tensor]


def _reduction(op: _Reduce) -> Callable[..., Tensor]:
    def reduction(x: Value, axis: Ints = None, keepdims: bool = False) -> Tensor:
        return op(tensor(x), axes_of(axis), bool(keepdims))

    return reduction


def _without_nan(x: Value, fill: float) -> Tensor:
    x = tensor(x)
    return engine.where(engine.isnan(x), fill, x) if x.dtype in FLOATS else x


def _nan_extreme(op: _Reduce, fill: float) -> _Reduce:
    def extreme(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
        result = op(_without_nan(x, fill), axes, keepdims)
        if x.dtype not in FLOATS:
            return result
        return engine.where(engine.all(engine.isnan(x), axes, keepdims), math.nan, result)

    return extreme


def _nan_mean(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    return engine.sum(_without_nan(x, 0), axes, keepdims) / engine.sum(
        ~engine.isnan(x), axes, keepdims
    )


def _nan_variance(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    return _nan_mean(engine.square(x - _nan_mean(x, axes, True)), axes, keepdims)


def _rounded_once(op: _Reduce) -> Callable[..., Tensor]:
    return _reduction(
        lambda x, axes, keep: engine.cast(op(widened(x), axes, keep), floating(x).dtype)
    )


all = _reduction(engine.all)
amax = _reduction(engine.max)
amin = _reduction(engine.min)
any = _reduction(engine.any)
mean = _reduction(engine.mean)
ptp = _reduction(lambda x, axes, keep: engine.max(x, axes, keep) - engine.min(x, axes, keep))
std = _reduction(lambda x, axes, keep: engine.stddev(x, axes, keep, 0))
sum = _reduction(engine.sum)
var = _reduction(lambda x, axes, keep: engine.var(x, axes, keep, 0))

nanmax = _reduction(_nan_extreme(engine.max, -math.inf))
nanmean = _rounded_once(_nan_mean)
nanmin = _reduction(_nan_extreme(engine.min, math.inf))
nanprod = _reduction(lambda x, axes, keep: engine.prod(_without_nan(x, 1), axes, keep))
nanstd = _rounded_once(lambda x, axes, keep: engine.sqrt(_nan_variance(x, axes, keep)))
nansum = _reduction(lambda x, axes, keep: engine.sum(_without_nan(x, 0), axes, keep))
nanvar = _rounded_once(_nan_variance)


def _extreme(
    op: _Reduce,
    pairwise: Callable[[Tensor, Tensor], Tensor],
    x: Value,
    axis: Ints,
    keepdims: bool,
    initial: Value | None,
) -> Tensor:
    x, axes = tensor(x), axes_of(axis)
    if initial is None:
        return op(x, axes, bool(keepdims))
    start = convert_to_tensor(initial, x.dtype)
    if x.size == 0:
        return engine.broadcast_to(start, engine.any(x, axes, bool(keepdims)).shape)
    return pairwise(op(x, axes, bool(keepdims)), start)


def max(
    x: Value, axis: Ints = None, keepdims: bool = False, initial: Value | None = None
) -> Tensor:
    return _extreme(engine.max, engine.maximum, x, axis, keepdims, initial)


def min(
    x: Value, axis: Ints = None, keepdims: bool = False, initial: Value | None = None
) -> Tensor:
    return _extreme(engine.min, engine.minimum, x, axis, keepdims, initial)


def prod(x: Value, axis: Ints = None, keepdims: bool = False, dtype: DType = None) -> Tensor:
    product = engine.prod(convert_to_tensor(x, dtype), axes_of(axis), bool(keepdims))
    return convert_to_tensor(product, dtype)


def count_nonzero(x: Value, axis: Ints = None) -> Tensor:
    return engine.sum(engine.cast(tensor(x), "bool"), axes_of(axis), False)


def average(x: Value, axis: Ints = None, weights: Value | None = None) -> Tensor:
    x, axes = tensor(x), axes_of(axis)
    if weights is None:
        return engine.mean(x, axes, False)
    weights = tensor(weights, x)
    dtype = engine.result_type([x, weights, 1.0])
    if weights.shape != x.shape:
        if axes is None or len(axes) != 1 or weights.shape != (x.shape[axes[0]],):
            raise ValueError(
                f"average: weights of shape {weights.shape} do not suit shape {x.shape}, "
                f"axis={axis}."
            )
        weights = engine.reshape(weights, [-1] + [1] * (x.ndim - 1 - axes[0] % x.ndim))
    weights = engine.broadcast_to(widened(weights), x.shape)
    mean = engine.sum(widened(x) * weights, axes, False) / engine.sum(weights, axes, False)
    return narrow(engine.cast(mean, dtype), x, weights)


def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return engine.argmax(tensor(x), axis, bool(keepdims))


def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return engine.argmin(tensor(x), axis, bool(keepdims))


def nanargmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Tensor:
    only_nan = all(engine.isnan(tensor(x)), axis, keepdims)
    return engine.where(only_nan, -1, argmax(_without_nan(x, -math.inf), axis, keepdims))


def nanargmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Tensor:
    only_nan = all(engine.isnan(tensor(x)), axis, keepdims)
    return engine.where(only_nan, -1, argmin(_without_nan(x, math.inf), axis, keepdims))


def cumsum(x: Value, axis: int | None = None, dtype: DType = None) -> Tensor:
    x = convert_to_tensor(x, dtype)
    return engine.cumsum(engine.ravel(x) if axis is None else x, axis or 0, False)


def cumprod(x: Value, axis: int | None = None, dtype: DType = None) -> Tensor:
    x = convert_to_tensor(x, dtype)
    return engine.cumprod(engine.ravel(x) if axis is None else x, axis or 0, False)


def nancumsum(x: Value, axis: int | None = None, dtype: DType = None) -> Tensor:
    return cumsum(_without_nan(x, 0), axis, dtype)


def nancumprod(x: Value, axis: int | None = None, dtype: DType = None) -> Tensor:
    return cumprod(_without_nan(x, 1), axis, dtype)


def trapezoid(y: Value, x: Value | None = None, dx: Value = 1.0, axis: int = -1) -> Tensor:
    y = floating(y)
    heights, widths = moveaxis(widened(y), axis, -1), operand(dx)
    if x is not None:
        points = widened(tensor(x))
        widths = diff(points if points.ndim == 1 else moveaxis(points, axis, -1))
    return engine.cast(sum((heights[..., 1:] + heights[..., :-1]) * widths, -1) / 2, y.dtype)


# The two ranks that each method averages, and the share of the second, for a fractional rank.
_QUANTILE_METHODS: dict[str, Callable[[Tensor], tuple[Tensor, Tensor, Tensor | float]]] = {
    "linear": lambda rank: (engine.floor(rank), engine.ceil(rank), rank - engine.floor(rank)),
    "lower": lambda rank: (engine.floor(rank), engine.floor(rank), 0.0),
    "higher": lambda rank: (engine.ceil(rank), engine.ceil(rank), 0.0),
    "midpoint": lambda rank: (engine.floor(rank), engine.ceil(rank), 0.5),
    "nearest": lambda rank: (engine.round(rank), engine.round(rank), 0.0),
}


def nanquantile(
    x: Value, q: Value, axis: Ints = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    x, q = floating(x), widened(tensor(q))
    axes = [
        axis_index("quantile", a, x.ndim) for a in (range(x.ndim) if axis is None else ints(axis))
    ]
    kept = [n for a, n in enumerate(x.shape) if a not in axes]
    rows = engine.reshape(moveaxis(widened(x), axes, list(range(-len(axes), 0))), [*kept, -1])
    ordered = engine.sort(rows, -1, False)  # NaN sorts last.
    last = engine.maximum(sum(~engine.isnan(rows), -1, True) - 1, 0)
    *ranks, share = choice("quantile", "method", method, _QUANTILE_METHODS)(last * engine.ravel(q))
    low, high = (engine.take_along_axis(ordered, engine.cast(r, "int32"), -1) for r in ranks)
    values = moveaxis(engine.where(engine.equal(low, high), low, low + (high - low) * share), -1, 0)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape)] if keepdims else kept
    return engine.cast(engine.reshape(values, [*q.shape, *shape]), x.dtype)


def quantile(
    x: Value, q: Value, axis: Ints = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    has_nan = any(engine.isnan(tensor(x)), axis, keepdims)
    return engine.where(has_nan, math.nan, nanquantile(x, q, axis, method, keepdims))


def percentile(
    x: Value, q: Value, axis: Ints = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    return quantile(x, widened(tensor(q)) / 100, axis, method, keepdims)


def nanpercentile(
    x: Value, q: Value, axis: Ints = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    return nanquantile(x, widened(tensor(q)) / 100, axis, method, keepdims)


def median(x: Value, axis: Ints = None, keepdims: bool = False) -> Tensor:
    return quantile(x, 0.5, axis, keepdims=keepdims)


def nanmedian(x: Value, axis: Ints = None, keepdims: bool = False) -> Tensor:
    return nanquantile(x, 0.5, axis, keepdims=keepdims)

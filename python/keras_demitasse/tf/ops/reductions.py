"""Reductions and running totals."""

import math

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, Ints, Value
from keras_demitasse.src.ops import complex_numbers
from keras_demitasse.tf.table import COMPLEX_OPS, OPS, Op, op
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import axes as to_axes
from keras_demitasse.tf.values import cast, integer, take_range, tensor


def make_reduction(function: Op, result_dtype: str | None = None) -> Op:
    def reduce(input_tensor: Value, axis: Ints = None, keepdims: bool = False) -> Tensor:
        x = tensor(input_tensor)
        result = function(x, to_axes(axis), bool(keepdims))
        dtype = result_dtype or x.dtype
        return result if result.dtype == dtype else engine.cast(result, dtype)

    return reduce


def upcast_integers(x: Tensor) -> Tensor:
    return x if x.dtype == "uint64" else engine.cast(x, "int64")


def divide_truncating(total: Tensor, count: Value) -> Tensor:
    """Integer division by a positive `count`, which rounds toward zero."""
    is_rounded_down = (total < 0) & engine.not_equal(engine.remainder(total, count), 0)
    return engine.add(engine.floor_divide(total, count), is_rounded_down)


def _mean(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    if x.dtype in FLOATS:
        return engine.mean(x, axes, keepdims)
    totals = engine.sum(upcast_integers(x), axes, keepdims)
    return divide_truncating(totals, max(x.size // max(totals.size, 1), 1))


def _make_extremum(function: Op, is_maximum: bool) -> Op:
    def reduce(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
        if x.size:
            return function(x, axes, keepdims)
        dtype = as_dtype(x.dtype)
        low, high = (-math.inf, math.inf) if dtype.is_floating else (dtype.min, dtype.max)
        identity = tensor(low if is_maximum else high, dtype)
        return engine.add(engine.cast(engine.sum(x, axes, keepdims), x.dtype), identity)

    return reduce


reduce_max = _make_extremum(engine.max, is_maximum=True)
_REDUCTIONS = {
    "math.reduce_sum reduce_sum": engine.sum,
    "math.reduce_prod reduce_prod": engine.prod,
    "math.reduce_mean reduce_mean": _mean,
    "math.reduce_max reduce_max": reduce_max,
    "math.reduce_min reduce_min": _make_extremum(engine.min, is_maximum=False),
    "math.reduce_logsumexp reduce_logsumexp": engine.logsumexp,
}


def _make_statistic(function: Op) -> Op:
    def reduce(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
        if x.dtype not in FLOATS:
            raise TypeError(f"`input_tensor` must be real or complex, but has dtype {x.dtype}.")
        return function(x, axes, keepdims, 0)

    return make_reduction(reduce)


def _make_cumulative(function: Op, identity: int) -> Op:
    def run(x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
        x, axis = tensor(x), integer(axis)
        if exclusive:
            first = engine.full(take_range(x, axis, 0, 1).shape, identity, x.dtype)
            parts = [take_range(x, axis, 1, None), first] if reverse else [first, x]
            x = take_range(engine.concatenate(parts, axis), axis, 0, x.shape[axis])
        return cast(function(x, axis, bool(reverse)), x.dtype)

    return run


OPS |= {names: make_reduction(function) for names, function in _REDUCTIONS.items()}
_OPS: dict[str, Op] = {
    "math.reduce_all reduce_all": make_reduction(engine.all, "bool"),
    "math.reduce_any reduce_any": make_reduction(engine.any, "bool"),
    "math.reduce_std": _make_statistic(engine.stddev),
    "math.reduce_variance": _make_statistic(engine.var),
    "math.cumsum cumsum": _make_cumulative(engine.cumsum, 0),
    "math.cumprod": _make_cumulative(engine.cumprod, 1),
    "math.count_nonzero": lambda input, axis=None, keepdims=None, dtype="int64": cast(
        engine.sum(engine.not_equal(tensor(input), 0), to_axes(axis), bool(keepdims)), dtype
    ),
    "math.zero_fraction nn.zero_fraction": lambda value: engine.mean(
        engine.cast(engine.equal(tensor(value), 0), "float32"), None, False
    ),
}
OPS |= _OPS
COMPLEX_OPS |= {
    f"math.reduce_{name}": complex_numbers.partwise(OPS[f"math.reduce_{name} reduce_{name}"])
    for name in ("sum", "mean")
}


@op("nn.moments")
def moments(x: Value, axes: Ints, shift: None = None, keepdims: bool = False) -> tuple[Tensor, ...]:
    reduced_axes = to_axes(axes)
    results = engine.moments(tensor(x), reduced_axes, bool(keepdims))
    # TensorFlow squeezes `axes`, and an empty list squeezes every axis of size 1.
    is_squeezed = not reduced_axes and not keepdims
    return tuple(engine.squeeze(result, None) if is_squeezed else result for result in results)

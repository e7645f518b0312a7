"""Norms, and normalizing and clipping by them. 16-bit tensors are computed in float32."""

import math
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, Ints, Value, widened
from keras_demitasse.src.ops import linalg
from keras_demitasse.tf.ops.arithmetic import maximum, minimum
from keras_demitasse.tf.ops.reductions import make_reduction, reduce_max
from keras_demitasse.tf.table import OPS, op
from keras_demitasse.tf.values import as_tensor, cast, tensor
from keras_demitasse.tf.values import axes as to_axes


def _sum_squares(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    wide = widened(x) if x.dtype in FLOATS else engine.cast(x, "float64")
    return engine.sum(engine.square(wide), axes, keepdims)


def _compute_length(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    """The Euclidean norm, whose gradient at the origin is zero."""
    total = _sum_squares(x, axes, keepdims)
    is_zero = engine.equal(total, 0)
    return engine.where(is_zero, 0, engine.sqrt(engine.where(is_zero, 1, total)))


OPS |= {
    "math.reduce_euclidean_norm": make_reduction(_compute_length),
    "nn.l2_loss": lambda t: cast(_sum_squares(tensor(t), None, False) * 0.5, tensor(t).dtype),
}


def _compute_norm(x: Tensor, order: Any, axis: Ints, keepdims: bool) -> Tensor:
    axes = to_axes(axis)
    is_matrix = isinstance(axis, (list, tuple))
    if is_matrix and (
        len(axis) != 2 or axis[0] == axis[1] or order not in ("euclidean", "fro", 1, 2, math.inf)
    ):
        raise ValueError(
            "norm: a list for `axis` must name the 2 axes of a matrix, whose `ord` is 'euclidean', "
            f"'fro', 1, 2 or inf. Received: axis={axis}, ord={order!r}"
        )
    if not is_matrix and order != "euclidean" and (isinstance(order, str) or order <= 0):
        raise ValueError(f"norm: a vector's `ord` must be 'euclidean' or positive, not {order!r}.")
    if isinstance(order, str) or (order == 2 and not is_matrix):
        return _compute_length(x, axes, keepdims)
    if order == 2:
        return linalg.norm(widened(x), 2, axes, keepdims)
    magnitudes = engine.abs(widened(x))
    if is_matrix and axes:
        sum_axis, max_axis = axes if order == 1 else axes[::-1]
        result = reduce_max(engine.sum(magnitudes, [sum_axis], True), [max_axis], True)
        return (
            result if keepdims else engine.squeeze(result, sorted({axis % x.ndim for axis in axes}))
        )
    if order == math.inf:
        return reduce_max(magnitudes, axes, keepdims)
    if order == 1:
        return engine.sum(magnitudes, axes, keepdims)
    return engine.sum(magnitudes**order, axes, keepdims) ** (1 / order)


@op("linalg.norm norm")
def norm(tensor: Value, ord: Any = "euclidean", axis: Ints = None, keepdims: Any = None) -> Tensor:
    x = as_tensor(tensor)
    return cast(_compute_norm(x, ord, axis, bool(keepdims)), x.dtype)


@op("math.l2_normalize linalg.l2_normalize nn.l2_normalize")
def l2_normalize(x: Value, axis: Ints = None, epsilon: float = 1e-12, dim: Ints = None) -> Tensor:
    x = tensor(x)
    total = _sum_squares(x, to_axes(dim if axis is None else axis), True)
    return cast(engine.multiply(widened(x), engine.rsqrt(maximum(total, epsilon))), x.dtype)


@op("linalg.normalize")
def normalize(tensor: Value, ord: Any = "euclidean", axis: Ints = None) -> tuple[Tensor, Tensor]:
    x = as_tensor(tensor)
    size = _compute_norm(x, ord, axis, True)
    return cast(engine.divide(widened(x), size), x.dtype), cast(size, x.dtype)


@op("clip_by_norm")
def clip_by_norm(t: Value, clip_norm: Value, axes: Ints = None) -> Tensor:
    x = tensor(t)
    if isinstance(clip_norm, float) and clip_norm == math.inf:
        return x
    wide = widened(x)
    limit = maximum(tensor(clip_norm, wide.dtype), 0)
    is_unlimited = engine.isinf(limit)
    limit = engine.where(is_unlimited, 1, limit)
    clipped = wide * limit / maximum(_compute_length(wide, to_axes(axes), True), limit)
    if clipped.shape != x.shape:
        raise ValueError(f"clip_by_norm: `clip_norm` {limit.shape} must broadcast to {x.shape}.")
    is_number = isinstance(clip_norm, (int, float))
    return cast(clipped if is_number else engine.where(is_unlimited, wide, clipped), x.dtype)


def _compute_global_norm(tensors: list[Tensor]) -> Tensor:
    totals = [_sum_squares(x, None, False) for x in tensors] or [tensor(0.0)]
    return engine.sqrt(engine.sum(engine.stack(totals, 0), None, False))


@op("linalg.global_norm")
def global_norm(t_list: list[Value]) -> Tensor:
    tensors = [tensor(x) for x in t_list if x is not None]
    return cast(_compute_global_norm(tensors), engine.result_type([*tensors, 0.0]))


@op("clip_by_global_norm")
def clip_by_global_norm(
    t_list: list[Value], clip_norm: Value, use_norm: Value = None
) -> tuple[list[Tensor | None], Tensor]:
    items = [None if x is None else tensor(x) for x in t_list]
    tensors = [x for x in items if x is not None]
    size = _compute_global_norm(tensors) if use_norm is None else widened(tensor(use_norm))
    limit = tensor(clip_norm, size.dtype)
    is_unlimited = engine.isinf(limit)
    limit = engine.where(is_unlimited, 1, limit)
    scale = engine.where(is_unlimited, 1, limit * minimum(1 / size, 1 / limit))
    # An infinite norm must show, so that loss scaling can skip the step.
    scale = engine.where(engine.isfinite(size), scale, math.nan)
    clipped = [None if x is None else cast(x * scale, x.dtype) for x in items]
    dtype = engine.result_type([*tensors, 0.0])
    return clipped, cast(size, dtype) if use_norm is None else tensor(use_norm)

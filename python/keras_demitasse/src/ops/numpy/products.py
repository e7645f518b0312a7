"""Products of vectors, matrices and tensors."""

from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import (
    Ints,
    Value,
    choice,
    floating,
    ints,
    narrow,
    promoted,
    tensor,
    widened,
)
from keras_demitasse.src.ops.numpy.movement import diagonal


def _accumulator(*operands: Tensor) -> str | None:
    """Keras's quantised layers count on int8 products coming out as int32."""
    return "int32" if all(x.dtype == "int8" for x in operands) else None


def matmul(x1: Value, x2: Value) -> Tensor:
    a, b = tensor(x1, x2), tensor(x2, x1)
    return narrow(engine.matmul(a, b, _accumulator(a, b)), a, b)


def einsum(subscripts: str, *operands: Value, **kwargs: Any) -> Tensor:
    wide = next((x for x in operands if type(x) is Tensor and x.dtype == "float64"), None)
    tensors = [tensor(x, wide) for x in operands]
    return narrow(engine.einsum(subscripts, tensors, _accumulator(*tensors)), *tensors)


def tensordot(x1: Value, x2: Value, axes: Ints = 2) -> Tensor:
    a, b = tensor(x1, x2), tensor(x2, x1)
    if isinstance(axes, int):
        axes = list(range(a.ndim - axes, a.ndim)), list(range(axes))
    return narrow(engine.tensordot(a, b, ints(axes[0]), ints(axes[1]), None), a, b)


def dot(x1: Value, x2: Value) -> Tensor:
    a, b = promoted([x1, x2])
    return a * b if 0 in (a.ndim, b.ndim) else tensordot(a, b, (-1, max(b.ndim - 2, 0)))


def inner(x1: Value, x2: Value) -> Tensor:
    a, b = promoted([x1, x2])
    return a * b if 0 in (a.ndim, b.ndim) else tensordot(a, b, (-1, -1))


def vdot(x1: Value, x2: Value) -> Tensor:
    return tensordot(engine.ravel(tensor(x1)), engine.ravel(tensor(x2)), 1)


def outer(x1: Value, x2: Value) -> Tensor:
    return engine.expand_dims(engine.ravel(tensor(x1)), [1]) * engine.ravel(tensor(x2))


def kron(x1: Value, x2: Value) -> Tensor:
    a, b = tensor(x1, x2), tensor(x2, x1)
    rank = max(a.ndim, b.ndim)
    a_shape, b_shape = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    blocks = engine.reshape(a, [n for m in a_shape for n in (m, 1)]) * engine.reshape(
        b, [n for m in b_shape for n in (1, m)]
    )
    return engine.reshape(blocks, [m * n for m, n in zip(a_shape, b_shape, strict=True)])


def cross(
    x1: Value, x2: Value, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    first, second = promoted([x1, x2])
    dtype = first.dtype
    if "float" in dtype:
        first, second = widened(first), widened(second)
    a, b = engine.unstack(first, axisa), engine.unstack(second, axisb)
    if not {len(a), len(b)} <= {2, 3}:
        raise ValueError(f"cross: vectors must have 2 or 3 components, not {len(a)} and {len(b)}.")
    if len(a) == len(b) == 2:
        return narrow(engine.cast(a[0] * b[1] - a[1] * b[0], dtype), first)
    a, b = ([*v, engine.zeros_like(v[0])][:3] for v in (a, b))
    parts = [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
    return narrow(engine.cast(engine.stack(parts, axisc), dtype), first)


def trace(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return engine.sum(diagonal(x, offset, axis1, axis2), [-1], False)


def correlate(x1: Value, x2: Value, mode: str = "valid") -> Tensor:
    signal, window = (floating(x) for x in promoted([x1, x2]))
    if signal.ndim != 1 or window.ndim != 1:
        raise ValueError(f"correlate: expected vectors, not {signal.shape} and {window.shape}.")
    if window.size > signal.size:
        return engine.flip(correlate(window, signal, mode), [0])
    n = window.size
    before, after = choice(
        "correlate",
        "mode",
        mode,
        {"valid": (0, 0), "same": (n // 2, (n - 1) // 2), "full": (n - 1, n - 1)},
    )
    options = engine.ConvOptions(
        [], engine.Padding([before], [after], False), [], 1, engine.Layout.CHANNELS_LAST
    )
    return engine.ravel(
        engine.conv(engine.reshape(signal, [1, -1, 1]), engine.reshape(window, [-1, 1, 1]), options)
    )


def cov(x: Value) -> Tensor:
    """Keras's own composition would hold the sums of squares in 16 bits."""
    x = floating(x)
    if x.ndim > 2:
        raise ValueError(f"cov: Input tensor must have at most 2 dimensions, not shape {x.shape}.")
    rows = engine.reshape(widened(x), [1, 1, *x.shape][-2:])
    centred = rows - engine.mean(rows, [-1], True)
    result = engine.cast(inner(centred, centred) / (rows.shape[1] - 1), x.dtype)
    return engine.reshape(result, []) if rows.shape[0] == 1 else result


def corrcoef(x: Value) -> Tensor:
    x = floating(x)
    centred = widened(x) - engine.mean(widened(x), [-1], True)
    rows = centred * engine.rsqrt(engine.sum(engine.square(centred), [-1], True))
    return engine.cast(engine.clip(inner(rows, rows), -1, 1), x.dtype)

"""The engine's composites, in the place of those that Keras builds from primitives."""

from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import epsilon as default_epsilon
from keras_demitasse.src.convert import (
    Ints,
    Value,
    axis_index,
    floating,
    ints,
    optional_tensor,
    tensor,
    widened,
)


def _vector_at_least(x: Value) -> Tensor:
    x = floating(x)
    return x if x.ndim else engine.reshape(x, [1])


def along_axes(op: str, weight: Value | None, x: Tensor, axes: list[int]) -> Tensor | None:
    """A weight that has only `axes` of `x`, shaped to broadcast against `x`."""
    if weight is None:
        return None
    weight = tensor(weight)
    axes = sorted(axis_index(op, axis, x.ndim) for axis in axes)
    if weight.ndim in (0, x.ndim) or axes == list(range(x.ndim - weight.ndim, x.ndim)):
        return weight
    return engine.reshape(weight, [n if axis in axes else 1 for axis, n in enumerate(x.shape)])


def layer_normalization(
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    axis: Ints = -1,
    epsilon: float | None = None,
    rms_scaling: bool = False,
) -> Tensor:
    x, axes = floating(x), ints(axis)
    epsilon = default_epsilon() if epsilon is None else epsilon
    scale = along_axes("layer_normalization", gamma, x, axes)
    if rms_scaling:  # Despite its name, it divides by the standard deviation.
        variance = engine.var(widened(x), axes, True, 0)
        return engine.batch_norm(x, engine.zeros_like(variance), variance, None, scale, epsilon)
    return engine.layer_norm(
        x, axes, along_axes("layer_normalization", beta, x, axes), scale, epsilon
    )


def rms_normalization(
    x: Value, scale: Value | None = None, axis: Ints = -1, epsilon: float | None = None
) -> Tensor:
    epsilon = default_epsilon() if epsilon is None else epsilon
    x, axes = _vector_at_least(x), None if axis is None else ints(axis)
    if axes is not None and scale is not None and tensor(scale).ndim == len(axes):
        scale = along_axes("rms_normalization", scale, x, axes)
    return engine.rms_norm(x, axes, optional_tensor(scale), epsilon)


def normalize(x: Value, axis: Ints = -1, order: Any = 2, epsilon: float | None = None) -> Tensor:
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"Argument `order` must be an int >= 1. Received: order={order}")
    epsilon = default_epsilon() if epsilon is None else epsilon
    return engine.normalize(
        _vector_at_least(x), None if axis is None else ints(axis), order, epsilon
    )

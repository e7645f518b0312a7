"""Checks and conversions that several families of ops share."""

from collections.abc import Sequence

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import Value, convert_to_numpy
from keras_demitasse.tf.values import tensor


def check_rank(name: str, shape: Sequence[int], min_rank: int, max_rank: int | None = None) -> None:
    if len(shape) >= min_rank and (max_rank is None or len(shape) <= max_rank):
        return
    ranks = " or ".join(map(str, range(min_rank, max_rank + 1))) if max_rank is not None else ""
    raise ValueError(
        f"`{name}` must have rank {ranks or f'{min_rank} or more'}, got shape {tuple(shape)}."
    )


def convert_with_rank(
    name: str, value: Value, min_rank: int, max_rank: int | None = None
) -> Tensor:
    x = tensor(value)
    check_rank(name, x.shape, min_rank, max_rank)
    return x


def check_same_shape(**tensors: Tensor) -> None:
    if len({tuple(x.shape) for x in tensors.values()}) > 1:
        shapes = " and ".join(f"`{name}` {tuple(x.shape)}" for name, x in tensors.items())
        raise ValueError(f"The shapes of {shapes} must be equal.")


def check_positive(**values: int) -> None:
    for name, value in values.items():
        if value < 1:
            raise ValueError(f"`{name}` must be positive, got {value}.")


def check_parameter(name: str, value: Value, is_valid: Value, requirement: str) -> Value:
    """`value`. If it is traced, computing the result raises unless `is_valid` holds."""
    if type(is_valid) is Tensor and not is_valid.has_values:
        invalid_count = engine.sum(engine.cast(~is_valid, "int32"), None, False)
        caller = f"{name}.out_of_range_count"  # The engine reports only its first word.
        return value - engine.cast(engine.check_range(caller, invalid_count, 1), "int8")
    if not convert_to_numpy(is_valid).all():
        raise ValueError(f"`{name}` must be {requirement}, got {value}.")
    return value


def convert_to_default_float(value: Value) -> Tensor:
    """An op whose default dtype is float32 converts a float64 array to that, but not a tensor."""
    is_wide_array = isinstance(value, np.ndarray) and value.dtype == np.float64
    return tensor(value, "float32" if is_wide_array else None)

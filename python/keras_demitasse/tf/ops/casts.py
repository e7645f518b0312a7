"""Conversions between dtypes."""

import math
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, Value, convert_to_complex, is_complex
from keras_demitasse.src.ops import core
from keras_demitasse.tf.table import op
from keras_demitasse.tf.types import DType, as_dtype
from keras_demitasse.tf.values import tensor, type_name


@op("cast dtypes.cast")
def cast(x: Value, dtype: Any) -> Any:
    target = as_dtype(dtype)
    if target.is_complex:
        return convert_to_complex(x if is_complex(x) else tensor(x), target.name)
    if is_complex(x):
        x = convert_to_complex(x, "complex128").real
    if type(x) in (int, float) and target.is_floating:
        return core.cast(x, type_name(target))
    x = tensor(x)
    if x.dtype in FLOATS and target.is_integer and target.name not in ("int32", "int64", "uint64"):
        # The engine saturates, but on TensorFlow a value beyond a small dtype wraps around.
        x = core.cast(x, "int64" if target == "uint32" else "int32")
    return core.cast(x, type_name(target))


@op("dtypes.saturate_cast saturate_cast")
def saturate_cast(value: Value, dtype: Any) -> Tensor:
    x, target = tensor(value), type_name(dtype)
    limits, source = as_dtype(target), as_dtype(x.dtype)
    if source.is_bool or limits.is_bool:
        raise TypeError(f"saturate_cast: bool has no range to cast from {x.dtype} to {target}.")
    low, high = max(float(limits.min), float(source.min)), min(float(limits.max), float(source.max))
    if source.is_integer:
        bounds = [max(int(limits.min), source.min), min(int(limits.max), source.max)]
        return engine.cast(engine.clip(x, *(tensor(bound, source) for bound in bounds)), target)
    # The bounds are the values of the source dtype that are nearest inside the range.
    low, high = (_round_toward_zero(bound, source) for bound in (low, high))
    if limits.is_integer and high > limits.max:
        high = _round_toward_zero(math.nextafter(high, 0), source)
    return engine.cast(engine.clip(x, low, high), target)


def _round_toward_zero(value: float, dtype: DType) -> float:
    rounded = np.array(value, dtype.as_numpy_dtype)
    is_outside = abs(float(rounded)) > abs(value)
    return float(np.nextafter(rounded, np.zeros_like(rounded)) if is_outside else rounded)


@op("bitcast")
def bitcast(input: Value, type: Any) -> Tensor:
    """A narrower dtype adds a last axis, and a wider one removes it."""
    x, dtype = tensor(input), as_dtype(type)
    input_size = as_dtype(x.dtype).size
    if input_size == dtype.size:
        return engine.bitcast(x, type_name(dtype))
    if input_size > dtype.size:
        return engine.bitcast(x[..., None], type_name(dtype))
    if x.shape[-1:] != (dtype.size // input_size,):
        raise ValueError(
            f"bitcast: from {x.dtype} to {dtype}, the last axis of {x.shape} must have size "
            f"{dtype.size // input_size}."
        )
    return engine.bitcast(x, type_name(dtype))[..., 0]

"""The 8-bit floats, as far as Keras's quantisation uses them: casts there and back."""

from typing import Any

import ml_dtypes
import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor

DTYPES = ("float8_e4m3fn", "float8_e5m2")
_EXPONENT_BITS = 0x7F800000


class Float8Tensor:
    """It holds its rounded values as float32, which is what any op is given in its place."""

    def __init__(self, x: Tensor, dtype: str) -> None:
        self.dtype, self.shape, self.ndim = dtype, x.shape, x.ndim
        limits, x = ml_dtypes.finfo(dtype), engine.cast(x, "float32")
        binade = engine.bitcast(engine.bitcast(x, "int32") & _EXPONENT_BITS, "float32")
        spacing = engine.clip(binade, float(limits.tiny), 2.0**limits.maxexp) * float(limits.eps)
        rounded = engine.round(x / spacing) * spacing
        overflow = rounded * (np.nan if dtype.endswith("fn") else np.inf)  # "fn" has no infinity.
        rounded = engine.where(engine.abs(rounded) > float(limits.max), overflow, rounded)
        self.values = engine.with_custom_gradient([rounded], [x], lambda gradients: gradients)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.asarray(self.values).astype(getattr(ml_dtypes, self.dtype)), dtype)

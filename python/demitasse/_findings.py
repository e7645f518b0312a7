"""What `precision_report` measures."""

import dataclasses
from typing import NamedTuple


class Format(NamedTuple):
    """A float type's range, in powers of two."""

    least_exponent: int
    least_normal_exponent: int
    end_exponent: int
    largest: float


FORMATS = {
    "float16": Format(-24, -14, 16, 65504.0),
    "bfloat16": Format(-133, -126, 128, 3.3895313892515355e38),
    "float32": Format(-149, -126, 128, 3.4028234663852886e38),
    "float64": Format(-1074, -1022, 1024, 1.7976931348623157e308),
}


@dataclasses.dataclass(frozen=True)
class Spread:
    """The magnitudes that tensors have in float32, apart from their zeros."""

    smallest: float
    largest: float
    overflow: float
    """The share, from 0 to 1, that is infinite in the type that the policy stores them in."""
    underflow: float
    """The share that is zero in that type."""
    exponents: dict[int, int]
    """For each `e`, how many lie in [2**e, 2**(e + 1))."""


@dataclasses.dataclass(frozen=True)
class LayerPrecision:
    """One row of a report. None stands for what the layer does not have."""

    name: str
    dtype: str
    activations: Spread | None
    """Of its outputs, or of the result of `overflowing_op`."""
    gradients: Spread | None
    """Of the gradients of its outputs, times the loss scale."""
    activation_error: float | None
    """Of its outputs, relative to float32's, in the Euclidean norm."""
    gradient_error: float | None
    """The same, of the gradients of its weights."""
    overflowing_op: str | None = None
    """An op inside the layer whose result overflows, if the layer's outputs do not."""


@dataclasses.dataclass(frozen=True, repr=False)
class Findings:
    model: str
    loss: float | None
    float32_loss: float | None
    loss_scale: float
    tolerance: float
    layers: list[LayerPrecision]
    float32_layers: list[str]
    """The smallest set found that, in float32, brings every error within the tolerance."""
    fault: str | None
    """Where the batch stops being finite, if it does."""

"""Diagonals and bands of matrices."""

import math
from typing import Any, Self

import demitasse._engine as engine
from demitasse._engine import Combine, PadMode, Tensor
from keras_demitasse.src.convert import Ints, Value, choice
from keras_demitasse.src.ops.complex_numbers import partwise
from keras_demitasse.tf.arguments import check_rank, convert_with_rank
from keras_demitasse.tf.table import COMPLEX_OPS, op
from keras_demitasse.tf.values import cast, integer, integers, promoted, tensor

# Whether the superdiagonals and the subdiagonals are aligned to the right when they are packed.
_ALIGNMENTS = {
    f"{upper}_{lower}": (upper == "RIGHT", lower == "RIGHT")
    for upper in ("LEFT", "RIGHT")
    for lower in ("LEFT", "RIGHT")
}


def _parse_band(k: Ints) -> tuple[int, int]:
    offsets = integers(k)
    if len(offsets) not in (1, 2) or offsets[0] > offsets[-1]:
        raise ValueError(f"`k` must be an integer or an ascending pair, got {offsets}.")
    return offsets[0], offsets[-1]


class _Band:
    """The diagonals `k` of matrices of `shape`, packed as rows from the highest one down."""

    def __init__(self, shape: Any, k: Ints, align: str) -> None:
        check_rank("input", shape, 2)
        *self.batch_shape, self.row_count, self.column_count = shape
        self.low, self.high = _parse_band(k)
        self.alignment = choice("diag", "align", align, _ALIGNMENTS)
        self.length = min(self.row_count + min(self.high, 0), self.column_count - max(self.low, 0))
        count = [self.high - self.low + 1] if self.low < self.high else []
        self.packed_shape = (*self.batch_shape, *count, self.length)

    def check_range(self) -> Self:
        if any(n and not -self.row_count < n < self.column_count for n in (self.low, self.high)):
            raise ValueError(
                f"`k` ({self.low}, {self.high}) is out of range for matrices of shape "
                f"({self.row_count}, {self.column_count})."
            )
        return self

    def write(self, x: Tensor, values: Tensor) -> Tensor:
        if values.shape != self.packed_shape:
            raise ValueError(
                f"`diagonal` must have shape {self.packed_shape} for k=({self.low}, {self.high}) "
                f"and matrices of shape {x.shape}, got {values.shape}."
            )
        indices = [self.compute_indices()]
        flat = engine.scatter(self.flatten(x), indices, values, Combine.REPLACE, x.ndim - 2)
        return engine.reshape(flat[..., : self.row_count * self.column_count], x.shape)

    def compute_indices(self) -> Tensor:
        """The flat index of each packed element. Padding has the index just past the matrix."""
        steps = engine.iota([self.length], 0, "int32")
        if self.low == self.high:
            start = self.low if self.low >= 0 else -self.low * self.column_count
            return steps * (self.column_count + 1) + start
        offsets = self.high - engine.iota([self.high - self.low + 1, 1], 0, "int32")
        first_rows, first_columns = engine.maximum(-offsets, 0), engine.maximum(offsets, 0)
        lengths = engine.minimum(self.row_count - first_rows, self.column_count - first_columns)
        is_right = ((offsets >= 0) & self.alignment[0]) | ((offsets <= 0) & self.alignment[1])
        steps = steps - engine.where(is_right, self.length - lengths, 0)
        indices = (first_rows + steps) * self.column_count + first_columns + steps
        size = self.row_count * self.column_count
        return engine.where((steps >= 0) & (steps < lengths), indices, size)

    def flatten(self, x: Tensor, padding_value: Value = 0) -> Tensor:
        flat = engine.reshape(x, [*self.batch_shape, self.row_count * self.column_count])
        after = [*[0] * len(self.batch_shape), int(self.low < self.high)]
        fill = engine.stop_gradient(tensor(padding_value, x.dtype))
        return engine.pad(flat, [0] * flat.ndim, after, PadMode.CONSTANT, fill)


@op("linalg.diag_part")
def diag_part(
    input: Value, *, k: Ints = 0, padding_value: Value = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    x = tensor(input)
    band = _Band(x.shape, k, align).check_range()
    return engine.take(band.flatten(x, padding_value), band.compute_indices(), -1)


@op("linalg.set_diag")
def set_diag(input: Value, diagonal: Value, *, k: Ints = 0, align: str = "RIGHT_LEFT") -> Tensor:
    x, values = promoted([input, diagonal])
    return _Band(x.shape, k, align).check_range().write(x, values)


@op("linalg.diag")
def diag(
    diagonal: Value,
    *,
    k: Ints = 0,
    num_rows: Ints = -1,
    num_cols: Ints = -1,
    padding_value: Value = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    low, high = _parse_band(k)
    packed_rank = 1 if low == high else 2
    x = convert_with_rank("diagonal", diagonal, packed_rank)
    min_sizes = x.shape[-1] - min(high, 0), x.shape[-1] + max(low, 0)
    sizes = integers([num_rows, num_cols])
    if sizes == [-1, -1]:
        sizes = [max(min_sizes)] * 2
    sizes = [minimum if n == -1 else n for n, minimum in zip(sizes, min_sizes, strict=True)]
    fill = engine.stop_gradient(tensor(padding_value, x.dtype))
    matrices = engine.full([*x.shape[:-packed_rank], *sizes], fill, x.dtype)
    return _Band(matrices.shape, k, align).write(matrices, x)


@op("linalg.tensor_diag")
def tensor_diag(diagonal: Value) -> Tensor:
    x = convert_with_rank("diagonal", diagonal, 1)
    return engine.reshape(diag(engine.reshape(x, [math.prod(x.shape)])), [*x.shape, *x.shape])


@op("linalg.trace")
def trace(x: Value) -> Tensor:
    diagonal = diag_part(x)
    return cast(engine.sum(diagonal, [-1], False), diagonal.dtype)


@op("linalg.band_part")
def band_part(input: Value, num_lower: Ints, num_upper: Ints) -> Tensor:
    x, lower, upper = convert_with_rank("input", input, 2), integer(num_lower), integer(num_upper)
    x = x if lower < 0 else engine.triu(x, -lower)
    return x if upper < 0 else engine.tril(x, upper)


COMPLEX_OPS |= {
    "linalg.band_part": partwise(band_part),
    "linalg.tensor_diag": partwise(tensor_diag),
    "linalg.trace": partwise(trace),
}

"""Rearranging and picking elements."""

from collections.abc import Sequence

import demitasse._engine as engine
from demitasse._engine import PadMode, Tensor
from keras_demitasse.src.convert import (
    DType,
    Ints,
    Value,
    axes_of,
    axis_index,
    choice,
    convert_to_tensor,
    dtype_name,
    ints,
    narrow,
    operand,
    promoted,
    tensor,
)

_PAD_MODES = {
    "constant": PadMode.CONSTANT,
    "edge": PadMode.EDGE,
    "reflect": PadMode.REFLECT,
    "symmetric": PadMode.SYMMETRIC,
    "wrap": PadMode.WRAP,
}


def ndim(x: Value) -> int:
    return tensor(x).ndim


def size(x: Value) -> int:
    return tensor(x).size


def reshape(x: Value, newshape: Ints) -> Tensor:
    return engine.reshape(tensor(x), ints(newshape))


def ravel(x: Value) -> Tensor:
    return engine.ravel(tensor(x))


def expand_dims(x: Value, axis: Ints) -> Tensor:
    return engine.expand_dims(tensor(x), ints(axis))


def squeeze(x: Value, axis: Ints = None) -> Tensor:
    return engine.squeeze(tensor(x), axes_of(axis))


def broadcast_to(x: Value, shape: Ints) -> Tensor:
    return engine.broadcast_to(tensor(x), ints(shape))


def transpose(x: Value, axes: Ints = None) -> Tensor:
    return engine.transpose(tensor(x), axes_of(axes) or None)


def swapaxes(x: Value, axis1: int, axis2: int) -> Tensor:
    return engine.swapaxes(tensor(x), axis1, axis2)


def moveaxis(x: Value, source: Ints, destination: Ints) -> Tensor:
    x = tensor(x)
    sources, targets = (
        [axis_index("moveaxis", axis, x.ndim) for axis in ints(axes)]
        for axes in (source, destination)
    )
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return engine.transpose(x, order)


def flip(x: Value, axis: Ints = None) -> Tensor:
    x = tensor(x)
    return engine.flip(x, list(range(x.ndim)) if axis is None else ints(axis))


def fliplr(x: Value) -> Tensor:
    return flip(x, 1)


def flipud(x: Value) -> Tensor:
    return flip(x, 0)


def rot90(array: Value, k: int = 1, axes: Ints = (0, 1)) -> Tensor:
    x = tensor(array)
    if x.ndim < 2:
        raise ValueError(f"Input array must have at least 2 dimensions. Received: shape={x.shape}")
    if len(axes) != 2 or axes[0] % x.ndim == axes[1] % x.ndim:
        raise ValueError(f"Invalid axes: {axes}. Axes must be a tuple of two different dimensions.")
    for _ in range(k % 4):
        x = swapaxes(flip(x, axes[1]), *axes)
    return x


def roll(x: Value, shift: Ints, axis: Ints = None) -> Tensor:
    x = tensor(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    shifts, axes = ints(shift), ints(axis)
    count = max(len(shifts), len(axes))
    shifts, axes = (values * count if len(values) == 1 else values for values in (shifts, axes))
    for places, along in zip(shifts, axes, strict=True):
        x = engine.roll(x, places, along)
    return x


def concatenate(xs: Sequence[Value], axis: int | None = 0) -> Tensor:
    if axis is None:
        return concatenate([ravel(x) for x in xs])
    parts = promoted(xs)
    return narrow(engine.concatenate(parts, axis), parts[0])


def append(x1: Value, x2: Value, axis: int | None = None) -> Tensor:
    return concatenate([x1, x2], axis)


def stack(x: Sequence[Value], axis: int = 0) -> Tensor:
    parts = promoted(x)
    return narrow(engine.stack(parts, axis), parts[0])


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return reshape(x, [1] * (rank - x.ndim) + list(x.shape))


def hstack(xs: Sequence[Value]) -> Tensor:
    parts = [_with_rank(x, 1) for x in promoted(xs)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def column_stack(xs: Sequence[Value]) -> Tensor:
    return concatenate([reshape(x, [-1, 1]) if x.ndim < 2 else x for x in promoted(xs)], 1)


def vstack(xs: Sequence[Value]) -> Tensor:
    return concatenate([_with_rank(x, 2) for x in promoted(xs)])


def dstack(xs: Sequence[Value]) -> Tensor:
    return concatenate(
        [x if x.ndim > 2 else expand_dims(_with_rank(x, 2), 2) for x in promoted(xs)], 2
    )


def _is_count(value: Ints) -> bool:
    return not isinstance(value, (list, tuple)) and getattr(value, "ndim", 0) == 0


def split(x: Value, indices_or_sections: Ints, axis: int = 0) -> list[Tensor]:
    if _is_count(indices_or_sections):
        return engine.split(tensor(x), ints(indices_or_sections)[0], axis)
    return engine.split_at(tensor(x), ints(indices_or_sections), axis)


def array_split(x: Value, indices_or_sections: Ints, axis: int = 0) -> list[Tensor]:
    x = tensor(x)
    if not _is_count(indices_or_sections):
        return split(x, indices_or_sections, axis)
    count = ints(indices_or_sections)[0]
    if count < 1:
        raise ValueError(f"array_split: the number of sections must be positive, not {count}.")
    least, longer = divmod(x.shape[axis_index("array_split", axis, x.ndim)], count)
    return split(x, [i * least + min(i, longer) for i in range(1, count)], axis)


def hsplit(x: Value, indices_or_sections: Ints) -> list[Tensor]:
    return split(x, indices_or_sections, 0 if ndim(x) == 1 else 1)


def vsplit(x: Value, indices_or_sections: Ints) -> list[Tensor]:
    return split(x, indices_or_sections, 0)


def dsplit(x: Value, indices_or_sections: Ints) -> list[Tensor]:
    return split(x, indices_or_sections, 2)


def tile(x: Value, repeats: Ints) -> Tensor:
    return engine.tile(tensor(x), ints(repeats))


def repeat(x: Value, repeats: Ints, axis: int | None = None) -> Tensor:
    x, axis = (ravel(x), 0) if axis is None else (tensor(x), axis)
    counts = ints(repeats)
    if len(counts) == 1:
        return engine.repeat(x, counts[0], axis)
    if len(counts) != x.shape[axis_index("repeat", axis, x.ndim)] or min(counts, default=0) < 0:
        raise ValueError(f"repeat: the counts {counts} do not suit axis {axis} of shape {x.shape}.")
    sources = [index for index, count in enumerate(counts) for _ in range(count)]
    return engine.take(x, convert_to_tensor(sources, "int32"), axis)


def pad(
    x: Value, pad_width: Value, mode: str = "constant", constant_values: Value | None = None
) -> Tensor:
    x = tensor(x)
    if constant_values is not None and mode != "constant":
        raise ValueError(
            "Argument `constant_values` can only be provided when `mode == 'constant'`. Received: "
            f"mode={mode}"
        )
    nested = isinstance(pad_width, (list, tuple))
    widths = [n for pair in pad_width for n in ints(pair)] if nested else ints(pad_width)
    if len(widths) <= 2:
        widths = (widths * 2)[:2] * x.ndim
    fill = 0 if constant_values is None else operand(constant_values)
    if isinstance(fill, Tensor):
        fill = engine.cast(fill, x.dtype)
    return engine.pad(x, widths[::2], widths[1::2], choice("pad", "mode", mode, _PAD_MODES), fill)


def _indices(indices: Value) -> Tensor:
    indices = tensor(indices)
    return indices if "int" in indices.dtype else convert_to_tensor(indices, "int32")


def take(x: Value, indices: Value, axis: int | None = None) -> Tensor:
    return engine.take(ravel(x) if axis is None else tensor(x), _indices(indices), axis or 0)


def take_along_axis(x: Value, indices: Value, axis: int | None = None) -> Tensor:
    if axis is None:
        return engine.take_along_axis(ravel(x), ravel(_indices(indices)), 0)
    return engine.take_along_axis(tensor(x), _indices(indices), axis)


def diagonal(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    steps = engine.iota([max(min(x.shape[-2] - row, x.shape[-1] - column), 0)], 0, "int32")
    return engine.gather(x, [steps + row, steps + column], x.ndim - 2)


def diagflat(x: Value, k: int = 0) -> Tensor:
    x = ravel(x)
    side, steps = x.size + abs(k), engine.iota([x.size], 0, "int32")
    blank = engine.full([side, side], 0, x.dtype)
    return engine.scatter(
        blank, [steps + max(-k, 0), steps + max(k, 0)], x, engine.Combine.REPLACE, 0
    )


def diag(x: Value, k: int = 0) -> Tensor:
    x = tensor(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: expected a vector or a matrix, but the shape is {x.shape}.")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def diff(a: Value, n: int = 1, axis: int = -1) -> Tensor:
    x = tensor(a)
    if n < 0:
        raise ValueError(f"diff: order `n` must be non-negative. Received: n={n}")
    leading = [(None, None, 1)] * axis_index("diff", axis, x.ndim)
    difference = engine.not_equal if x.dtype == "bool" else engine.subtract
    for _ in range(n):
        x = difference(
            engine.slice(x, [*leading, (1, None, 1)]), engine.slice(x, [*leading, (None, -1, 1)])
        )
    return x


def view(x: Value, dtype: DType = None) -> Tensor:
    return tensor(x) if dtype is None else engine.bitcast(tensor(x), dtype_name(dtype))

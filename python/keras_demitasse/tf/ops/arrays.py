"""Rearranging, joining and splitting tensors."""

import itertools
import math
from typing import Any

import demitasse._engine as engine
from demitasse._engine import PadMode, Tensor
from keras_demitasse.src.compat import scopes
from keras_demitasse.src.convert import Ints, Value, axis_index, choice
from keras_demitasse.src.ops import complex_numbers, core
from keras_demitasse.src.ops import numpy as ops
from keras_demitasse.tf.table import COMPLEX_OPS, OPS, op
from keras_demitasse.tf.types import TensorShape
from keras_demitasse.tf.values import (
    as_tensor,
    axes,
    cast,
    get_shape,
    integer,
    integers,
    operands,
    promoted,
    tensor,
)

_PAD_MODES = {mode.name: mode for mode in (PadMode.CONSTANT, PadMode.REFLECT, PadMode.SYMMETRIC)}

OPS |= {
    "identity": lambda input: ops.copy(tensor(input)),
    "identity_n": lambda input: [ops.copy(tensor(x)) for x in input],
    "stop_gradient": lambda input: core.stop_gradient(tensor(input)),
    "expand_dims": lambda input, axis: ops.expand_dims(tensor(input), integer(axis)),
    "broadcast_to": lambda input, shape: ops.broadcast_to(tensor(input), integers(shape)),
    "reverse": lambda tensor, axis: ops.flip(as_tensor(tensor), integers(axis)),
    "unstack": lambda value, num=None, axis=0: core.unstack(tensor(value), num, integer(axis)),
    "meshgrid": lambda *args, indexing="xy": ops.meshgrid(*map(tensor, args), indexing=indexing),
}


def _check_length(op: str, argument: str, values: list[Any], expected: int) -> None:
    if len(values) != expected:
        raise ValueError(f"{op}: `{argument}` must have {expected} entries, but is {values}.")


@op("squeeze")
def squeeze(input: Value, axis: Ints = None) -> Tensor:
    x = tensor(input)
    unique_axes = {axis_index("squeeze", index, x.ndim) for index in axes(axis) or ()}
    return ops.squeeze(x, sorted(unique_axes) or None)


@op("transpose")
def transpose(a: Value, perm: Ints = None, conjugate: bool = False) -> Tensor:
    x, order = tensor(a), axes(perm)
    if order is not None:
        _check_length("transpose", "perm", order, x.ndim)
    return ops.transpose(x, order)


@op("roll")
def roll(input: Value, shift: Ints, axis: Ints) -> Tensor:
    _check_length("roll", "shift", integers(shift), len(integers(axis)))
    return ops.roll(tensor(input), integers(shift), integers(axis))


@op("tile")
def tile(input: Value, multiples: Ints) -> Tensor:
    x, counts = tensor(input), integers(multiples)
    _check_length("tile", "multiples", counts, x.ndim)
    return ops.tile(x, counts)


@op("repeat")
def repeat(input: Value, repeats: Ints, axis: int | None = None) -> Tensor:
    x = tensor(input)
    return ops.repeat(x if x.ndim else ops.ravel(x), integers(repeats), axis)


@op("concat")
def concat(values: Value, axis: Ints) -> Tensor:
    parts = promoted(values) if isinstance(values, (list, tuple)) else [tensor(values)]
    return ops.copy(parts[0]) if len(parts) == 1 else ops.concatenate(parts, integer(axis))


@op("stack")
def stack(values: Value, axis: int = 0) -> Tensor:
    if type(values) is Tensor and integer(axis) != 0:
        raise TypeError(f"stack: with axis={axis}, `values` must be a list, not one tensor.")
    if hasattr(values, "dtype"):
        x = tensor(values)
        return engine.moveaxis(x, 0, integer(axis)) if integer(axis) else x
    parts = list(values)
    return ops.stack(promoted(parts), integer(axis)) if parts or axis else tensor(parts)


def _get_block_shape(op: str, x: Tensor, block_size: int, data_format: str) -> tuple[int, ...]:
    if x.ndim != 4 or block_size < 2:
        raise ValueError(
            f"{op}: expected a tensor of rank 4 and a `block_size` of at least 2, but received "
            f"shape {x.shape} and block_size={block_size}."
        )
    order = choice(op, "data_format", data_format, {"NHWC": (0, 1, 2, 3), "NCHW": (0, 2, 3, 1)})
    return tuple(x.shape[axis] for axis in order)


def _swap_blocks(x: Tensor, data_format: str, blocks: list[int], shape: list[int]) -> Tensor:
    channel_axis = data_format.index("C")
    split = engine.reshape(engine.moveaxis(x, channel_axis, -1), blocks)
    return engine.moveaxis(engine.reshape(engine.swapaxes(split, 2, 3), shape), -1, channel_axis)


@op("nn.depth_to_space")
def depth_to_space(input: Value, block_size: int, data_format: str = "NHWC") -> Tensor:
    x, n = tensor(input), block_size
    batch, height, width, channels = _get_block_shape("depth_to_space", x, n, data_format)
    if channels % n**2:
        raise ValueError(f"depth_to_space: {channels} channels are not divisible by {n}**2.")
    depth = channels // n**2
    blocks = [batch, height, width, n, n, depth]
    return _swap_blocks(x, data_format, blocks, [batch, height * n, width * n, depth])


@op("nn.space_to_depth")
def space_to_depth(input: Value, block_size: int, data_format: str = "NHWC") -> Tensor:
    x, n = tensor(input), block_size
    batch, height, width, channels = _get_block_shape("space_to_depth", x, n, data_format)
    if height % n or width % n:
        raise ValueError(f"space_to_depth: {height} by {width} pixels are not divisible by {n}.")
    blocks = [batch, height // n, n, width // n, n, channels]
    return _swap_blocks(x, data_format, blocks, [batch, height // n, width // n, channels * n**2])


@op("reshape")
def reshape(tensor: Value, shape: Ints) -> Tensor:
    x, sizes = as_tensor(tensor), integers(shape)
    if scopes.infers_shapes() and min(sizes, default=0) >= 0:
        # A script may spell its batch size out, which a placeholder does not have.
        x = x if x.size == math.prod(sizes) else engine.full(sizes, 0, x.dtype)
    if 0 in sizes and sizes.count(-1) == 1:  # The -1 is inferred from the nonzero sizes.
        known_count = math.prod(size for size in sizes if size > 0)
        sizes[sizes.index(-1)] = math.prod(filter(None, x.shape)) // known_count
    return ops.reshape(x, sizes)


@op("split")
def split(value: Value, num_or_size_splits: Ints, axis: int = 0, num: Ints = None) -> list[Tensor]:
    x, sizes = tensor(value), integers(num_or_size_splits)
    axis = axis_index("split", integer(axis), x.ndim)
    if not get_shape(num_or_size_splits):
        return ops.split(x, sizes[0], axis)
    if num is not None:
        _check_length("split", "num_or_size_splits", sizes, integer(num))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"split: the sizes {sizes} do not add up to axis {axis} of {x.shape}.")
    return ops.split(x, list(itertools.accumulate(sizes[:-1])), axis)


@op("pad")
def pad(
    tensor: Value, paddings: Ints, mode: str = "CONSTANT", constant_values: Value = 0
) -> Tensor:
    x, fill = operands(
        tensor if isinstance(tensor, (list, tuple)) else as_tensor(tensor), constant_values
    )
    x = as_tensor(x)
    pairs = [integers(pair) for pair in paddings]
    if len(pairs) != x.ndim or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise ValueError(
            f"pad: `paddings` must have two non-negative sizes for each axis of {x.shape}, but is "
            f"{pairs}."
        )
    before, after = ([pair[side] for pair in pairs] for side in range(2))
    kind = choice("pad", "mode", mode.upper(), _PAD_MODES)
    # A reflection does not repeat the edge.
    limits = [size - (kind == PadMode.REFLECT) for size in x.shape]
    if kind != PadMode.CONSTANT and any(
        max(pair) > max(limit, 0) for pair, limit in zip(pairs, limits, strict=True)
    ):
        raise ValueError(f"pad: with mode={mode!r}, `paddings` {pairs} must not exceed {limits}.")
    fill = engine.stop_gradient(fill) if type(fill) is Tensor else fill
    return cast(engine.pad(x, before, after, kind, fill), x.dtype)


@op("ensure_shape")
def ensure_shape(x: Value, shape: Any) -> Tensor:
    TensorShape(get_shape(x)).assert_is_compatible_with(shape)
    return tensor(x)


@op("reverse_sequence")
def reverse_sequence(
    input: Value, seq_lengths: Value, seq_axis: int | None = None, batch_axis: int | None = None
) -> Tensor:
    x, lengths, batch_axis = tensor(input), tensor(seq_lengths), batch_axis or 0
    valid_axes = range(x.ndim)
    if seq_axis is None or seq_axis == batch_axis or not {seq_axis, batch_axis} <= {*valid_axes}:
        raise ValueError(
            f"reverse_sequence: seq_axis={seq_axis} and batch_axis={batch_axis} must be two "
            f"different axes in [0, {x.ndim})."
        )
    if lengths.shape != (x.shape[batch_axis],):
        raise ValueError(
            f"reverse_sequence: `seq_lengths` has shape {lengths.shape}, but the batch has "
            f"{x.shape[batch_axis]} rows."
        )
    if x.size == 0:
        return x
    step_count = x.shape[seq_axis]
    lengths = engine.check_range("tf.reverse_sequence(seq_lengths)", lengths, step_count + 1)
    lengths = engine.reshape(lengths, [-1 if axis == batch_axis else 1 for axis in valid_axes])
    steps = engine.iota([step_count if i == seq_axis else 1 for i in valid_axes], seq_axis, "int32")
    indices = engine.where(steps < lengths, lengths - 1 - steps, steps)
    return engine.take_along_axis(x, indices, seq_axis)


for _name in (
    *("reshape", "expand_dims", "squeeze", "broadcast_to", "reverse", "roll", "tile", "repeat"),
    *("concat", "stack", "unstack", "split", "identity", "stop_gradient"),
):
    COMPLEX_OPS[_name] = complex_numbers.partwise(OPS[_name])
COMPLEX_OPS["transpose"] = lambda a, perm=None, conjugate=False: complex_numbers.partwise(
    transpose
)(ops.conj(a) if conjugate else a, perm)

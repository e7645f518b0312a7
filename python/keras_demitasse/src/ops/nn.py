"""Activations, convolutions, pooling, normalisation, losses and attention."""

import math
from collections.abc import Callable

import demitasse._engine as engine
from demitasse._engine import Layout, Padding, Tensor
from keras_demitasse.src.compat.names import standardize_data_format
from keras_demitasse.src.convert import (
    DType,
    Ints,
    Value,
    axes_of,
    choice,
    convert_to_tensor,
    dtype_name,
    floating,
    ints,
    optional_tensor,
    tensor,
    widened,
)
from keras_demitasse.src.ops.composites import along_axes
from keras_demitasse.src.padding import padding_among

_LAYOUTS = {"channels_last": Layout.CHANNELS_LAST, "channels_first": Layout.CHANNELS_FIRST}
_PADDINGS = {"valid": Padding([], [], False), "same": Padding([], [], True)}


def _activation(op: Callable[[Tensor], Tensor]) -> Callable[[Value], Tensor]:
    def activation(x: Value) -> Tensor:
        return op(tensor(x))

    return activation


hard_sigmoid = _activation(engine.hard_sigmoid)
hard_silu = _activation(engine.hard_silu)
hard_tanh = _activation(engine.hard_tanh)
log_sigmoid = _activation(engine.log_sigmoid)
relu = _activation(engine.relu)
relu6 = _activation(engine.relu6)
selu = _activation(engine.selu)
sigmoid = _activation(engine.sigmoid)
silu = _activation(engine.silu)
softplus = _activation(engine.softplus)
softsign = _activation(engine.softsign)
sparse_plus = _activation(engine.sparse_plus)
sparse_sigmoid = _activation(engine.sparse_sigmoid)
tanh = _activation(engine.tanh)
tanh_shrink = _activation(engine.tanh_shrink)


def soft_shrink(x: Value, threshold: float = 0.5) -> Tensor:
    return engine.soft_shrink(tensor(x), float(threshold))


def hard_shrink(x: Value, threshold: float = 0.5) -> Tensor:
    return engine.hard_shrink(tensor(x), float(threshold))


def squareplus(x: Value, b: float = 4) -> Tensor:
    return engine.squareplus(tensor(x), float(b))


def leaky_relu(x: Value, negative_slope: Value = 0.2) -> Tensor:
    x = tensor(x)
    if isinstance(negative_slope, (int, float)):
        return engine.leaky_relu(x, negative_slope)
    return engine.where(x > 0, x, x * convert_to_tensor(negative_slope, x.dtype))


def elu(x: Value, alpha: float = 1.0) -> Tensor:
    return engine.elu(tensor(x), float(alpha))


def celu(x: Value, alpha: float = 1.0) -> Tensor:
    return engine.celu(tensor(x), float(alpha))


def gelu(x: Value, approximate: bool = True) -> Tensor:
    return engine.gelu(tensor(x), bool(approximate))


def glu(x: Value, axis: int = -1) -> Tensor:
    return engine.glu(tensor(x), axis)


def threshold(x: Value, threshold: float, default_value: float) -> Tensor:
    return engine.threshold(tensor(x), float(threshold), float(default_value))


def softmax(x: Value, axis: Ints = -1) -> Tensor:
    return engine.softmax(tensor(x), axes_of(axis))


def log_softmax(x: Value, axis: Ints = -1) -> Tensor:
    return engine.log_softmax(tensor(x), axes_of(axis))


def sparsemax(x: Value, axis: int = -1) -> Tensor:
    return engine.sparsemax(tensor(x), axis)


def _layout(data_format: str | None) -> Layout:
    return _LAYOUTS[standardize_data_format(data_format)]


def _padding(op: str, padding: str) -> Padding:
    return choice(op, "padding", str(padding).lower(), _PADDINGS)


def _per_axis(values: Ints, rank: int) -> list[int]:
    values = ints(values)
    return values * rank if len(values) == 1 else values


def _pool_options(
    op: str, strides: Ints, padding: str, data_format: str | None
) -> engine.PoolOptions:
    return engine.PoolOptions(
        [] if strides is None else ints(strides), _padding(op, padding), _layout(data_format)
    )


def max_pool(
    inputs: Value,
    pool_size: Ints,
    strides: Ints = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    options = _pool_options("max_pool", strides, padding, data_format)
    return engine.max_pool(tensor(inputs), ints(pool_size), options)


def average_pool(
    inputs: Value,
    pool_size: Ints,
    strides: Ints = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    options = _pool_options("average_pool", strides, padding, data_format)
    return engine.average_pool(tensor(inputs), ints(pool_size), options)


def _adaptive_pool(
    reduce: Callable[[Tensor, list[int], bool], Tensor],
    x: Tensor,
    output_size: Ints,
    data_format: str | None,
) -> Tensor:
    first_axis = 1 if _layout(data_format) == Layout.CHANNELS_LAST else 2
    for axis, count in enumerate(_per_axis(output_size, x.ndim - 2), first_axis):
        extent, leading = x.shape[axis], [(None, None, 1)] * axis
        bins = [(i * extent // count, -(-(i + 1) * extent // count), 1) for i in range(count)]
        x = engine.concatenate(
            [reduce(engine.slice(x, [*leading, span]), [axis], True) for span in bins], axis
        )
    return x


def adaptive_average_pool(
    inputs: Value, output_size: Ints, data_format: str | None = None
) -> Tensor:
    x = floating(inputs)
    return engine.cast(_adaptive_pool(engine.mean, widened(x), output_size, data_format), x.dtype)


def adaptive_max_pool(inputs: Value, output_size: Ints, data_format: str | None = None) -> Tensor:
    return _adaptive_pool(engine.max, tensor(inputs), output_size, data_format)


def conv(
    inputs: Value,
    kernel: Value,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
) -> Tensor:
    x, kernel, layout = tensor(inputs), tensor(kernel), _layout(data_format)
    groups = 1  # Where the shapes make no sense, the engine says why.
    if x.ndim >= 3 and kernel.ndim == x.ndim and kernel.shape[-2] > 0:
        channels = x.shape[-1 if layout == Layout.CHANNELS_LAST else 1]
        if channels > 0 and channels % kernel.shape[-2] == 0:
            groups = channels // kernel.shape[-2]
    options = engine.ConvOptions(
        ints(strides), _padding("conv", padding), ints(dilation_rate), groups, layout
    )
    return engine.conv(x, kernel, options)


def depthwise_conv(
    inputs: Value,
    kernel: Value,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
) -> Tensor:
    options = engine.ConvOptions(
        ints(strides),
        _padding("depthwise_conv", padding),
        ints(dilation_rate),
        1,
        _layout(data_format),
    )
    return engine.depthwise_conv(tensor(inputs), tensor(kernel), options)


def separable_conv(
    inputs: Value,
    depthwise_kernel: Value,
    pointwise_kernel: Value,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
) -> Tensor:
    spread = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(spread, pointwise_kernel, data_format=data_format)


def conv_transpose(
    inputs: Value,
    kernel: Value,
    strides: Ints = 1,
    padding: str = "valid",
    output_padding: Ints = None,
    data_format: str | None = None,
    dilation_rate: Ints = 1,
) -> Tensor:
    x, kernel = tensor(inputs), tensor(kernel)
    rank = kernel.ndim - 2
    dilations, crop = _per_axis(dilation_rate, rank), _padding("conv_transpose", padding)
    extra = [] if output_padding is None else _per_axis(output_padding, rank)
    if extra and crop is _PADDINGS["same"]:
        # Keras then crops the even part of the window, less the output padding, from both ends.
        windows = [(n - 1) * d + 1 for n, d in zip(kernel.shape[:-2], dilations, strict=True)]
        totals = [window - window % 2 - more for window, more in zip(windows, extra, strict=True)]
        extra, totals = [max(-n, 0) for n in totals], [max(n, 0) for n in totals]
        crop = Padding([n // 2 for n in totals], [n - n // 2 for n in totals], False)
    options = engine.ConvOptions(ints(strides), crop, dilations, 1, _layout(data_format))
    return engine.conv_transpose(x, kernel, options, extra)


def one_hot(
    x: Value, num_classes: int, axis: int = -1, dtype: DType = None, sparse: bool = False
) -> Tensor:
    indices = convert_to_tensor(x, sparse=sparse)
    if "int" not in indices.dtype:
        indices = convert_to_tensor(indices, "int32")
    return engine.one_hot(indices, ints(num_classes)[0], axis, dtype_name(dtype))


def multi_hot(
    x: Value, num_classes: int, axis: int = -1, dtype: DType = None, sparse: bool = False
) -> Tensor:
    x = tensor(x)
    return engine.max(one_hot(x, num_classes, axis, dtype, sparse), [1 if x.ndim > 1 else 0], False)


def categorical_crossentropy(
    target: Value, output: Value, from_logits: bool = False, axis: int = -1
) -> Tensor:
    return engine.categorical_crossentropy(tensor(target), tensor(output), bool(from_logits), axis)


def sparse_categorical_crossentropy(
    target: Value, output: Value, from_logits: bool = False, axis: int = -1
) -> Tensor:
    labels, prediction = tensor(target), tensor(output)
    if labels.ndim == prediction.ndim > 0 and labels.shape[axis] == 1:
        labels = engine.squeeze(labels, [axis])
    if (padding := padding_among(labels, prediction, axis)) is not None:
        labels = engine.where(padding, 0, labels)
    losses = engine.sparse_categorical_crossentropy(labels, prediction, bool(from_logits), axis)
    return losses if padding is None else engine.where(padding, 0, losses)


def binary_crossentropy(target: Value, output: Value, from_logits: bool = False) -> Tensor:
    return engine.binary_crossentropy(tensor(target), tensor(output), bool(from_logits))


def moments(
    x: Value, axes: Ints, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """With one device, `synchronized` changes nothing."""
    mean, variance = engine.moments(tensor(x), axes_of(axes), bool(keepdims))
    return mean, variance


def batch_normalization(
    x: Value,
    mean: Value,
    variance: Value,
    axis: int,
    offset: Value | None = None,
    scale: Value | None = None,
    epsilon: float = 1e-3,
) -> Tensor:
    x = tensor(x)
    mean, variance, offset, scale = (
        along_axes("batch_normalization", weight, x, [axis])
        for weight in (mean, variance, offset, scale)
    )
    return engine.batch_norm(x, tensor(mean), tensor(variance), offset, scale, epsilon)


def psnr(x1: Value, x2: Value, max_val: Value) -> Tensor:
    a, b = floating(x1), floating(x2)
    if a.shape != b.shape:
        raise ValueError(f"psnr: input shapes {a.shape} and {b.shape} must match.")
    error = engine.mean(engine.square(widened(a) - widened(b)), None, False)
    decibels = 20 * engine.log10(floating(max_val)) - 10 * engine.log10(error)
    return engine.cast(decibels, engine.result_type([a, b]))


def dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """The engine picks its own algorithm, whatever `flash_attention` asks for."""
    return engine.dot_product_attention(
        tensor(query),
        tensor(key),
        tensor(value),
        optional_tensor(bias),
        None if mask is None else convert_to_tensor(mask, "bool"),
        None if scale is None else float(scale),
        bool(is_causal),
        attn_logits_soft_cap,
    )


def _patch_positions(
    size: Ints, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> tuple[list[Tensor], list[int]]:
    """Rows and columns of a padded image, as [window rows, window columns, rows, columns]."""
    margins = _per_axis(padding, 2)
    settings = zip(
        _per_axis(size, 2),
        _per_axis(kernel_size, 2),
        _per_axis(dilation, 2),
        margins,
        _per_axis(stride, 2),
        strict=True,
    )
    positions = []
    for axis, (extent, window, spacing, margin, step) in enumerate(settings):
        count = (extent + 2 * margin - spacing * (window - 1) - 1) // step + 1
        shape = [1, 1, 1, 1]
        shape[axis], shape[axis + 2] = window, count
        positions.append(
            engine.iota(shape, axis, "int32") * spacing
            + engine.iota(shape, axis + 2, "int32") * step
        )
    return positions, margins


def unfold(
    input: Value, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    x = tensor(input)
    positions, margins = _patch_positions(x.shape[2:], kernel_size, dilation, padding, stride)
    padded = engine.pad(x, [0, 0, *margins], [0, 0, *margins], engine.PadMode.CONSTANT, 0)
    patches = engine.gather(padded, positions, 2)
    return engine.reshape(patches, [x.shape[0], math.prod(patches.shape[1:4]), -1])


def fold(
    x: Value,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    x, (height, width) = tensor(x), _per_axis(output_size, 2)
    (rows, columns), (top, left) = _patch_positions(
        output_size, kernel_size, dilation, padding, stride
    )
    patches = engine.reshape(x, [x.shape[0], -1, *map(max, rows.shape, columns.shape)])
    canvas = engine.full([*patches.shape[:2], height + 2 * top, width + 2 * left], 0, x.dtype)
    summed = engine.scatter(canvas, [rows, columns], patches, engine.Combine.ADD, 2)
    return summed[:, :, top : top + height, left : left + width]


def depth_to_space(x: Value, block_size: int, data_format: str = "channels_last") -> Tensor:
    x, n = tensor(x), block_size
    if _layout(data_format) == Layout.CHANNELS_LAST:
        batch, height, width, _ = x.shape
        blocks = engine.swapaxes(engine.reshape(x, [batch, height, width, n, n, -1]), 2, 3)
        return engine.reshape(blocks, [batch, height * n, width * n, -1])
    batch, _, height, width = x.shape
    blocks = engine.transpose(
        engine.reshape(x, [batch, -1, n, n, height, width]), [0, 1, 4, 2, 5, 3]
    )
    return engine.reshape(blocks, [batch, -1, height * n, width * n])


def space_to_depth(x: Value, block_size: int, data_format: str = "channels_last") -> Tensor:
    x, n = tensor(x), block_size
    if _layout(data_format) == Layout.CHANNELS_LAST:
        batch, height, width, channels = x.shape
        blocks = engine.reshape(x, [batch, height // n, n, width // n, n, channels])
        return engine.reshape(engine.swapaxes(blocks, 2, 3), [batch, height // n, width // n, -1])
    batch, channels, height, width = x.shape
    blocks = engine.reshape(x, [batch, channels, height // n, n, width // n, n])
    return engine.reshape(
        engine.transpose(blocks, [0, 1, 3, 5, 2, 4]), [batch, -1, height // n, width // n]
    )


def ctc_loss(
    target: Value, output: Value, target_length: Value, output_length: Value, mask_index: int = 0
) -> Tensor:
    labels, logits = tensor(target), tensor(output)
    if (padding := padding_among(labels, logits, -1)) is not None:
        labels = engine.where(padding, mask_index, labels)
    return engine.ctc_loss(labels, logits, tensor(target_length), tensor(output_length), mask_index)


def ctc_decode(
    inputs: Value,
    sequence_lengths: Value,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, ...]:
    given = tensor(inputs), tensor(sequence_lengths), -1 if mask_index is None else mask_index
    if strategy == "greedy":
        return tuple(engine.ctc_greedy_decode(*given, bool(merge_repeated)))
    if strategy == "beam_search":
        return tuple(engine.ctc_beam_search(*given, beam_width, top_paths))
    raise ValueError(f"ctc_decode: Invalid strategy {strategy!r}: not 'greedy' or 'beam_search'.")

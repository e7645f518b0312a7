"""Convolutions and pooling."""

import math
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Padding, Tensor
from keras_demitasse.src.compat import scopes
from keras_demitasse.src.convert import FLOATS, Ints, Value, choice
from keras_demitasse.tf.arguments import check_rank, convert_with_rank
from keras_demitasse.tf.ops.windows import Windows, is_channels_first, parse_sizes
from keras_demitasse.tf.table import OPS, Op, op, require
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import cast, integers, promoted


def _parse_windows(
    kernel: Tensor, rank: int | None, strides: Ints, padding: Any, data_format: Any, dilations: Ints
) -> Windows:
    check_rank("filters", kernel.shape, *((3, 5) if rank is None else (rank + 2, rank + 2)))
    require(0 not in kernel.shape[:-2], "an empty window")
    strides = parse_sizes("strides", strides, kernel.ndim - 2, data_format)
    dilations = parse_sizes("dilations", dilations, kernel.ndim - 2, data_format)
    return Windows(list(kernel.shape[:-2]), strides, dilations, padding, data_format)


def _count_groups(channel_count: int, kernel: Tensor) -> int:
    """If the channels do not divide, the engine raises."""
    return max(channel_count // max(kernel.shape[-2], 1), 1)


def _convolve(function: Op, x: Tensor, kernel: Tensor, windows: Windows) -> Tensor:
    check_rank("input", x.shape, kernel.ndim)
    if x.ndim > kernel.ndim:
        batch_shape, inner_shape = x.shape[: 1 - kernel.ndim], x.shape[1 - kernel.ndim :]
        rows = engine.reshape(x, [math.prod(batch_shape), *inner_shape])
        y = _convolve(function, rows, kernel, windows)
        return engine.reshape(y, [*batch_shape, *y.shape[1:]])
    if x.dtype not in FLOATS:
        return _convolve_integers(function, x, kernel, windows)
    channel_count = x.shape[1 if is_channels_first(windows.data_format) else -1]
    group_count = _count_groups(channel_count, kernel) if function is engine.conv else 1

    def convolve(x: Tensor, padding: Padding) -> Tensor:
        geometry = windows.strides, padding, windows.dilations
        return function(x, kernel, engine.ConvOptions(*geometry, group_count, windows.layout))

    return windows.apply(convolve, x)


def _convolve_integers(function: Op, x: Tensor, kernel: Tensor, windows: Windows) -> Tensor:
    """float64 holds the sums of products of 16-bit halves exactly. The result wraps around."""
    require(as_dtype(x.dtype).size <= 4, f"dtype {x.dtype}")

    def convolve(a: Tensor, b: Tensor) -> Tensor:
        return cast(_convolve(function, cast(a, "float64"), cast(b, "float64"), windows), "int64")

    (x_high, x_low), (kernel_high, kernel_low) = (
        (engine.right_shift(wide, 16), engine.bitwise_and(wide, 0xFFFF))
        for wide in (cast(x, "int64"), cast(kernel, "int64"))
    )
    middle = engine.add(convolve(x_high, kernel_low), convolve(x_low, kernel_high))
    return cast(engine.add(engine.left_shift(middle, 16), convolve(x_low, kernel_low)), x.dtype)


def _convolve_with_rank(rank: int | None, input: Value, filters: Value, *options: Any) -> Tensor:
    x, kernel = promoted([input, filters])
    return _convolve(engine.conv, x, kernel, _parse_windows(kernel, rank, *options))


def _convolve_atrous(rank: int | None, input: Value, filters: Value, *options: Any) -> Tensor:
    x, kernel = promoted([input, filters])
    windows = _parse_windows(kernel, rank, *options).drop_nonspatial_padding()
    return _convolve(engine.conv, x, kernel, windows)


def _make_convolution(rank: int, default_format: str) -> Op:
    return lambda input, filters, strides, padding, data_format=default_format, dilations=None: (
        _convolve_with_rank(rank, input, filters, strides, padding, data_format, dilations)
    )


@op("nn.convolution")
def convolution(
    input: Value,
    filters: Value,
    strides: Ints = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Ints = None,
) -> Tensor:
    return _convolve_atrous(None, input, filters, strides, padding, data_format, dilations)


@op("nn.atrous_conv2d")
def atrous_conv2d(value: Value, filters: Value, rate: Ints, padding: str) -> Tensor:
    x = convert_with_rank("value", value, 4, 4)
    return _convolve_atrous(2, x, filters, 1, padding, None, rate)


@op("nn.depthwise_conv2d")
def depthwise_conv2d(
    input: Value,
    filter: Value,
    strides: Ints,
    padding: Any,
    data_format: str | None = None,
    dilations: Ints = None,
) -> Tensor:
    x, kernel = promoted([input, filter])
    check_rank("input", x.shape, 4, 4)
    windows = _parse_windows(kernel, 2, strides, padding, data_format, dilations)
    # TensorFlow warns, and applies the strides within each phase of the dilation.
    require(min(max(windows.strides), max(windows.dilations)) == 1, "both strides and dilations")
    return _convolve(engine.depthwise_conv, x, kernel, windows.drop_nonspatial_padding())


@op("nn.separable_conv2d")
def separable_conv2d(
    input: Value,
    depthwise_filter: Value,
    pointwise_filter: Value,
    strides: Ints,
    padding: Any,
    data_format: str | None = None,
    dilations: Ints = None,
) -> Tensor:
    y = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    y, kernel = promoted([y, pointwise_filter])
    if kernel.shape[:2] != (1, 1):
        raise ValueError(f"`pointwise_filter` must be 1x1, got shape {kernel.shape}.")
    return _convolve_with_rank(2, y, kernel, 1, "VALID", data_format, 1)


def _convolve_transposed(x: Tensor, kernel: Tensor, shape: list[int], windows: Windows) -> Tensor:
    """The gradient of a convolution with respect to its input, which has `shape`."""
    check_rank("input", x.shape, kernel.ndim, kernel.ndim)
    channel_axis = 1 if is_channels_first(windows.data_format) else -1
    group_count = _count_groups(shape[channel_axis], kernel) if len(shape) == x.ndim else 1
    if (
        len(shape) != x.ndim
        or (shape[0] != x.shape[0] and not scopes.infers_shapes())
        or shape[channel_axis] != group_count * kernel.shape[-2]
        or windows.count_windows(shape) != [x.shape[axis] for axis in windows.axes]
    ):
        raise ValueError(
            f"`output_shape` {shape} does not fit the input of shape {x.shape}, with filters of "
            f"shape {kernel.shape}, strides {windows.strides} and padding {windows.padding!r}."
        )
    if any(x.shape[axis] == 0 for axis in windows.axes):
        return engine.broadcast_to(
            engine.sum(x * engine.sum(kernel, None, False), None, False), shape
        )
    before, after, extra = [], [], []
    geometry = windows.axes, windows.compute_padding(shape), windows.spans, windows.strides
    for axis, (low, _), span, stride in zip(*geometry, strict=True):
        surplus = (x.shape[axis] - 1) * stride + span - low - shape[axis]
        before.append(low)
        after.append(max(surplus, 0))
        extra.append(max(-surplus, 0))
    options = engine.ConvOptions(
        windows.strides,
        Padding(before, after, False),
        windows.dilations,
        group_count,
        windows.layout,
    )
    return engine.conv_transpose(x, kernel, options, extra)


def _make_transposed_convolution(rank: int | None, default_format: str | None) -> Op:
    def convolve(
        input: Value,
        filters: Value,
        output_shape: Ints,
        strides: Ints,
        padding: Any = "SAME",
        data_format: str | None = default_format,
        dilations: Ints = None,
    ) -> Tensor:
        x, kernel = promoted([input, filters])
        windows = _parse_windows(kernel, rank, strides, padding, data_format, dilations)
        return _convolve_transposed(x, kernel, integers(output_shape), windows)

    return convolve


def _pool(function: Op, x: Tensor, windows: Windows) -> Tensor:
    if function is engine.average_pool and not isinstance(windows.padding, str):
        raise ValueError(f"`padding` must be 'SAME' or 'VALID', got {windows.padding!r}.")
    if max(windows.dilations) > 1:
        return _pool_dilated(function, x, windows)

    def pool(x: Tensor, padding: Padding) -> Tensor:
        options = engine.PoolOptions(windows.strides, padding, windows.layout)
        return function(x, windows.sizes, options)

    y = windows.apply(pool, x)
    if function is engine.max_pool and x.dtype in ("int64", "uint64"):
        # The engine has checked the arguments, but it pools these in float64.
        element_axes = [axis + index + 1 for index, axis in enumerate(windows.axes)]
        return engine.max(windows.gather(x, as_dtype(x.dtype).min), element_axes, False)
    return y


def _pool_dilated(function: Op, x: Tensor, windows: Windows) -> Tensor:
    """Lays the elements of each window side by side, and pools those."""
    require(isinstance(windows.padding, str), "both explicit padding and dilations")
    if windows.padding != "VALID":
        raise ValueError(f"`padding` must be 'VALID' with `dilations`, got {windows.padding!r}.")
    shape = list(x.shape)
    for axis, count, size in zip(
        windows.axes, windows.count_windows(x.shape), windows.sizes, strict=True
    ):
        shape[axis] = count * size
    rank = len(windows.sizes)
    adjacent = Windows(windows.sizes, windows.sizes, [1] * rank, "VALID", windows.data_format)
    return _pool(function, engine.reshape(windows.gather(x, 0), shape), adjacent)


def _pool_channels(x: Tensor, size: int, axis: int) -> Tensor:
    x = engine.moveaxis(x, axis, -1)
    if x.shape[-1] % size:
        raise ValueError(f"`ksize` {size} must divide the number of channels, {x.shape[-1]}.")
    rows = engine.reshape(x, [x.size // size, size, 1])
    y = _pool(engine.max_pool, rows, Windows([size], [size], [1], "VALID", None))
    return engine.moveaxis(engine.reshape(y, [*x.shape[:-1], x.shape[-1] // size]), -1, axis)


def _make_pooling(function: Op, rank: int | None, default_format: str | None) -> Op:
    def pool(
        input: Value, ksize: Ints, strides: Ints, padding: Any, data_format: Any = default_format
    ) -> Tensor:
        x = convert_with_rank("input", input, *((3, 5) if rank is None else (rank + 2, rank + 2)))
        sizes, channel_axis = integers(ksize), 1 if is_channels_first(data_format) else -1
        is_per_axis = len(sizes) == x.ndim and min(sizes) > 0 and sizes == integers(strides)
        pools_channels = is_per_axis and 1 < sizes[channel_axis] == math.prod(sizes)
        if function is engine.max_pool and pools_channels and padding in ("SAME", "VALID"):
            return _pool_channels(x, sizes[channel_axis], channel_axis)
        sizes = parse_sizes("ksize", sizes, x.ndim - 2, data_format)
        strides = parse_sizes("strides", strides, x.ndim - 2, data_format)
        return _pool(function, x, Windows(sizes, strides, [1] * len(sizes), padding, data_format))

    return pool


@op("nn.pool")
def pool(
    input: Value,
    window_shape: Ints,
    pooling_type: str,
    strides: Ints = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Ints = None,
) -> Tensor:
    functions = {"MAX": engine.max_pool, "AVG": engine.average_pool}
    function = choice("pool", "pooling_type", pooling_type, functions)
    rank = len(integers(window_shape))
    x = convert_with_rank("input", input, rank + 2, rank + 2)
    arguments = {"window_shape": window_shape, "strides": strides, "dilations": dilations}
    sizes, strides, dilations = (
        parse_sizes(*item, rank, data_format) for item in arguments.items()
    )
    return _pool(function, x, Windows(sizes, strides, dilations, padding, data_format))


for _rank, _format in enumerate(("NWC", "NHWC", "NDHWC"), 1):
    OPS[f"nn.conv{_rank}d"] = _make_convolution(_rank, _format)
    OPS[f"nn.conv{_rank}d_transpose"] = _make_transposed_convolution(_rank, _format)
    OPS[f"nn.max_pool{_rank}d"] = _make_pooling(engine.max_pool, _rank, _format)
    OPS[f"nn.avg_pool{_rank}d"] = _make_pooling(engine.average_pool, _rank, _format)
OPS |= {
    "nn.conv1d": lambda input, filters, stride, padding, data_format="NWC", dilations=None: (
        _convolve_with_rank(1, input, filters, stride, padding, data_format, dilations)
    ),
    "nn.conv_transpose": _make_transposed_convolution(None, None),
    "nn.atrous_conv2d_transpose": lambda value, filters, output_shape, rate, padding: OPS[
        "nn.conv2d_transpose"
    ](value, filters, output_shape, 1, padding, None, rate),
    "nn.max_pool": _make_pooling(engine.max_pool, None, None),
    "nn.avg_pool": _make_pooling(engine.average_pool, None, None),
}

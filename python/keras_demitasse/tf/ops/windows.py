"""The arguments of the ops that slide a window: layouts, strides, dilations and padding."""

import dataclasses
import re
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Layout, PadMode, Tensor
from keras_demitasse.src.convert import Ints
from keras_demitasse.tf.table import Op, require
from keras_demitasse.tf.values import integers, take_range

_DATA_FORMAT = re.compile(r"NC.*|N.*C")


def is_channels_first(data_format: str | None) -> bool:
    if data_format is not None and not _DATA_FORMAT.fullmatch(data_format):
        raise ValueError(f"`data_format` must be 'N...C' or 'NC...', got {data_format!r}.")
    return data_format is not None and data_format.startswith("NC")


def _get_spatial_entries(values: list[Any], data_format: str | None) -> tuple[list[Any], list[Any]]:
    """The entries of the spatial axes, and those of the batch and the channels."""
    if is_channels_first(data_format):
        return values[2:], values[:2]
    return values[1:-1], [values[0], values[-1]]


def parse_sizes(name: str, values: Ints, rank: int, data_format: str | None) -> list[int]:
    """TensorFlow takes one size, one for each of `rank` spatial axes, or one for every axis."""
    sizes = integers(1 if values is None else values)
    if len(sizes) not in (1, rank, rank + 2) or min(sizes) < 1:
        raise ValueError(f"`{name}` must have 1, {rank} or {rank + 2} positive sizes, got {sizes}.")
    if len(sizes) < rank + 2:
        return sizes * (rank // len(sizes))
    sizes, others = _get_spatial_entries(sizes, data_format)
    require(others == [1, 1], f"`{name}` above 1 for the batch or the channels")
    return sizes


@dataclasses.dataclass
class Windows:
    """Each list has an entry for each spatial axis."""

    sizes: list[int]
    strides: list[int]
    dilations: list[int]
    padding: Any
    data_format: str | None

    @property
    def layout(self) -> Layout:
        return (
            Layout.CHANNELS_FIRST if is_channels_first(self.data_format) else Layout.CHANNELS_LAST
        )

    @property
    def axes(self) -> range:
        first_axis = 2 if is_channels_first(self.data_format) else 1
        return range(first_axis, first_axis + len(self.sizes))

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * rate + 1 for n, rate in zip(self.sizes, self.dilations, strict=True)]

    def drop_nonspatial_padding(self) -> "Windows":
        """With dilations, an op built on `space_to_batch` pads only the spatial axes."""
        is_list = isinstance(self.padding, (list, tuple))
        if max(self.dilations) == 1 or not is_list or len(self.padding) != len(self.sizes) + 2:
            return self
        pairs = [pair if axis in self.axes else [0, 0] for axis, pair in enumerate(self.padding)]
        return dataclasses.replace(self, padding=pairs)

    def compute_padding(self, shape: Any) -> list[tuple[int, int]]:
        """The number of elements before and after each spatial axis of an input of `shape`."""
        if self.padding == "VALID":
            return [(0, 0)] * len(self.sizes)
        if self.padding == "SAME":
            totals = [
                max((-(-shape[axis] // stride) - 1) * stride + span - shape[axis], 0)
                for axis, stride, span in zip(self.axes, self.strides, self.spans, strict=True)
            ]
            return [(total // 2, total - total // 2) for total in totals]
        is_list = isinstance(self.padding, (list, tuple)) and len(self.padding) == len(shape)
        pairs = [tuple(integers(pair)) for pair in self.padding] if is_list else [()]
        if all(len(pair) == 2 and min(pair) >= 0 for pair in pairs):
            pairs, others = _get_spatial_entries(pairs, self.data_format)
            if others == [(0, 0)] * 2:
                return pairs  # type: ignore[return-value]
        raise ValueError(
            f"`padding` must be 'SAME', 'VALID', or {len(shape)} non-negative pairs that are 0 for "
            f"the batch and the channels, got {self.padding!r}."
        )

    def count_windows(self, shape: Any) -> list[int]:
        """As in TensorFlow, a window may exceed the padded input by less than two strides."""
        geometry = zip(
            self.axes, self.compute_padding(shape), self.spans, self.strides, strict=True
        )
        counts = [
            int((shape[axis] + sum(pair) - span + stride) / stride)
            for axis, pair, span, stride in geometry
        ]
        if min(counts) < 0:
            raise ValueError(
                f"A window that spans {self.spans} does not fit the input of shape {tuple(shape)} "
                f"with padding {self.padding!r}."
            )
        return counts

    def apply(self, function: Op, x: Tensor) -> Tensor:
        """`function(x, padding)`, which the engine defines only if at least one window fits."""
        counts, pairs = self.count_windows(x.shape), self.compute_padding(x.shape)
        before, after = zip(*pairs, strict=True)
        if 0 not in counts:
            return function(x, engine.Padding(before, after, self.padding == "SAME"))
        extra = [0] * x.ndim
        extra[self.axes.start : self.axes.stop] = self.spans
        padded = engine.pad(x, [0] * x.ndim, extra, PadMode.CONSTANT, 0)
        y = function(padded, engine.Padding(before, after, False))
        for axis, count in zip(self.axes, counts, strict=True):
            y = take_range(y, axis, 0, count)
        return y

    def gather(self, x: Tensor, padding_value: float) -> Tensor:
        """Replaces each spatial axis by two: the windows, and the elements of each."""
        geometry = zip(
            self.axes,
            self.compute_padding(x.shape),
            self.count_windows(x.shape),
            self.sizes,
            self.strides,
            self.dilations,
            strict=True,
        )
        for axis, pair, count, size, stride, rate in reversed(list(geometry)):
            before, after = [0] * x.ndim, [0] * x.ndim
            before[axis], after[axis] = pair
            x = engine.pad(x, before, after, PadMode.CONSTANT, padding_value)
            if size == stride and rate == 1 and count * size == x.shape[axis]:
                x = engine.reshape(x, [*x.shape[:axis], count, size, *x.shape[axis + 1 :]])
            else:
                starts = engine.iota([count, 1], 0, "int32") * stride
                x = engine.take(x, starts + engine.iota([size], 0, "int32") * rate, axis)
        return x

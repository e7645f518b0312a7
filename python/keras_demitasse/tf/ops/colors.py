"""The dtypes, color spaces and color adjustments of images."""

from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, Value, widened
from keras_demitasse.tf.arguments import (
    check_parameter,
    check_rank,
    convert_with_rank,
)
from keras_demitasse.tf.ops import casts
from keras_demitasse.tf.table import OPS, Op, op
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import cast, tensor

_GRAY_WEIGHTS = [0.2989, 0.5870, 0.1140]
_RGB_TO_YUV = [
    [0.299, -0.14714119, 0.61497538],
    [0.587, -0.28886916, -0.51496512],
    [0.114, 0.43601035, -0.10001026],
]


@op("image.convert_image_dtype")
def convert_image_dtype(image: Value, dtype: Any, saturate: bool = False) -> Tensor:
    x = tensor(image)
    source, target = as_dtype(x.dtype), as_dtype(dtype)
    if not all(kind.is_floating or kind.is_integer for kind in (source, target)):
        raise TypeError(f"An image must hold floats or integers, got {source} and {target}.")
    convert: Op = casts.saturate_cast if saturate else casts.cast
    if source == target or (source.is_floating and target.is_floating):
        return cast(x, target)
    if target.is_floating:
        wide = engine.cast(x, "float64" if target.size == 8 else "float32")
        return cast(engine.multiply(wide, 1 / source.max), target)
    if source.is_floating:
        return convert(engine.multiply(widened(x), target.max + 0.5), target)
    shift = target.max.bit_length() - source.max.bit_length()
    if shift < 0:
        return convert(engine.right_shift(x, -shift), target)
    return engine.left_shift(convert(x, target), shift)


def _apply_to_floats(image: Value, function: Op) -> Tensor:
    x = tensor(image)
    result = function(widened(x) if x.dtype in FLOATS else convert_image_dtype(x, "float32"))
    return convert_image_dtype(result, x.dtype, saturate=True)


def _check_channels(x: Tensor, channel_count: int = 3) -> Tensor:
    if x.shape[-1:] != (channel_count,):
        raise ValueError(f"The image must have {channel_count} channels, got shape {x.shape}.")
    return x


def _convert_colors(images: Value, function: Op) -> Tensor:
    # The HSV kernels convert a NumPy array of any dtype to their default, float32.
    x = _check_channels(tensor(images, "float32" if isinstance(images, np.ndarray) else None))
    if x.dtype not in FLOATS:
        raise TypeError(f"`images` must hold floats, got {x.dtype}.")
    return cast(function(widened(x)), x.dtype)


def _convert_parameter(value: Value, x: Tensor) -> Any:
    return value if isinstance(value, (int, float)) else tensor(value, x.dtype)


def _analyze_rgb(rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hue in turns, and the smallest and largest channel. Ties go as in TensorFlow."""
    red, green, blue = engine.unstack(_check_channels(rgb), -1)
    is_red, is_green = (red >= green) & (red >= blue), green >= blue
    high = engine.where(is_red, red, engine.where(is_green, green, blue))
    low = engine.where((red < green) & (red < blue), red, engine.where(green < blue, green, blue))
    high = engine.where(engine.any(engine.isnan(rgb), [-1], False), np.nan, high)
    has_chroma = high > low
    chroma = engine.where(has_chroma, high - low, 1)
    sectors = engine.where(
        is_red,
        (green - blue) / chroma,
        engine.where(is_green, (blue - red) / chroma + 2, (red - green) / chroma + 4),
    )
    hue = engine.where(has_chroma, sectors / 6, 0)
    return engine.where(hue < 0, hue + 1, hue), low, high


def _compute_hue_weights(hue: Tensor) -> Tensor:
    """How far each channel is from the smallest one towards the largest."""
    distances = engine.abs(hue[..., None] * 6 - tensor([3, 2, 4], hue.dtype))
    signs, offsets = tensor([1, -1, -1], hue.dtype), tensor([-1, 2, 2], hue.dtype)
    return engine.clip(distances * signs + offsets, 0, 1)


def _compute_saturation(low: Tensor, high: Tensor) -> Tensor:
    return engine.where(high > 0, (high - low) / engine.where(high > 0, high, 1), 0)


def _combine_hsv(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    saturation, value = saturation[..., None], value[..., None]
    return (1 - saturation + saturation * _compute_hue_weights(hue)) * value


@op("image.rgb_to_hsv")
def rgb_to_hsv(images: Value) -> Tensor:
    def convert(rgb: Tensor) -> Tensor:
        hue, low, high = _analyze_rgb(rgb)
        # TensorFlow's gradient is 0 for these.
        hue = engine.where(high > 0, hue, engine.stop_gradient(hue))
        low = engine.where(low > 0, low, engine.stop_gradient(low))
        return engine.stack([hue, _compute_saturation(low, high), high], -1)

    return _convert_colors(images, convert)


@op("image.hsv_to_rgb")
def hsv_to_rgb(images: Value) -> Tensor:
    return _convert_colors(images, lambda hsv: _combine_hsv(*engine.unstack(hsv, -1)))


@op("image.rgb_to_yuv")
def rgb_to_yuv(images: Value) -> Tensor:
    return _convert_colors(tensor(images), lambda rgb: rgb @ tensor(_RGB_TO_YUV, rgb.dtype))


@op("image.rgb_to_grayscale")
def rgb_to_grayscale(images: Value) -> Tensor:
    def convert(rgb: Tensor) -> Tensor:
        return engine.sum(_check_channels(rgb) * tensor(_GRAY_WEIGHTS, rgb.dtype), [-1], True)

    return _apply_to_floats(images, convert)


@op("image.grayscale_to_rgb")
def grayscale_to_rgb(images: Value) -> Tensor:
    return engine.repeat(_check_channels(convert_with_rank("images", images, 2), 1), 3, -1)


@op("image.adjust_brightness")
def adjust_brightness(image: Value, delta: Value) -> Tensor:
    return _apply_to_floats(image, lambda x: x + _convert_parameter(delta, x))


@op("image.adjust_contrast")
def adjust_contrast(images: Value, contrast_factor: Value) -> Tensor:
    def adjust(x: Tensor) -> Tensor:
        check_rank("images", x.shape, 3)
        mean = engine.mean(x, [-3, -2], True)
        return (x - mean) * _convert_parameter(contrast_factor, x) + mean

    return _apply_to_floats(images, adjust)


@op("image.adjust_gamma")
def adjust_gamma(image: Value, gamma: Value = 1, gain: Value = 1) -> Tensor:
    gamma = check_parameter("gamma", gamma, gamma >= 0, "non-negative")

    def adjust(x: Tensor) -> Tensor:
        powers: Tensor = OPS["math.pow pow"](x, _convert_parameter(gamma, x))
        return powers * _convert_parameter(gain, x)

    return _apply_to_floats(image, adjust)


@op("image.adjust_saturation")
def adjust_saturation(image: Value, saturation_factor: Value) -> Tensor:
    def adjust(rgb: Tensor) -> Tensor:
        check_rank("image", rgb.shape, 3)
        hue, low, high = _analyze_rgb(rgb)
        saturation = _compute_saturation(low, high) * _convert_parameter(saturation_factor, rgb)
        return _combine_hsv(hue, engine.clip(saturation, 0, 1), high)

    return _apply_to_floats(image, adjust)


@op("image.adjust_hue")
def adjust_hue(image: Value, delta: Value) -> Tensor:
    """It keeps the smallest and the largest channel, even where they are negative."""
    if not engine.is_tracing():  # As in TensorFlow.
        check_parameter("delta", delta, abs(delta) <= 1, "in [-1, 1]")

    def adjust(rgb: Tensor) -> Tensor:
        check_rank("image", rgb.shape, 3)
        hue, low, high = _analyze_rgb(rgb)
        weights = _compute_hue_weights((hue + _convert_parameter(delta, rgb)) % 1)
        low, high = low[..., None], high[..., None]
        return engine.where(weights < 1, low + weights * (high - low), high)

    return _apply_to_floats(image, adjust)

"""The geometry and the statistics of images, whose last axes are rows, columns and channels."""

import math

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Interpolation, PadMode, Tensor
from keras_demitasse.src.convert import Ints, Value, choice, convert_to_numpy
from keras_demitasse.src.ops import image as keras_image
from keras_demitasse.src.ops import nn
from keras_demitasse.tf.arguments import check_positive, convert_with_rank
from keras_demitasse.tf.ops.colors import convert_image_dtype
from keras_demitasse.tf.ops.windows import Windows, parse_sizes
from keras_demitasse.tf.table import OPS, op, require
from keras_demitasse.tf.values import cast, integer, integers, take_range, tensor

_METHODS = {
    "bilinear": Interpolation.LINEAR,
    "nearest": Interpolation.NEAREST,
    "bicubic": Interpolation.CUBIC,
    "lanczos3": Interpolation.LANCZOS3,
    "lanczos5": Interpolation.LANCZOS5,
}
_CHANNELS_LAST = "channels_last"
_IMAGE_AXES = [-3, -2, -1]


class ResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, LANCZOS3, LANCZOS5 = _METHODS
    AREA, GAUSSIAN, MITCHELLCUBIC = "area", "gaussian", "mitchellcubic"


def convert_images(images: Value) -> Tensor:
    """One image, or a batch of them."""
    return convert_with_rank("image", images, 3, 4)


def _get_float_size(x: Tensor) -> np.ndarray:
    """TensorFlow derives sizes in float32, whose rounding can change one by a pixel."""
    check_positive(height=x.shape[-3], width=x.shape[-2])
    return np.array(tuple(x.shape[-3:-1]), "float32")


@op("image.resize")
def resize(
    images: Value,
    size: Ints,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Tensor:
    x, sizes = convert_images(images), integers(size)
    if len(sizes) != 2:
        raise ValueError(f"`size` must hold a height and a width, got {sizes}.")
    require(method not in ("area", "gaussian", "mitchellcubic"), f"method={method!r}")
    interpolation = choice("resize", "method", method, _METHODS)
    if preserve_aspect_ratio:
        old_size = _get_float_size(x)
        sizes = [round(n) for n in old_size * (np.array(sizes, "float32") / old_size).min()]
    check_positive(height=sizes[0], width=sizes[1])
    x = x if method == "nearest" else cast(x, "float32")
    return engine.resize(x, [*x.shape[:-3], *sizes, x.shape[-1]], interpolation, bool(antialias))


@op("image.resize_with_pad")
def resize_with_pad(
    image: Value,
    target_height: Ints,
    target_width: Ints,
    method: str = "bilinear",
    antialias: bool = False,
) -> Tensor:
    x, (height, width) = convert_images(image), integers([target_height, target_width])
    check_positive(target_height=height, target_width=width)
    old_size, target_size = _get_float_size(x), np.array([height, width], "float32")
    new_size = old_size / (old_size / target_size).max()
    x = resize(x, [int(n) for n in new_size], method, antialias=antialias)
    top, left = (int(margin / 2) for margin in target_size - new_size)
    return pad_to_bounding_box(x, top, left, height, width)


@op("image.pad_to_bounding_box")
def pad_to_bounding_box(
    image: Value, offset_height: Ints, offset_width: Ints, target_height: Ints, target_width: Ints
) -> Tensor:
    x = convert_images(image)
    top, left, height, width = integers([offset_height, offset_width, target_height, target_width])
    margins = [top, left], [height - top - x.shape[-3], width - left - x.shape[-2]]
    if min(*margins[0], *margins[1]) < 0:
        raise ValueError(
            f"An image of shape {x.shape} at offset ({top}, {left}) does not fit in the target "
            f"size ({height}, {width})."
        )
    before, after = ([*[0] * (x.ndim - 3), *pair, 0] for pair in margins)
    return engine.pad(x, before, after, PadMode.CONSTANT, 0)


@op("image.crop_to_bounding_box")
def crop_to_bounding_box(
    image: Value, offset_height: Value, offset_width: Value, target_height: Ints, target_width: Ints
) -> Tensor:
    x, (height, width) = convert_images(image), integers([target_height, target_width])
    check_positive(target_height=height, target_width=width)
    for axis, name, offset, size in (
        (-3, "height", offset_height, height),
        (-2, "width", offset_width, width),
    ):
        start, max_start = tensor(offset), x.shape[axis] - size
        if not start.has_values:
            caller = f"tf.image.crop_to_bounding_box(offset_{name})"
            start = engine.check_range(caller, start, max(max_start + 1, 0))
            x = engine.take(x, engine.add(start, engine.iota([size], 0, "int64")), axis)
        elif 0 <= integer(start) <= max_start:
            x = take_range(x, axis, integer(start), integer(start) + size)
        else:
            raise ValueError(
                f"offset_{name}={integer(start)} and target_{name}={size} do not fit in the "
                f"{name} of the image, {x.shape[axis]}."
            )
    return x


@op("image.resize_with_crop_or_pad")
def resize_with_crop_or_pad(image: Value, target_height: Ints, target_width: Ints) -> Tensor:
    x, target = convert_images(image), integers([target_height, target_width])
    gaps = [new - old for new, old in zip(target, x.shape[-3:-1], strict=True)]
    cropped_size = map(min, target, x.shape[-3:-1])
    x = crop_to_bounding_box(x, *(max(-gap // 2, 0) for gap in gaps), *cropped_size)
    return pad_to_bounding_box(x, *(max(gap // 2, 0) for gap in gaps), *target)


@op("image.central_crop")
def central_crop(image: Value, central_fraction: Value) -> Tensor:
    if not 0 < central_fraction <= 1:
        raise ValueError(f"`central_fraction` must be in (0, 1], got {central_fraction}.")
    if central_fraction == 1:
        return tensor(image)
    x = convert_images(image)
    # The constant value of a float32 tensor is a NumPy scalar, which keeps the product in float32.
    is_tensor = type(central_fraction) is Tensor
    fraction = convert_to_numpy(central_fraction) if is_tensor else central_fraction
    top, left = (int((float(n) - float(n) * fraction) / 2) for n in x.shape[-3:-1])
    return x[..., top : x.shape[-3] - top, left : x.shape[-2] - left, :]


@op("image.rot90")
def rot90(image: Value, k: Ints = 1) -> Tensor:
    x, turn_count = convert_images(image), integer(k) % 4
    x = engine.flip(x, [[], [-2], [-3, -2], [-3]][turn_count])
    return engine.swapaxes(x, -3, -2) if turn_count % 2 else x


@op("image.extract_patches")
def extract_patches(images: Value, sizes: Ints, strides: Ints, rates: Ints, padding: str) -> Tensor:
    x = convert_with_rank("images", images, 4, 4)
    arguments = {"sizes": integers(sizes), "strides": integers(strides), "rates": integers(rates)}
    if any(len(values) != 4 for values in arguments.values()):
        raise ValueError(f"`sizes`, `strides` and `rates` must have 4 entries, got {arguments}.")
    sizes, strides, rates = (parse_sizes(*item, 2, None) for item in arguments.items())
    patches = engine.swapaxes(Windows(sizes, strides, rates, padding, None).gather(x, 0), 2, 3)
    return engine.reshape(patches, [*patches.shape[:3], math.prod(patches.shape[3:])])


@op("image.per_image_standardization")
def per_image_standardization(image: Value) -> Tensor:
    x = cast(convert_with_rank("image", image, 3), "float32")
    min_variance = 1 / max(math.prod(x.shape[-3:]), 1)
    mean, variance = engine.moments(x, _IMAGE_AXES, True)
    return (x - mean) * engine.rsqrt(engine.where(variance < min_variance, min_variance, variance))


def _compute_differences(x: Tensor) -> list[Tensor]:
    """Between neighbouring rows, and between neighbouring columns."""
    return [
        engine.subtract(take_range(x, axis, 1, None), take_range(x, axis, None, -1))
        for axis in (-3, -2)
    ]


@op("image.image_gradients")
def image_gradients(image: Value) -> tuple[Tensor, ...]:
    x = convert_with_rank("image", image, 4, 4)
    return tuple(pad_to_bounding_box(y, 0, 0, *x.shape[1:3]) for y in _compute_differences(x))


@op("image.total_variation")
def total_variation(images: Value) -> Tensor:
    x = convert_images(images)
    totals = (engine.sum(engine.abs(y), _IMAGE_AXES, False) for y in _compute_differences(x))
    return cast(engine.add(*totals), x.dtype)


@op("image.sobel_edges")
def sobel_edges(image: Value) -> Tensor:
    x = convert_with_rank("image", image, 4, 4)
    if 1 in x.shape[1:3]:
        raise ValueError(f"`image` must have at least 2 rows and columns, got shape {x.shape}.")
    mirrored = engine.pad(x, [0, 1, 1, 0], [0, 1, 1, 0], PadMode.REFLECT, 0)
    return keras_image.sobel_edges(mirrored, _CHANNELS_LAST)[:, 1:-1, 1:-1]


def _convert_to_unit_range(a: Value, b: Value, max_val: Value) -> list[Tensor]:
    """Each image is scaled for its own dtype, and `max_val` for that of the first."""
    a, b = (convert_with_rank("image", x, 3) for x in (a, b))
    if a.shape[-3:] != b.shape[-3:]:
        raise ValueError(f"The images differ in their last three axes: {a.shape} and {b.shape}.")
    return [convert_image_dtype(x, "float32") for x in (a, b, tensor(max_val, a.dtype))]


@op("image.psnr")
def psnr(a: Value, b: Value, max_val: Value) -> Tensor:
    a, b, peak = _convert_to_unit_range(a, b, max_val)
    error = engine.mean(engine.square(a - b), _IMAGE_AXES, False)
    return 20 * engine.log10(peak) - 10 * engine.log10(error)


@op("image.ssim")
def ssim(
    img1: Value,
    img2: Value,
    max_val: Value,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    a, b, peak = _convert_to_unit_range(img1, img2, max_val)
    offsets = engine.iota([filter_size], 0, "float32") - (filter_size - 1) / 2
    weights = engine.softmax(-0.5 * engine.square(offsets / filter_sigma), [0])
    window = (weights[:, None] * weights)[..., None, None]

    def compute_local_mean(x: Tensor) -> Tensor:
        kernel = engine.broadcast_to(window, [filter_size, filter_size, x.shape[-1], 1])
        images = engine.reshape(x, [math.prod(x.shape[:-3]), *x.shape[-3:]])
        y = nn.depthwise_conv(images, kernel, data_format=_CHANNELS_LAST)
        return engine.reshape(y, [*x.shape[:-3], *y.shape[1:]])

    mean_a, mean_b = compute_local_mean(a), compute_local_mean(b)
    product, squares = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    c1, c2 = (k1 * peak) ** 2, (k2 * peak) ** 2
    covariance = 2 * compute_local_mean(a * b) - product
    structure = (covariance + c2) / (compute_local_mean(a * a + b * b) - squares + c2)
    index = (product + c1) / (squares + c1) * structure
    return engine.mean(index, [-1] if return_index_map else _IMAGE_AXES, False)


OPS |= {
    "image.flip_left_right": lambda image: engine.flip(convert_images(image), [-2]),
    "image.flip_up_down": lambda image: engine.flip(convert_images(image), [-3]),
    "image.transpose": lambda image: engine.swapaxes(convert_images(image), -3, -2),
}

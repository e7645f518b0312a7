"""The ops of tf/ops/image.py and tf/ops/colors.py."""

import numpy as np

from calls import Call, DType, Tensor
from generators import register
from generators.operands import (
    MOSTLY_FINITE,
    bind_name,
    perturb_shape,
    perturb_value,
    prefix_names,
    sample_operand,
    wrap_operand,
)
from sampler import FLOATS, INTEGERS, KINDS, REALS

_IMAGE_DTYPES = ("float32", "float32", "uint8", "uint8", "uint16", "int32", *FLOATS)
_METHODS = ("bilinear", "nearest", "bicubic", "lanczos3", "lanczos5")
_METHODS += (*_METHODS, "area", "gaussian", "mitchellcubic")
# TensorFlow computes the colors of float64 images in float32. Demitasse does not narrow them.
_FLOAT32_EPSILON_RATIO = 2.0**29


def _sample_shape(sampler, max_size=5, channel_count=None, min_size=1):
    sizes = [sampler.sample_int(min_size, max_size) for _ in "hw"]
    channel_count = channel_count or sampler.sample_int(1, 3)
    return perturb_shape(sampler, (*sampler.sample_shape(0, 1, 0, 2), *sizes, channel_count), 0.08)


def _sample_pixels(sampler, shape, dtype):
    """In [0, 1] or [-1, 1], or over the range of an integer dtype, with grays and pure colors."""
    kind = sampler.choose(["uniform"] * 4 + ["ties"] * 3 + ["signed", "signed", "special"])
    if kind == "special":
        return sampler.sample_array(shape, dtype, [kind])
    values = sampler.random.integers(0, 3, shape) / 2
    values = values if kind == "ties" else sampler.random.random(shape)
    if dtype in INTEGERS:
        return np.asarray(np.floor(values * min(np.iinfo(dtype).max, 2**62))).astype(dtype)
    return np.asarray(2 * values - 1 if kind == "signed" else values).astype(dtype)


def _sample_sizes(sampler, low, high):
    sizes = [perturb_value(sampler, sampler.sample_int(low, high), [0, -1], 0.02) for _ in "hw"]
    return [Tensor(np.int32(size)) for size in sizes] if sampler.sample_bool(0.15) else sizes


def _sample_images(sampler, dtypes=REALS, kinds=KINDS, max_size=5):
    shape = _sample_shape(sampler, max_size)
    return wrap_operand(sampler, sampler.sample_array(shape, sampler.sample_dtype(dtypes), kinds))


def call_with_float64(name, tf, *args, **kwargs):
    args = [tf.cast(x, "float64") if tf.is_tensor(x) and x.dtype.is_floating else x for x in args]
    return getattr(tf.image, name.removeprefix("image."))(*args, **kwargs)


def _configure_float32_op(call, name, tolerance):
    """It computes in float32, so float64 images are cast from tensors whose gradient has that."""
    tensors = [x for x in call.list_tensors() if x.array.dtype == "float64"]
    for x in tensors:
        x.array = x.array.astype("float32")
    function = bind_name(call_with_float64, name) if tensors else name
    return call.configure(function=function, tolerance=tolerance)


@register("image.resize", "image.resize_with_pad", weight=2)
def generate_resize(sampler, name):
    max_size = sampler.choose([4, 8, 8, 30])
    images = _sample_images(sampler, _IMAGE_DTYPES, MOSTLY_FINITE, max_size)
    method = perturb_value(sampler, sampler.choose(_METHODS), ["linear", "BILINEAR"])
    options = sampler.sample_options(antialias=sampler.sample_bool(0.8))
    sizes = _sample_sizes(sampler, 1, max_size)
    if name == "image.resize":
        options |= sampler.sample_options(preserve_aspect_ratio=sampler.sample_bool())
        sizes = [perturb_value(sampler, sizes, [[3], [2, 2, 2], [2.5, 2]])]
    # TensorFlow's coordinates are float32. Its bicubic kernel rounds them to 1/1024 of a pixel.
    is_quantized = method == "bicubic" and not options.get("antialias")
    tolerance = 512 if is_quantized else max_size / 4
    # The error in a weight is multiplied by the largest pixel, even if that is not in the result.
    pixels = np.abs(np.asarray(getattr(images, "array", images), "float64"))
    scale = max(pixels.max(initial=0, where=np.isfinite(pixels)), 1)
    call = Call(images, *sizes, method, **options).configure(scale=scale if scale > 100 else None)
    return _configure_float32_op(call, name, tolerance)


@register(*prefix_names("image", "flip_left_right flip_up_down transpose rot90"), weight=0.5)
def generate_rearrangement(sampler, name):
    k = sampler.sample_int(-5, 5)
    options = sampler.sample_options(k=sampler.choose([k, Tensor(np.int32(k))]))
    return Call(_sample_images(sampler), **(options if "rot90" in name else {}))


@register("image.pad_to_bounding_box", "image.crop_to_bounding_box")
def generate_bounding_box(sampler, name):
    low, high, max_size = (3, 8, 4) if "pad" in name else (1, 3, 8)
    images = _sample_images(sampler, max_size=max_size)
    return Call(images, *_sample_sizes(sampler, 0, 2), *_sample_sizes(sampler, low, high))


@register("image.resize_with_crop_or_pad")
def generate_crop_or_pad(sampler, name):
    return Call(_sample_images(sampler), *_sample_sizes(sampler, 1, 7))


@register("image.central_crop")
def generate_central_crop(sampler, name):
    fraction = perturb_value(sampler, sampler.sample_int(1, 10) / 10, [0, 1.5, -0.5])
    fraction = sampler.choose([fraction, fraction, Tensor(np.float32(fraction))])
    return Call(_sample_images(sampler, max_size=10), fraction)


@register("image.extract_patches")
def generate_extract_patches(sampler, name):
    shape = (sampler.sample_int(1, 2), *sampler.sample_shape(2, 2, 2, 7), sampler.sample_int(1, 2))
    sizes, strides, rates = (
        perturb_value(
            sampler,
            [1, sampler.sample_int(1, high), sampler.sample_int(1, high), 1],
            [[2, 1, 1, 1], [1, 1, 1, 2], [1, 0, 1, 1], [1, 1], [1, 1, 1]],
        )
        for high in (3, 3, 2)
    )
    padding = perturb_value(sampler, sampler.choose(["SAME", "VALID"]), ["same", "FULL"])
    images = sample_operand(sampler, shape, sampler.sample_dtype(REALS), KINDS)
    return Call(images, sizes, sampler.choose([strides, sizes]), rates, padding)


@register("image.convert_image_dtype", weight=2)
def generate_convert_image_dtype(sampler, name):
    source, target = (sampler.sample_dtype((*REALS, *_IMAGE_DTYPES, "bool")) for _ in "st")
    pixels = _sample_pixels(sampler, sampler.sample_shape(), source)
    options = sampler.sample_options(saturate=sampler.sample_bool(0.8))
    return Call(wrap_operand(sampler, pixels), DType(target), **options)


def call_with_integer_tolerance(name, tf, *args, **kwargs):
    """An integer result is truncated from float32, so a rounding error can change it by 1.

    It is returned in units for which that is within the tolerance, and 2 levels of 255 are not.
    """
    result = getattr(tf.image, name.removeprefix("image."))(*args, **kwargs)
    if not result.dtype.is_integer:
        return result
    unit = min(2.0**-17 / 1.5, 1 / result.dtype.max)
    return [result.dtype, tf.cast(result, tf.float32) * unit]


def _make_color_call(sampler, name, *arguments, dtypes=_IMAGE_DTYPES, **options):
    dtype = sampler.sample_dtype(dtypes)
    shape = _sample_shape(sampler, 3, 1 if name == "image.grayscale_to_rgb" else 3)
    shape = shape[sampler.choose([0, 0, 0, 0, 0, 0, -1, -2]) :]
    call = Call(wrap_operand(sampler, _sample_pixels(sampler, shape, dtype)), *arguments, **options)
    is_narrowed = dtype == "float64" and any(x in name for x in ("adjust", "random", "to_gray"))
    return call.configure(
        function=bind_name(call_with_integer_tolerance, name),
        tolerance=_FLOAT32_EPSILON_RATIO if is_narrowed else 1,
    )


@register(*prefix_names("image", "rgb_to_grayscale grayscale_to_rgb"))
def generate_grayscale_conversion(sampler, name):
    return _make_color_call(sampler, name)


@register(*prefix_names("image", "rgb_to_hsv hsv_to_rgb rgb_to_yuv"))
def generate_color_conversion(sampler, name):
    return _make_color_call(sampler, name, dtypes=(*FLOATS, *FLOATS, "uint8"))


@register(*(f"image.adjust_{x}" for x in ("brightness", "contrast", "saturation", "hue", "gamma")))
def generate_adjustment(sampler, name):
    amount = sampler.choose([0, 0.25, 0.3, -0.4, 0.9, 1, 1.5, 2, -1])
    amount = sampler.choose([amount, amount, amount, Tensor(np.float32(amount))])
    options = sampler.sample_options(gain=sampler.choose([0.5, 2])) if "gamma" in name else {}
    return _make_color_call(sampler, name, amount, **options)


def _sample_seed(sampler, name):
    seed = sampler.sample_int(0, 99)
    return {"seed": (seed, 1)} if "stateless" in name else sampler.sample_options(seed=seed)


def _add_stateless_names(names):
    return [
        f"image.{prefix}random_{name}" for name in names.split() for prefix in ("", "stateless_")
    ]


@register(*_add_stateless_names("brightness hue contrast saturation"), weight=0.3)
def generate_random_adjustment(sampler, name):
    """The samples differ from TensorFlow's, so the interval is too narrow for that to show."""
    if name.endswith(("brightness", "hue")):
        bounds = [perturb_value(sampler, sampler.choose([0, 1e-9]), [-0.1], 0.2)]
        bounds = [perturb_value(sampler, bounds[0], [0.6], 0.1)] if "hue" in name else bounds
    else:
        lower = sampler.choose([0.0, 0.5, 1.5])
        bounds = perturb_value(sampler, [lower, lower + 1e-7], [[1, 1], [2, 1], [-1, 1]], 0.2)
    return _make_color_call(sampler, name, *bounds, **_sample_seed(sampler, name))


def compute_flip_invariants(name, tf, images, **options):
    """Each image equals either the original or its reversal."""
    result = getattr(tf.image, name.removeprefix("image."))(images, **options)
    reversal = tf.reverse(images, [-2 if "left" in name else -3])
    matches = [tf.reduce_all(tf.equal(result, x), [-3, -2, -1]) for x in (images, reversal)]
    return [result.dtype, tf.shape(result), tf.logical_or(*matches)]


@register(*_add_stateless_names("flip_left_right flip_up_down"), weight=0.3)
def generate_random_flip(sampler, name):
    images = _sample_images(sampler, _IMAGE_DTYPES, ["normal"])
    call = Call(images, **_sample_seed(sampler, name))
    return call.configure(function=bind_name(compute_flip_invariants, name))


def compute_crop_invariants(name, tf, indices, size, **options):
    """Each element holds its own index, so all crops are equal relative to their first element."""
    result = getattr(tf.image, name.removeprefix("image."))(indices, size, **options)
    return result - tf.reduce_min(result) if 0 not in result.shape else result


@register(*_add_stateless_names("crop"), weight=0.3)
def generate_random_crop(sampler, name):
    shape = sampler.sample_shape(1, 4, 1)
    indices = np.arange(np.prod(shape), dtype=sampler.choose(["float32", "int64"])).reshape(shape)
    size = perturb_shape(sampler, [sampler.sample_int(1, n) for n in shape], 0.2)
    call = Call(Tensor(indices), list(size), **_sample_seed(sampler, name))
    function = bind_name(compute_crop_invariants, name)
    return call.configure(function=function, check_gradients=False)


@register(*prefix_names("image", "per_image_standardization total_variation"))
@register(*prefix_names("image", "image_gradients sobel_edges"))
def generate_image_function(sampler, name):
    shape = _sample_shape(sampler)
    shape = (1,) * (len(shape) == 3 and sampler.sample_bool(0.8)) + shape
    call = Call(Tensor(_sample_pixels(sampler, shape, sampler.sample_dtype(_IMAGE_DTYPES))))
    return _configure_float32_op(call, name, 1) if "standardization" in name else call


@register("image.psnr", "image.ssim")
def generate_similarity(sampler, name):
    options = {}
    if name == "image.ssim":
        options = sampler.sample_options(filter_sigma=0.75, k1=0.05, k2=0.1, return_index_map=True)
        options |= {"filter_size": sampler.sample_int(1, 4)} if sampler.sample_bool(0.9) else {}
    size, dtype = (
        options.get("filter_size", 11 if "ssim" in name else 2),
        sampler.sample_dtype(_IMAGE_DTYPES),
    )
    shape = _sample_shape(sampler, size + 2, min_size=size - sampler.sample_bool(0.1))
    other_shape = (*sampler.sample_broadcast_shape(shape[:-3]), *shape[-3:])
    a = Tensor(_sample_pixels(sampler, shape, dtype))
    b = Tensor(_sample_pixels(sampler, perturb_shape(sampler, other_shape, 0.1), dtype))
    max_val = np.iinfo(dtype).max if dtype in INTEGERS else sampler.choose([1, 1.0, 2.0])
    # SSIM divides a difference of second moments by as little as (0.03 * max_val) ** 2.
    call = Call(a, sampler.choose([b] * 9 + [a]), max_val, **options)
    return _configure_float32_op(call, name, 64 if name == "image.ssim" else 1)

"""Random changes to images. Each op draws samples of the shape that TensorFlow's does."""

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import Ints, Value
from keras_demitasse.tf.arguments import check_parameter
from keras_demitasse.tf.ops import colors, random
from keras_demitasse.tf.ops.image import convert_images
from keras_demitasse.tf.table import OPS, Op, op
from keras_demitasse.tf.values import integers, tensor

# Each function below takes `draw(shape, low, high)`, and then the op's arguments but for the seed.


def _flip_randomly(draw: Op, image: Value, axis: int) -> Tensor:
    x = convert_images(image)
    is_flipped = draw(x.shape[:-3], 0, 1) < 0.5
    return engine.where(is_flipped[..., None, None, None], engine.flip(x, [axis]), x)


def _adjust_brightness(draw: Op, image: Value, max_delta: Value) -> Tensor:
    max_delta = check_parameter("max_delta", max_delta, max_delta >= 0, "non-negative")
    return colors.adjust_brightness(image, draw([], -max_delta, max_delta))


def _adjust_hue(draw: Op, image: Value, max_delta: Value) -> Tensor:
    max_delta = check_parameter(
        "max_delta", max_delta, (max_delta >= 0) & (max_delta <= 0.5), "in [0, 0.5]"
    )
    return colors.adjust_hue(image, draw([], -max_delta, max_delta))


def _scale_randomly(draw: Op, adjust: Op, image: Value, lower: Value, upper: Value) -> Tensor:
    lower = check_parameter(
        "lower", lower, (lower >= 0) & (lower < upper), f"in [0, upper={upper})"
    )
    return adjust(image, draw([], lower, upper))


def _crop_randomly(key: Tensor, value: Value, size: Ints) -> Tensor:
    x, sizes = tensor(value), integers(size)
    start_counts = [old - new + 1 for old, new in zip(x.shape, sizes, strict=False)]
    if len(sizes) != x.ndim or min(start_counts, default=1) < 1:
        raise ValueError(f"`size` {sizes} does not fit in the shape {x.shape}.")
    starts = random.uniform(key, [x.ndim], 0, start_counts, "int32")
    return engine.dynamic_slice(x, engine.unstack(starts, 0), sizes)


def _bind_stateful(seed: int | None) -> Op:
    return lambda shape, low, high: random.stateful_uniform(shape, low, high, "float32", seed)


def _bind_stateless(seed: Value) -> Op:
    return lambda shape, low, high: random.stateless_uniform(shape, seed, low, high)


def _register_flip(name: str, axis: int) -> None:
    OPS[f"image.random_{name}"] = lambda image, seed=None: _flip_randomly(
        _bind_stateful(seed), image, axis
    )
    OPS[f"image.stateless_random_{name}"] = lambda image, seed: _flip_randomly(
        _bind_stateless(seed), image, axis
    )


def _register_shift(name: str, adjust: Op) -> None:
    OPS[f"image.random_{name}"] = lambda image, max_delta, seed=None: adjust(
        _bind_stateful(seed), image, max_delta
    )
    OPS[f"image.stateless_random_{name}"] = lambda image, max_delta, seed: adjust(
        _bind_stateless(seed), image, max_delta
    )


def _register_scaling(name: str, adjust: Op) -> None:
    OPS[f"image.random_{name}"] = lambda image, lower, upper, seed=None: _scale_randomly(
        _bind_stateful(seed), adjust, image, lower, upper
    )
    OPS[f"image.stateless_random_{name}"] = lambda image, lower, upper, seed: _scale_randomly(
        _bind_stateless(seed), adjust, image, lower, upper
    )


_register_flip("flip_left_right", -2)
_register_flip("flip_up_down", -3)
_register_shift("brightness", _adjust_brightness)
_register_shift("hue", _adjust_hue)
_register_scaling("contrast", colors.adjust_contrast)
_register_scaling("saturation", colors.adjust_saturation)
# Alone among the stateless ops, TensorFlow's declares a default for its seed.
OPS["image.stateless_random_saturation"].__defaults__ = (None,)


@op("image.random_crop")
def random_crop(value: Value, size: Ints, seed: int | None = None) -> Tensor:
    key = random.next_key(seed, "uniform int32", [len(integers(size))])
    return _crop_randomly(key, value, size)


@op("image.stateless_random_crop")
def stateless_random_crop(value: Value, size: Ints, seed: Value) -> Tensor:
    return _crop_randomly(random.stateless_key(seed), value, size)

"""The ops of tf/ops/convolution.py."""

from calls import Call, Tensor
from generators import register
from generators.operands import (
    MOSTLY_FINITE,
    MOSTLY_FLOATS,
    bind_name,
    perturb_shape,
    perturb_value,
    prefix_names,
    sample_operand,
)
from sampler import FLOATS

_SPATIAL_NAMES = {1: "W", 2: "HW", 3: "DHW"}


def call_channels_first(name, rank, tf, x, *args, **kwargs):
    """TensorFlow has few channels-first kernels for the CPU, so it gets the call as it is.

    Demitasse gets the same call with the channels moved in front of the spatial axes.
    """
    function = getattr(tf.nn, name.removeprefix("nn."))
    if not type(tf).__module__.startswith("keras_demitasse"):
        return function(x, *args, **kwargs)

    def move_channels(values):
        is_per_axis = isinstance(values, (list, tuple)) and len(values) == rank + 2
        return [values[0], values[-1], *values[1:-1]] if is_per_axis else values

    kwargs = {key: move_channels(value) for key, value in kwargs.items()}
    kwargs["data_format"] = f"NC{_SPATIAL_NAMES[rank]}"
    y = function(tf.transpose(x, move_channels(list(range(rank + 2)))), *args, **kwargs)
    return tf.transpose(y, [0, *range(2, rank + 2), 1])


def _make_call(sampler, name, rank, x, *args, **kwargs):
    is_tensor = isinstance(x, Tensor) and x.array.ndim == rank + 2
    if is_tensor and sampler.sample_bool(0.25):
        function = bind_name(call_channels_first, name, rank)
        return Call(x, *args, **kwargs).configure(function=function)
    valid_format = sampler.choose([f"N{_SPATIAL_NAMES[rank]}C", None])
    data_format = perturb_value(sampler, valid_format, ["channels_first", "nchw", "HWC"])
    return Call(x, *args, **kwargs, **sampler.sample_options(data_format=data_format))


def _sample_rank(sampler, name):
    digits = [int(character) for character in name if character.isdigit()]
    return digits[0] if digits else sampler.choose([1, 2, 2, 3])


def _sample_sizes(sampler, rank, max_size, unit_probability=0.4):
    if sampler.sample_bool(unit_probability):
        return [1] * rank
    if sampler.sample_bool():
        return [sampler.sample_int(1, max_size)] * rank
    return [sampler.sample_int(1, max_size) for _ in range(rank)]


def _format_sizes(sampler, sizes):
    """In each of the forms that TensorFlow takes, and rarely in an invalid one."""
    forms = [sizes, tuple(sizes), [1, *sizes, 1]]
    forms += [sizes[0], sizes[:1]] if len(set(sizes)) == 1 else []
    invalid_forms = [0, -1, [], [1] * 6, [2, *sizes, 1], [1, *sizes, 2]]
    return perturb_value(sampler, sampler.choose(forms), invalid_forms, 0.02)


def _sample_padding(sampler, rank, explicit_probability=0.2):
    if not sampler.sample_bool(explicit_probability):
        return perturb_value(sampler, sampler.choose(["SAME", "VALID"]), ["same", "FULL"], 0.02)
    pairs = [[sampler.sample_int(0, 2) for _ in "ab"] for _ in range(rank)]
    invalid = [pairs, [[1, 0], *pairs, [0, 0]], [[0, 0], *pairs, [0, 1]], [[0, -1]] * (rank + 2)]
    return perturb_value(sampler, [[0, 0], *pairs, [0, 0]], invalid, 0.1)


def _sample_input_shape(sampler, rank, channel_count):
    spatial = [sampler.sample_int(2, 9 - rank) for _ in range(rank)]
    return (*sampler.sample_shape(1, 1, 0, 2), *spatial, channel_count)


def _sample_input(sampler, shape, dtype, kinds=MOSTLY_FINITE):
    return Tensor(sampler.sample_array(perturb_shape(sampler, shape), dtype, kinds))


@register(*prefix_names("nn", "conv1d conv2d conv3d convolution atrous_conv2d"))
def generate_convolution(sampler, name):
    rank, dtype = _sample_rank(sampler, name), sampler.sample_dtype(MOSTLY_FLOATS)
    group_count, channel_count = sampler.choose([1, 1, 1, 2]), sampler.sample_int(1, 3)
    shape = _sample_input_shape(sampler, rank, group_count * channel_count)
    x = _sample_input(sampler, (2,) * sampler.sample_bool(0.07) + shape, dtype)
    window = _sample_sizes(sampler, rank, 3, 0.1)
    filter_shape = (*window, channel_count, group_count * sampler.sample_int(1, 2))
    filters = sample_operand(sampler, filter_shape, dtype)
    padding = _sample_padding(sampler, rank, 0.3 if name == "nn.conv2d" else 0.05)
    if "atrous" in name:
        return Call(x, filters, perturb_value(sampler, sampler.sample_int(1, 2), [0]), padding)
    strides = _format_sizes(sampler, _sample_sizes(sampler, rank, 3))
    options = {"stride" if name == "nn.conv1d" else "strides": strides, "padding": padding}
    dilations = _format_sizes(sampler, _sample_sizes(sampler, rank, 2))
    options |= sampler.sample_options(dilations=dilations)
    if name == "nn.conv3d":  # It takes only this form.
        for key in {"strides", "dilations"} & set(options):
            options[key] = [1, *_sample_sizes(sampler, 3, 3, 0.6), 1]
    return _make_call(sampler, name, rank, x, filters, **options)


@register("nn.depthwise_conv2d", "nn.separable_conv2d")
def generate_depthwise(sampler, name):
    dtype = sampler.sample_dtype(FLOATS)
    channel_count, multiplier = sampler.sample_int(1, 3), sampler.sample_int(1, 2)
    x = _sample_input(sampler, _sample_input_shape(sampler, 2, channel_count), dtype)
    shapes = [(*_sample_sizes(sampler, 2, 3, 0.1), channel_count, multiplier)]
    shapes += [(1, 1, channel_count * multiplier, 2)] * ("separable" in name)
    filters = [sample_operand(sampler, shape, dtype) for shape in shapes]
    strides = [1, *[sampler.choose([1, 1, 2, 3])] * 2, 1]
    strides = perturb_value(sampler, strides, [1, [1, 1], [1, 1, 2, 1], [1, 0, 0, 1]], 0.06)
    options = sampler.sample_options(dilations=_sample_sizes(sampler, 2, 2))
    padding = _sample_padding(sampler, 2)
    return _make_call(sampler, name, 2, x, *filters, strides=strides, padding=padding, **options)


@register(*prefix_names("nn", "conv1d_transpose conv2d_transpose conv3d_transpose conv_transpose"))
@register("nn.atrous_conv2d_transpose")
def generate_transposed_convolution(sampler, name):
    rank, dtype = _sample_rank(sampler, name), sampler.sample_dtype(FLOATS)
    window = _sample_sizes(sampler, rank, 3, 0.1)
    strides, dilations = _sample_sizes(sampler, rank, 3), _sample_sizes(sampler, rank, 2, 0.7)
    if "atrous" in name:
        strides, dilations = [1, 1], [sampler.sample_int(1, 2)] * 2
    padding = _sample_padding(sampler, rank, 0.2 if name == "nn.conv2d_transpose" else 0.03)
    output_shape = _sample_input_shape(sampler, rank, sampler.sample_int(1, 2))
    input_shape = [output_shape[0]]
    for axis, size in enumerate(output_shape[1:-1]):
        if padding != "SAME":
            is_explicit = isinstance(padding, list) and len(padding) == rank + 2
            size += sum(padding[axis + 1]) if is_explicit else 0
            size -= (window[axis] - 1) * dilations[axis]
        input_shape.append(max(-(-size // strides[axis]), 0))
    x = _sample_input(sampler, (*input_shape, 2), dtype)
    filters = sample_operand(sampler, (*window, output_shape[-1], 2), dtype)
    output_shape = list(perturb_shape(sampler, output_shape, 0.1))
    if "atrous" in name:
        return Call(x, filters, output_shape, dilations[0], padding)
    options = {"strides": _format_sizes(sampler, strides), "padding": padding}
    if set(dilations) != {1}:
        options["dilations"] = _format_sizes(sampler, dilations)
    return _make_call(sampler, name, rank, x, filters, output_shape=output_shape, **options)


@register(*(f"nn.{kind}_pool{rank}" for kind in ("max", "avg") for rank in ("", "1d", "2d", "3d")))
def generate_pooling(sampler, name):
    rank, is_max = _sample_rank(sampler, name), "max" in name
    dtype = sampler.sample_dtype(
        (*FLOATS, *FLOATS, "int32", "int64", "uint8") if is_max else FLOATS
    )
    x = _sample_input(sampler, _sample_input_shape(sampler, rank, sampler.choose([1, 2, 4])), dtype)
    ksize, strides = (_format_sizes(sampler, _sample_sizes(sampler, rank, 3, 0.1)) for _ in "ks")
    if sampler.sample_bool(0.04):
        ksize = strides = [*[1] * (rank + 1), 2]
    padding = _sample_padding(sampler, rank, 0.2 if is_max else 0.03)
    return _make_call(sampler, name, rank, x, ksize=ksize, strides=strides, padding=padding)


@register("nn.pool")
def generate_pool(sampler, name):
    rank = _sample_rank(sampler, name)
    x = _sample_input(sampler, _sample_input_shape(sampler, rank, 2), sampler.sample_dtype(FLOATS))
    pooling_type = perturb_value(sampler, sampler.choose(["MAX", "AVG"]), ["max", "SUM"])
    options = sampler.sample_options(
        strides=_sample_sizes(sampler, rank, 2),
        dilations=_sample_sizes(sampler, rank, 2),
        padding=_sample_padding(sampler, rank, 0.03),
    )
    window = _sample_sizes(sampler, rank, 3, 0.1)
    return _make_call(sampler, name, rank, x, window, pooling_type, **options)

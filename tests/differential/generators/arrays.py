"""The ops of tf/ops/arrays.py."""

import math

import numpy as np

from calls import Call, DType, Tensor
from generators import register
from generators.elementwise import ELEMENTWISE_KINDS, sample_dtype_argument
from sampler import ALL_DTYPES, FINITE_KINDS, FLOATS, INDEX_DTYPES, REALS


def _sample_input(sampler, min_rank=0, max_rank=3):
    """An argument of any dtype, and its shape."""
    shape = sampler.sample_shape(min_rank, max_rank)
    return sampler.wrap_array(sampler.sample_array(shape, sampler.sample_dtype())), shape


def _corrupt(sampler, values):
    """`values`, rarely with one more, one fewer or one that is wrong."""
    if sampler.sample_bool(0.9):
        return list(values)
    return sampler.choose(
        [[*values, 1], list(values[1:]), [*values[:-1], sampler.sample_int(-2, 3)]]
    )


@register("zeros", "ones", weight=0.5)
def generate_filled(sampler, name):
    shape = sampler.choose([3, *[_corrupt(sampler, sampler.sample_shape())] * 5])
    options = sampler.sample_options(dtype=sample_dtype_argument(sampler))
    return Call(sampler.wrap_ints(shape), **options)


@register("zeros_like", "ones_like", weight=0.5)
def generate_filled_like(sampler, name):
    options = sampler.sample_options(dtype=sample_dtype_argument(sampler))
    return Call(_sample_input(sampler)[0], **options)


@register("fill")
def generate_fill(sampler, name):
    value, shape = _sample_input(sampler, 0, sampler.sample_bool(0.1))
    call = Call(sampler.wrap_ints(_corrupt(sampler, sampler.sample_shape())), value)
    # TensorFlow gives a `value` of shape (1,) a gradient of another shape.
    return call.configure(check_gradients=not shape)


@register("identity", "stop_gradient", "rank", weight=0.5)
def generate_identity(sampler, name):
    return Call(_sample_input(sampler)[0])


@register("identity_n", weight=0.5)
def generate_identity_n(sampler, name):
    return Call([_sample_input(sampler)[0] for _ in range(sampler.sample_int(1, 3))])


@register("shape", "size", weight=0.5)
def generate_shape(sampler, name):
    options = sampler.sample_options(out_type=DType(sampler.choose(INDEX_DTYPES)))
    return Call(_sample_input(sampler)[0], **options)


@register("expand_dims")
def generate_expand_dims(sampler, name):
    x, shape = _sample_input(sampler)
    axis = sampler.sample_axis(len(shape) + 1)
    return Call(x, sampler.wrap_ints(sampler.choose([axis, axis, [axis]])))


@register("squeeze")
def generate_squeeze(sampler, name):
    x = sampler.sample_array(sampler.sample_shape(0, 4, max_size=2), sampler.sample_dtype())
    axis = sampler.choose([sampler.sample_axis(x.ndim), sampler.sample_axes(x.ndim)])
    return Call(sampler.wrap_array(x), **sampler.sample_options(axis=axis))


@register("transpose")
def generate_transpose(sampler, name):
    x, shape = _sample_input(sampler, 0, 4)
    axes = sampler.random.permutation(len(shape)).tolist()
    perm = _corrupt(sampler, [axis - len(shape) * sampler.sample_bool(0.1) for axis in axes])
    options = sampler.sample_options(perm=sampler.wrap_ints(perm), conjugate=sampler.sample_bool())
    return Call(x, **options)


@register("broadcast_to")
def generate_broadcast_to(sampler, name):
    shape = sampler.sample_shape(0, 4)
    x = sampler.sample_array(sampler.sample_broadcast_shape(shape), sampler.sample_dtype())
    return Call(sampler.wrap_array(x), sampler.wrap_ints(_corrupt(sampler, shape)))


@register("reverse")
def generate_reverse(sampler, name):
    x, shape = _sample_input(sampler)
    return Call(x, sampler.wrap_ints(sampler.sample_axes(len(shape))))


@register("roll")
def generate_roll(sampler, name):
    x, shape = _sample_input(sampler)
    axes = [sampler.sample_axis(len(shape)) for _ in range(sampler.sample_int(1, 3))]
    shifts = _corrupt(sampler, [sampler.sample_int(-6, 6) for _ in axes])
    if len(shifts) == len(axes) == 1 and sampler.sample_bool():
        [shifts], [axes] = shifts, axes
    return Call(x, sampler.wrap_ints(shifts), sampler.wrap_ints(axes))


@register("tile")
def generate_tile(sampler, name):
    x, shape = _sample_input(sampler)
    multiples = sampler.sample_shape(len(shape), len(shape), max_size=3)
    return Call(x, sampler.wrap_ints(_corrupt(sampler, multiples)))


@register("repeat")
def generate_repeat(sampler, name):
    x, shape = _sample_input(sampler)
    axis = sampler.choose([None, sampler.sample_axis(max(len(shape), 1))])
    size = math.prod(shape) if axis is None else (shape or (1,))[axis % max(len(shape), 1)]
    counts = _corrupt(sampler, [sampler.sample_int(0, 3) for _ in range(size)])
    count = sampler.sample_int(0, 3)
    return Call(x, sampler.wrap_ints(sampler.choose([count, [count], counts, counts])), axis)


@register("concat", "stack", weight=2)
def generate_join(sampler, name):
    shape, dtype = sampler.sample_shape(), sampler.sample_dtype()
    axis = sampler.sample_axis(len(shape) + (name == "stack"))
    parts = []
    for _ in range(sampler.choose([0, *[1, 2, 2, 3] * 5])):
        part_shape = list(shape)
        if shape and (name == "concat" or sampler.sample_bool(0.03)):
            part_shape[axis % len(shape)] = sampler.sample_int(0, 3)
        parts.append(sampler.wrap_array(sampler.sample_array(part_shape, dtype)))
    values = sampler.choose([parts] * 8 + [tuple(parts), sampler.sample_tensor(shape, dtype)])
    return Call(values, sampler.wrap_ints(axis) if name == "concat" else axis)


@register("unstack")
def generate_unstack(sampler, name):
    x, shape = _sample_input(sampler)
    options = sampler.sample_options(axis=sampler.sample_axis(len(shape)))
    if shape and sampler.sample_bool(0.3):
        options["num"] = shape[options.get("axis", 0) % len(shape)] + sampler.sample_bool(0.2)
    return Call(x, **options)


@register("split", weight=2)
def generate_split(sampler, name):
    shape = list(sampler.sample_shape(1))
    axis = sampler.sample_axis(len(shape))
    sizes = [sampler.sample_int(0, 3) for _ in range(sampler.sample_int(1, 4))]
    shape[axis % len(shape)] = sum(sizes)
    if sampler.sample_bool(0.3):
        sizes[sampler.sample_int(0, len(sizes) - 1)] = -1
    splits = sampler.choose([sampler.sample_int(0, 3), sampler.wrap_ints(_corrupt(sampler, sizes))])
    x = sampler.wrap_array(sampler.sample_array(shape, sampler.sample_dtype()))
    options = {"num": len(sizes)} if sampler.sample_bool(0.2) else {}
    return Call(x, splits, sampler.wrap_ints(axis), **options)


@register("meshgrid")
def generate_meshgrid(sampler, name):
    dtype = sampler.sample_dtype(REALS)
    shapes = [sampler.sample_shape(0, 2) for _ in range(sampler.sample_int(0, 3))]
    vectors = [sampler.wrap_array(sampler.sample_array(shape, dtype)) for shape in shapes]
    return Call(*vectors, **sampler.sample_options(indexing=sampler.choose(["xy", "ij"])))


@register("nn.depth_to_space", "nn.space_to_depth")
def generate_block_rearrangement(sampler, name):
    block_size = sampler.choose([2, 2, 2, 3, 3, 1])
    batch, height, width, channels = sampler.sample_shape(4, 4, max_size=2)
    if name == "nn.depth_to_space":
        shape = (batch, height, width, channels * block_size**2)
    else:
        shape = (batch, height * block_size, width * block_size, channels)
    shape = [max(size, 0) for size in _corrupt(sampler, shape)]
    x = sampler.wrap_array(sampler.sample_array(shape, sampler.sample_dtype()))
    return Call(x, block_size, **sampler.sample_options(data_format="NHWC"))


@register("reshape")
def generate_reshape(sampler, name):
    x, shape = _sample_input(sampler)
    sizes = sampler.random.permutation(np.array(shape, int)).tolist()
    sizes[:2] = sampler.choose([sizes[:2], [math.prod(sizes[:2])], [*sizes[:2], 1]])
    if sizes and sampler.sample_bool():
        sizes[sampler.sample_int(0, len(sizes) - 1)] = -1
    sizes = sampler.choose([_corrupt(sampler, sizes)] * 9 + [-1])
    return Call(x, sampler.wrap_ints(sizes))


def _sample_convertible(sampler):
    shape, dtype = sampler.sample_shape(0, 2), sampler.sample_dtype()
    array = sampler.sample_array(shape, dtype, ELEMENTWISE_KINDS)
    rows = [sampler.wrap_array(row) for row in array] if shape else [1, 2.5]
    return sampler.choose([array[()], array.tolist(), array.tolist(), Tensor(array), rows]), shape


@register("convert_to_tensor", weight=4)
def generate_convert_to_tensor(sampler, name):
    dtype = {sampler.choose(["dtype", "dtype_hint"]): sample_dtype_argument(sampler)}
    return Call(_sample_convertible(sampler)[0], **sampler.sample_options(**dtype))


@register("constant", weight=4)
def generate_constant(sampler, name):
    value, shape = _sample_convertible(sampler)
    new_shape = sampler.choose([shape[::-1], [math.prod(shape)], sampler.sample_shape()])
    options = sampler.sample_options(dtype=sample_dtype_argument(sampler), shape=new_shape)
    return Call(value, **options)


@register("range", weight=3)
def generate_range(sampler, name):
    dtype = sampler.sample_dtype(("int32", "int64", "int64", "float32", "float32", "float64"))
    start, step = sampler.sample_int(-5, 5), sampler.choose([1, 1, 1, 2, 3, -1, -2, 0])
    length = sampler.sample_int(-1, 9)
    if dtype in FLOATS:
        start, step = start * 0.3, step * sampler.choose([1, 0.1, 0.25, 0.7])
    elif dtype == "int64":
        start += sampler.choose([0, 2**40, 2**60])
    stop = start + length * step + sampler.choose([0, 0, 1])
    bounds = sampler.choose([[length], [start, start + length], *[[start, stop, step]] * 3])
    arrays = [np.array(bound, dtype) for bound in bounds]
    arguments = [sampler.choose([x.item(), sampler.wrap_array(x)]) for x in arrays]
    options = sampler.sample_options(dtype=DType(sampler.choose([dtype, dtype, "float64"])))
    return Call(*arguments, **options)


@register("linspace")
def generate_linspace(sampler, name):
    shape, dtype = sampler.sample_shape(0, 2), sampler.sample_dtype((*FLOATS, *INDEX_DTYPES))
    shapes = shape, sampler.sample_broadcast_shape(shape)
    bounds = [sampler.wrap_array(sampler.sample_array(x, dtype)) for x in shapes]
    options = sampler.sample_options(axis=sampler.sample_axis(len(shape) + 1))
    return Call(*bounds, sampler.wrap_ints(sampler.sample_int(0, 6)), **options)


@register("linalg.eye")
def generate_eye(sampler, name):
    options = sampler.sample_options(
        num_columns=sampler.wrap_ints(sampler.sample_int(0, 4)),
        batch_shape=list(sampler.sample_shape(0, 2)),
        dtype=sample_dtype_argument(sampler),
    )
    return Call(sampler.wrap_ints(sampler.sample_int(-1, 4)), **options)


@register("one_hot", weight=2)
def generate_one_hot(sampler, name):
    shape, dtype = sampler.sample_shape(0, 2), sampler.sample_dtype(ALL_DTYPES)
    index_dtype = sampler.choose([*INDEX_DTYPES, "uint8"])
    indices = sampler.sample_array(shape, index_dtype, ["ties", "ties", "special"])
    options = sampler.sample_options(
        on_value=sampler.wrap_array(sampler.sample_array((), dtype)),
        off_value=sampler.wrap_array(sampler.sample_array((), dtype)),
        axis=sampler.sample_axis(len(shape) + 1),
        dtype=DType(dtype),
    )
    depth = sampler.wrap_ints(sampler.choose([-1, 0, *range(1, 6), *range(1, 6)]))
    return Call(sampler.wrap_array(indices), depth, **options)


@register("sequence_mask")
def generate_sequence_mask(sampler, name):
    dtype = sampler.sample_dtype((*INDEX_DTYPES, "float32", "uint8"))
    lengths = sampler.sample_array(sampler.sample_shape(0, 2), dtype, FINITE_KINDS)
    options = sampler.sample_options(
        maxlen=sampler.wrap_ints(sampler.sample_int(-1, 6)), dtype=sample_dtype_argument(sampler)
    )
    return Call(sampler.wrap_array(lengths), **options)


@register("pad", weight=2)
def generate_pad(sampler, name):
    x = sampler.sample_array(sampler.sample_shape(), sampler.sample_dtype())
    rows = [
        [sampler.sample_int(0, 2), sampler.sample_int(0, 1)] for _ in _corrupt(sampler, x.shape)
    ]
    paddings = np.array(rows, "int32").reshape(-1, 2) - sampler.sample_bool(0.03)
    options = sampler.sample_options(
        mode=sampler.choose(["CONSTANT", "REFLECT", "SYMMETRIC", "reflect"]),
        constant_values=sampler.wrap_array(sampler.sample_array((), x.dtype.name)),
    )
    paddings = sampler.choose([paddings.tolist(), paddings.tolist(), paddings, Tensor(paddings)])
    return Call(sampler.wrap_array(x), paddings, **options)


@register("ensure_shape", weight=0.5)
def generate_ensure_shape(sampler, name):
    x, shape = _sample_input(sampler)
    sizes = [sampler.choose([size, None]) for size in _corrupt(sampler, shape)]
    return Call(x, sampler.choose([sizes, sizes, tuple(sizes), None]))


@register("reverse_sequence")
def generate_reverse_sequence(sampler, name):
    x, shape = _sample_input(sampler, 2, 4)
    seq_axis, batch_axis = sampler.random.permutation(len(shape))[:2].tolist()
    lengths = [sampler.sample_int(0, shape[seq_axis]) for _ in range(shape[batch_axis])]
    options = {"batch_axis": batch_axis} if batch_axis or sampler.sample_bool() else {}
    seq_axis = sampler.choose([seq_axis] * 9 + [sampler.sample_axis(len(shape))])
    return Call(x, sampler.wrap_ints(_corrupt(sampler, lengths)), seq_axis, **options)

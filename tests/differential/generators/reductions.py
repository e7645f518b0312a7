"""The ops of tf/ops/reductions.py."""

import numpy as np

from calls import Call, DType, Tensor
from generators import register
from generators.indexing import sample_indices
from sampler import COMPLEX, FINITE_KINDS, FLOATS, INDEX_DTYPES, REALS

_NUMERIC = (*FLOATS, *REALS, *COMPLEX)
_INEXACT = (*FLOATS, *FLOATS, *COMPLEX)
_REDUCTION_DTYPES = {
    **{f"math.reduce_{name}": _NUMERIC for name in ("sum", "prod", "mean", "euclidean_norm")},
    **{f"math.reduce_{name}": REALS for name in ("max", "min")},
    **{f"math.reduce_{name}": ("bool",) for name in ("all", "any")},
    **{f"math.reduce_{name}": _INEXACT for name in ("logsumexp", "std", "variance")},
    "math.count_nonzero": (*_NUMERIC, "bool"),
}
_SEGMENT_REDUCTIONS = ("sum", "prod", "max", "min", "mean")


def _sample_input(sampler, dtypes, min_rank=0, max_rank=3):
    """An argument and its shape."""
    shape = sampler.sample_shape(min_rank, max_rank)
    return sampler.wrap_array(sampler.sample_array(shape, sampler.sample_dtype(dtypes))), shape


def _sample_axis_argument(sampler, rank):
    return sampler.wrap_ints(sampler.choose([sampler.sample_axis, sampler.sample_axes])(rank))


@register(*_REDUCTION_DTYPES, weight=1.5)
def generate_reduction(sampler, name):
    x, shape = _sample_input(sampler, _REDUCTION_DTYPES[name])
    axis = _sample_axis_argument(sampler, len(shape))
    options = sampler.sample_options(axis=axis, keepdims=sampler.sample_bool())
    if name == "math.count_nonzero":
        options |= sampler.sample_options(dtype=DType(sampler.choose(REALS)))
    return Call(x, **options)


@register(*(f"math.unsorted_segment_{name}" for name in _SEGMENT_REDUCTIONS))
def generate_unsorted_segments(sampler, name):
    x, shape = _sample_input(sampler, _NUMERIC)
    count = sampler.sample_int(0, 4)
    id_shape = sampler.choose([shape[:1], shape[: sampler.sample_int(0, 3)]] * 9 + [shape[::-1]])
    ids = sample_indices(sampler, id_shape, count) - sampler.sample_bool(0.2)
    return Call(x, sampler.wrap_array(ids), sampler.wrap_ints(count))


@register(*(f"math.segment_{name}" for name in _SEGMENT_REDUCTIONS))
def generate_sorted_segments(sampler, name):
    x, shape = _sample_input(sampler, _NUMERIC, 1)
    ids = sample_indices(sampler, (shape[0] + sampler.sample_bool(0.03),), 4)
    return Call(x, sampler.wrap_array(ids if sampler.sample_bool(0.1) else np.sort(ids)))


@register("math.argmax", "math.argmin", weight=1.5)
def generate_argmax(sampler, name):
    x, shape = _sample_input(sampler, (*REALS, "bool"))
    axis = sampler.wrap_ints(sampler.sample_axis(len(shape)))
    output_type = DType(sampler.choose(INDEX_DTYPES))
    return Call(x, **sampler.sample_options(axis=axis, output_type=output_type))


@register("math.cumsum", "math.cumprod", weight=1.5)
def generate_cumulative(sampler, name):
    x, shape = _sample_input(sampler, _NUMERIC)
    options = sampler.sample_options(
        axis=sampler.wrap_ints(sampler.sample_axis(len(shape))),
        exclusive=sampler.sample_bool(0.8),
        reverse=sampler.sample_bool(0.8),
    )
    return Call(x, **options)


@register("math.zero_fraction", "nn.l2_loss", weight=0.5)
def generate_full_reduction(sampler, name):
    return Call(_sample_input(sampler, (*FLOATS, *REALS))[0])


@register("math.in_top_k")
def generate_in_top_k(sampler, name):
    row_count, class_count = sampler.sample_shape(2, 2)
    targets = sample_indices(sampler, (row_count + sampler.sample_bool(0.03),), class_count)
    predictions = sampler.sample_array((row_count, class_count))
    k = sampler.sample_int(0, 5)
    return Call(sampler.wrap_array(targets), sampler.wrap_array(predictions), k)


@register("sort", "argsort", weight=1.5)
def generate_sort(sampler, name):
    x, shape = _sample_input(sampler, REALS)
    options = sampler.sample_options(
        axis=sampler.sample_axis(len(shape)), direction=sampler.choose(["ASCENDING", "DESCENDING"])
    )
    if name == "argsort":
        options |= sampler.sample_options(stable=sampler.sample_bool())
    return Call(x, **options)


@register("math.top_k", weight=1.5)
def generate_top_k(sampler, name):
    options = sampler.sample_options(
        k=sampler.choose([-1, 0, 1, 2, 2, 2, 3, 4]),
        sorted=True,
        index_type=DType(sampler.choose([*INDEX_DTYPES, "int16"])),
    )
    return Call(_sample_input(sampler, REALS)[0], **options)


@register("nn.moments")
def generate_moments(sampler, name):
    x, shape = _sample_input(sampler, FLOATS)
    options = sampler.sample_options(keepdims=sampler.sample_bool())
    return Call(x, sampler.sample_axes(len(shape)), **options)


@register("linalg.norm", "linalg.normalize", weight=2)
def generate_norm(sampler, name):
    x, shape = _sample_input(sampler, _INEXACT)
    axis, pair = sampler.sample_axis(len(shape)), sampler.sample_axes(len(shape))[:2]
    order = sampler.choose(["euclidean", "fro", 1, 2, np.inf] * 2 + [3, 0.5, 0, -1])
    options = sampler.sample_options(ord=order, axis=sampler.choose([axis, axis, pair]))
    if name == "linalg.norm":
        options |= sampler.sample_options(keepdims=sampler.sample_bool())
    return Call(x, **options)


@register("math.l2_normalize")
def generate_l2_normalize(sampler, name):
    x, shape = _sample_input(sampler, _INEXACT)
    axis = {sampler.choose(["axis", "axis", "dim"]): _sample_axis_argument(sampler, len(shape))}
    return Call(x, **sampler.sample_options(**axis, epsilon=sampler.choose([0.5, 1.0])))


def _sample_clip_norm(sampler, dtype):
    value = sampler.choose([0.5, 1.0, 2.0, 5.0] * 2 + [0.0, -1.0, np.inf])
    return sampler.choose([value, value, Tensor(np.array(value, dtype))])


@register("clip_by_norm", weight=1.5)
def generate_clip_by_norm(sampler, name):
    x = sampler.sample_array(sampler.sample_shape(), sampler.sample_dtype(FLOATS))
    options = sampler.sample_options(axes=_sample_axis_argument(sampler, x.ndim))
    t = sampler.wrap_array(x)
    # Python floats become float32, which would limit the precision of a float64 gradient.
    dtype = "float32" if isinstance(t, (list, float)) else x.dtype
    return Call(t, _sample_clip_norm(sampler, dtype), **options)


@register("linalg.global_norm", "clip_by_global_norm")
def generate_global_norm(sampler, name):
    dtype = sampler.sample_dtype(FLOATS)
    arrays = [sampler.sample_array(sampler.sample_shape(), dtype) for _ in range(3)]
    items = [None if sampler.sample_bool(0.15) else sampler.wrap_array(x) for x in arrays]
    items = sampler.choose([list, tuple])(items[: sampler.choose([0, *[1, 2, 3] * 5])])
    if name == "linalg.global_norm":
        return Call(items)
    options = sampler.sample_options(use_norm=Tensor(abs(sampler.sample_array((), dtype))))
    return Call(items, _sample_clip_norm(sampler, dtype), **options)


@register("searchsorted")
def generate_searchsorted(sampler, name):
    batch, dtype = sampler.sample_shape(0, 2), sampler.sample_dtype(REALS)
    sequence = sampler.sample_array((*batch, sampler.sample_int(0, 9)), dtype)
    sequence = np.sort(sequence.astype("float64" if dtype in FLOATS else dtype)).astype(dtype)
    values = sampler.sample_array((*batch, sampler.sample_int(0, 4)), dtype)
    options = sampler.sample_options(
        side=sampler.choose(["left", "right"]), out_type=DType(sampler.choose(INDEX_DTYPES))
    )
    return Call(sampler.wrap_array(sequence), sampler.wrap_array(values), **options)


@register("unique", "unique_with_counts")
def generate_unique(sampler, name):
    shape = sampler.choose([(sampler.sample_int(0, 9),)] * 9 + [sampler.sample_shape()])
    x = sampler.sample_array(shape, sampler.sample_dtype((*REALS, "bool")))
    options = sampler.sample_options(out_idx=DType(sampler.choose(INDEX_DTYPES)))
    return Call(sampler.wrap_array(x), **options)


@register("math.bincount", weight=2)
def generate_bincount(sampler, name):
    values = sample_indices(sampler, sampler.sample_shape(0, 2), 6)
    dtype = sampler.choose([*INDEX_DTYPES, "float32", "float64"])
    options = sampler.sample_options(
        weights=sampler.wrap_array(sampler.sample_array(values.shape, dtype)),
        minlength=sampler.sample_int(0, 7),
        maxlength=sampler.sample_int(0, 9),
        dtype=DType(dtype),
        axis=sampler.choose([0, -1]),
        binary_output=sampler.sample_bool(),
    )
    return Call(sampler.wrap_array(values), **options)


@register("math.confusion_matrix")
def generate_confusion_matrix(sampler, name):
    size, dtype = sampler.sample_int(0, 6), sampler.choose([*INDEX_DTYPES, "float32", "float64"])
    shapes = [sampler.choose([(size,)] * 12 + [(size, 1), (size + 1,), (1,)]) for _ in range(2)]
    labels = [sample_indices(sampler, shape, 3) for shape in shapes]
    labels = [x.astype(sampler.choose([x.dtype, x.dtype, "float32"])) for x in labels]
    options = sampler.sample_options(
        num_classes=sampler.sample_int(2, 5),
        weights=sampler.wrap_array(sampler.sample_array((size,), dtype, FINITE_KINDS)),
        dtype=DType(dtype),
    )
    return Call(*map(sampler.wrap_array, labels), **options)

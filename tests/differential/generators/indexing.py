"""The ops of tf/ops/indexing.py."""

import numpy as np

from calls import Call, Tensor
from generators import register
from generators.elementwise import sample_operands
from sampler import ALL_DTYPES, FLOATS, INDEX_DTYPES, REALS


def sample_indices(sampler, shape, size) -> np.ndarray:
    """Indices below `size`, which broadcasts to `shape`. One array in 8 may be out of range."""
    margin = sampler.sample_bool(0.125)
    indices = sampler.random.integers(-margin, np.maximum(size, 1) + margin, shape)
    return np.asarray(indices, sampler.choose(INDEX_DTYPES))


def _sample_params(sampler, min_rank=1, dtypes=ALL_DTYPES):
    return sampler.sample_array(sampler.sample_shape(min_rank, 4), sampler.sample_dtype(dtypes))


@register("gather", weight=3)
def generate_gather(sampler, name):
    x = _sample_params(sampler)
    batch_rank = sampler.choose([0, sampler.sample_int(0, x.ndim - 1)])
    axis = sampler.choose([batch_rank, sampler.sample_int(batch_rank, x.ndim - 1)])
    shape = (*x.shape[:batch_rank], *sampler.sample_shape(0, 2))
    indices = sample_indices(sampler, shape, x.shape[axis])
    options = {}
    if axis != batch_rank or sampler.sample_bool():
        axis = sampler.choose([axis, axis - x.ndim] * 5 + [sampler.sample_axis(x.ndim)])
        options["axis"] = sampler.wrap_ints(axis)
    if batch_rank:
        options["batch_dims"] = batch_rank - len(shape) * sampler.sample_bool(0.2)
    return Call(sampler.wrap_array(x), sampler.wrap_array(indices), **options)


@register("gather_nd", weight=2)
def generate_gather_nd(sampler, name):
    x = _sample_params(sampler)
    batch_rank = sampler.choose([0, sampler.sample_int(0, x.ndim - 1)])
    sizes = x.shape[batch_rank : sampler.sample_int(batch_rank, x.ndim) + 1]
    sizes = sampler.choose([sizes] * 18 + [(), (*sizes, 1)])
    shape = (*x.shape[:batch_rank], *sampler.sample_shape(0, 2), len(sizes))
    indices = sample_indices(sampler, shape, np.array(sizes, int))
    return Call(sampler.wrap_array(x), sampler.wrap_array(indices), batch_dims=batch_rank)


@register(
    "scatter_nd",
    *(f"tensor_scatter_nd_{name}" for name in ("update", "add", "sub", "max", "min")),
)
def generate_scatter(sampler, name):
    x = _sample_params(sampler)
    depth, batch_shape = sampler.sample_int(1, x.ndim), sampler.sample_shape(0, 2)
    indices = sample_indices(sampler, (*batch_shape, depth), x.shape[:depth])
    shape = (*batch_shape, *x.shape[depth:])
    shape = sampler.sample_broadcast_shape(shape) if sampler.sample_bool(0.1) else shape
    arguments = map(sampler.wrap_array, (indices, sampler.sample_array(shape, x.dtype.name)))
    if name == "scatter_nd":
        return Call(*arguments, list(x.shape))
    return Call(sampler.wrap_array(x), *arguments)


@register("slice", weight=2)
def generate_slice(sampler, name):
    x = _sample_params(sampler, 0)
    margin = sampler.sample_bool(0.15)
    starts = [sampler.sample_int(-margin, size + margin) for size in x.shape]
    sizes = [
        sampler.sample_int(-1 - margin, max(size - start, 0) + margin)
        for size, start in zip(x.shape, starts, strict=True)
    ]
    begin = sampler.choose([starts, Tensor(np.array(starts, "int32"))])
    return Call(sampler.wrap_array(x), begin, sampler.choose([sizes, np.array(sizes, "int32")]))


@register("where", weight=3)
def generate_where(sampler, name):
    if sampler.sample_bool(0.25):
        return Call(sampler.wrap_array(_sample_params(sampler, 0, ("bool", *REALS))))
    x, y = sample_operands(sampler, ALL_DTYPES)
    shape = np.shape(getattr(x, "array", x))
    shape = sampler.choose([sampler.sample_broadcast_shape(shape), (2, *shape), shape])
    return Call(sampler.wrap_array(sampler.sample_array(shape, "bool")), x, y)


@register("boolean_mask")
def generate_boolean_mask(sampler, name):
    x = _sample_params(sampler)
    axis = sampler.choose([0, sampler.sample_int(0, x.ndim - 1)])
    shape = x.shape[axis : sampler.sample_int(axis + 1, x.ndim)]
    shape = sampler.sample_shape() if sampler.sample_bool(0.1) else shape
    mask = sampler.sample_array(shape, sampler.choose(["bool"] * 4 + ["int32"]), ["ties"])
    options = {"axis": axis - x.ndim * sampler.sample_bool(0.1)} if axis else {}
    return Call(sampler.wrap_array(x), sampler.wrap_array(mask), **options)


@register("dynamic_partition")
def generate_dynamic_partition(sampler, name):
    x, count = _sample_params(sampler, 0), sampler.sample_int(1, 3)
    partitions = sample_indices(sampler, x.shape[: sampler.sample_int(0, x.ndim)], count)
    return Call(sampler.wrap_array(x), sampler.wrap_array(partitions.astype("int32")), count)


@register("nn.embedding_lookup", weight=2)
def generate_embedding_lookup(sampler, name):
    dtype = sampler.sample_dtype((*FLOATS, "int64"))
    table = sampler.sample_array((sampler.sample_int(1, 7), *sampler.sample_shape(0, 2)), dtype)
    shards = [Tensor(x) for x in np.array_split(table, sampler.sample_int(1, 3))]
    ids = sample_indices(sampler, sampler.sample_shape(0, 2), len(table))
    options = sampler.sample_options(max_norm=sampler.choose([1.0, 2.5])) if dtype in FLOATS else {}
    params = sampler.choose([sampler.wrap_array(table), Tensor(table), shards])
    return Call(params, sampler.wrap_array(ids), **options)

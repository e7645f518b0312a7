"""Reading and writing at indices that tensors give. A negative index is an error."""

import demitasse._engine as engine
from demitasse._engine import Combine, Tensor
from keras_demitasse.src.convert import Ints, Value, axis_index
from keras_demitasse.src.ops import complex_numbers, core
from keras_demitasse.src.ops import numpy as ops
from keras_demitasse.tf.ops import norms
from keras_demitasse.tf.table import COMPLEX_OPS, OPS, Op, op, require
from keras_demitasse.tf.values import (
    as_tensor,
    cast,
    check_indices,
    check_shape_prefix,
    integer,
    integers,
    operands,
    promoted,
    tensor,
)


def _batch_positions(x: Tensor, count: int, rank: int) -> list[Tensor]:
    """Indices of the first `count` axes of `x`, each along its own axis among `rank`."""
    return [
        engine.iota([x.shape[axis] if i == axis else 1 for i in range(rank)], axis, "int32")
        for axis in range(count)
    ]


@op("gather")
def gather(
    params: Value,
    indices: Value,
    validate_indices: bool | None = None,
    axis: Ints = None,
    batch_dims: int = 0,
) -> Tensor:
    x, positions = tensor(params), tensor(indices)
    axis = integer(batch_dims if axis is None else axis)
    along = axis_index("gather", axis, x.ndim)
    # TensorFlow ignores `batch_dims` for axis 0.
    batch = 0 if axis == 0 else batch_dims + positions.ndim * (batch_dims < 0)
    if not 0 <= batch <= min(along, positions.ndim):
        raise ValueError(
            f"gather: batch_dims={batch_dims} must not exceed axis={axis}, or the rank of "
            f"`indices`, {positions.ndim}."
        )
    check_shape_prefix("gather", "params", x.shape, "indices", positions.shape[:batch])
    shape = (*x.shape[:along], *positions.shape[batch:], *x.shape[along + 1 :])
    if 0 in shape:  # No index is read, or checked.
        return engine.reshape(engine.slice(engine.ravel(x), [(0, 0, 1)]), shape)
    positions = check_indices("gather", positions, x.shape[along])
    if batch == 0:
        return engine.take(x, positions, along)
    leading = _batch_positions(x, batch, positions.ndim)
    found = engine.gather(engine.moveaxis(x, along, batch), [*leading, positions], 0)
    # The axes that lay between the batch's and the indexed one go back before the indices' own.
    between = range(positions.ndim, positions.ndim + along - batch)
    own, rest = range(batch, positions.ndim), range(between.stop, found.ndim)
    return engine.transpose(found, [*range(batch), *between, *own, *rest])


def _split_indices(op: str, indices: Tensor, sizes: tuple[int, ...]) -> list[Tensor]:
    """The checked indices for each of the first axes of `sizes`."""
    if indices.ndim == 0 or indices.shape[-1] > len(sizes):
        raise ValueError(
            f"{op}: the last axis of `indices`, of shape {indices.shape}, must have at most "
            f"{len(sizes)} entries."
        )
    columns = engine.unstack(indices, -1)
    return [check_indices(op, *pair) for pair in zip(columns, sizes, strict=False)]


@op("gather_nd")
def gather_nd(
    params: Value, indices: Value, batch_dims: int = 0, *, bad_indices_policy: str = ""
) -> Tensor:
    require(bad_indices_policy != "IGNORE", "bad_indices_policy='IGNORE'")
    x, positions, batch = tensor(params), tensor(indices), integer(batch_dims)
    if not 0 <= batch < min(x.ndim, positions.ndim):
        raise ValueError(
            f"gather_nd: batch_dims={batch} must be below the ranks of `params`, {x.ndim}, and of "
            f"`indices`, {positions.ndim}."
        )
    check_shape_prefix("gather_nd", "params", x.shape, "indices", positions.shape[:batch])
    columns = _split_indices("gather_nd", positions, x.shape[batch:])
    if not columns:  # An empty index selects the whole of each batch element.
        x = engine.expand_dims(x, [batch])
        columns = [engine.full(positions.shape[:-1], 0, "int32")]
    return engine.gather(x, [*_batch_positions(x, batch, positions.ndim - 1), *columns], 0)


def scatter_into(combine: Combine, negated: bool = False, name: str = "scatter_nd") -> Op:
    def scatter(tensor: Value, indices: Value, updates: Value) -> Tensor:
        x, values = promoted([tensor, updates])
        positions = as_tensor(indices)
        columns = _split_indices(name, positions, x.shape)
        shape = (*positions.shape[:-1], *x.shape[len(columns) :])
        # A scalar fills the rows in `Variable.scatter_update`.
        if positions.ndim < 2 or values.shape not in (shape, ()):
            raise ValueError(
                f"{name}: `indices` must have at least 2 axes and `updates` the shape {shape}, but "
                f"they have the shapes {positions.shape} and {values.shape}."
            )
        return engine.scatter(x, columns, -values if negated else values, combine, 0)

    return scatter


@op("scatter_nd")
def scatter_nd(indices: Value, updates: Value, shape: Ints) -> Tensor:
    values = tensor(updates)
    zeros = engine.full(integers(shape), 0, values.dtype)
    return scatter_into(Combine.ADD)(zeros, indices, values)


_COMBINES = {
    "update": Combine.REPLACE,
    "add": Combine.ADD,
    "sub": Combine.ADD,
    "max": Combine.MAX,
    "min": Combine.MIN,
}
for _suffix, _combine in _COMBINES.items():
    _name = f"tensor_scatter_nd_{_suffix}"
    OPS[_name] = scatter_into(_combine, _suffix == "sub", _name)


@op("slice")
def slice_(input_: Value, begin: Value, size: Ints) -> Tensor:
    x, sizes, starts = tensor(input_), integers(size), []
    for start, count, extent in zip(begin, sizes, x.shape, strict=True):
        limit = extent - max(count, 0)
        if type(start) is Tensor and not start.has_values and 0 <= count <= extent:
            start = engine.check_range("tf.slice(begin)", start, limit + 1)
        elif count < -1 or not 0 <= (start := integer(start)) <= limit:
            raise ValueError(f"slice: size {count} from begin {start} exceeds shape {x.shape}.")
        starts.append(start)
    return core.slice(x, starts, sizes)


@op("where")
def where(condition: Value, x: Value = None, y: Value = None) -> Tensor:
    mask = tensor(condition)
    if x is None and y is None:
        if mask.ndim == 0:
            raise ValueError("where: without `x` and `y`, `condition` must not be a scalar.")
        return cast(engine.stack(ops.nonzero(mask), -1), "int64")
    if x is None or y is None:
        raise ValueError("where: x and y must both be given, or both be None.")
    return engine.where(mask, *operands(x, y))


@op("boolean_mask")
def boolean_mask(tensor: Value, mask: Value, axis: int | None = None) -> Tensor:
    x, kept = as_tensor(tensor), as_tensor(mask)
    first_axis = axis_index("boolean_mask", integer(0 if axis is None else axis), x.ndim)
    return x[(*[slice(None)] * first_axis, cast(kept, "bool"))]


@op("dynamic_partition")
def dynamic_partition(data: Value, partitions: Value, num_partitions: int) -> list[Tensor]:
    x, ids = tensor(data), check_indices("dynamic_partition", partitions, num_partitions)
    check_shape_prefix("dynamic_partition", "data", x.shape, "partitions", ids.shape)
    rows, ids = engine.reshape(x, [ids.size, *x.shape[ids.ndim :]]), engine.ravel(ids)
    return [rows[engine.equal(ids, part)] for part in range(num_partitions)]


@op("nn.embedding_lookup")
def embedding_lookup(params: Value, ids: Value, max_norm: Value = None) -> Tensor:
    """A list holds consecutive shards of the table."""
    if isinstance(params, list):
        params = params[0] if len(params) == 1 else engine.concatenate(promoted(params), 0)
    rows = gather(params, ids)
    if max_norm is None:
        return rows
    return norms.clip_by_norm(rows, max_norm, list(range(tensor(ids).ndim, rows.ndim)))


COMPLEX_OPS |= {name: complex_numbers.partwise(OPS[name]) for name in ("gather", "slice")}
COMPLEX_OPS["where"] = lambda condition, x=None, y=None: (
    where(ops.not_equal(condition, 0))
    if x is None and y is None
    else complex_numbers.OPS["where"](condition, x, y)
)

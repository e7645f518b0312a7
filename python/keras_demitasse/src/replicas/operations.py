"""What a strategy does with several replicas, whether the calling code is traced or eager."""

from collections.abc import Callable, Sequence
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import checks
from keras_demitasse.src.compat.names import KerasVariable
from keras_demitasse.src.convert import convert_to_numpy, convert_to_tensor
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.replicas import collectives, context, eager, variables
from keras_demitasse.src.replicas.context import (
    Frame,
    NeedsEagerCaller,
    NeedsReplicas,
    Phase,
    ReplicaSet,
)
from keras_demitasse.src.replicas.values import (
    PerReplica,
    find_per_replica,
    map_leaves,
    regroup,
    select_replica,
)
from keras_demitasse.src.structure import flatten_whole


def get_collective_frame(replicas: ReplicaSet, operands: Any) -> Frame | None:
    """The frame from which one replica communicates. None if this process has all their values."""
    frame = context.get_frame()
    if frame is not None and frame.execution is not None and frame.execution.is_traced:
        if frame.replicas is not replicas or not all(
            x.is_traced for x in find_per_replica(operands)
        ):
            raise NeedsEagerCaller
        return frame
    if engine.is_tracing():
        raise NeedsReplicas(replicas)
    return eager.make_rank_frame(replicas) if replicas.spans_ranks else None


def run_replicas(
    replicas: ReplicaSet,
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    row_fractions: Any = None,
) -> Any:
    """In a trace it records one replica. Otherwise it runs them one op at a time."""

    def call(frame: Frame, local_index: int) -> Any:
        own_args, own_kwargs, fraction = select_replica((args, kwargs, row_fractions), local_index)
        distributed = [x.local[local_index] for x in find_per_replica((args, kwargs))]
        is_empty = _is_empty_batch(distributed or (own_args, own_kwargs))
        frame = frame._replace(phase=Phase.REPLICA, has_empty_batch=is_empty, row_fraction=fraction)
        with context.enter(frame), checks.checked_by(None):
            result = function(*own_args, **own_kwargs)
        return map_leaves(_replace_nan, result) if is_empty else result

    frame = get_collective_frame(replicas, (args, kwargs))
    if frame is not None and context.is_traced():
        return regroup(replicas, [call(frame, 0)], is_traced=True)
    return regroup(replicas, eager.EagerRun(replicas).run(call))


def _is_empty_batch(arguments: Any) -> bool:
    leaves = [x for x in flatten_whole(arguments)[0] if not isinstance(x, KerasVariable)]
    return any(
        tuple(x.shape)[:1] == (0,)
        for x in leaves
        if hasattr(x, "__array__") and hasattr(x, "shape")
    )


def _replace_nan(leaf: Any) -> Any:
    return collectives.replace_nan(leaf) if type(leaf) is Tensor else leaf


def aggregate(replicas: ReplicaSet, values: Sequence[PerReplica], aggregation: str) -> list[Tensor]:
    """The values must hold tensors."""
    frame = get_collective_frame(replicas, values)
    if frame is None:
        for value in values:
            if len(shapes := {x.shape for x in value.local}) > 1:
                raise ValueError(
                    f"reduce: the replicas' tensors have the shapes {sorted(shapes)}. If their "
                    "batches differ in size, reduce along their axis too."
                )
        return [
            collectives.aggregate_stacked(engine.stack(x.local, 0), aggregation) for x in values
        ]
    with context.enter(frame):
        tensors = [value.local[0] for value in values]
        return collectives.aggregate_tensors(frame, tensors, [aggregation] * len(tensors))


def gather(replicas: ReplicaSet, value: PerReplica, axis: int) -> Tensor:
    frame = get_collective_frame(replicas, value)
    if frame is None:
        collectives.check_gather_shapes([x.shape for x in value.local], axis)
        return engine.concatenate(value.local, axis)
    with context.enter(frame):
        return collectives.gather_tensor(frame, value.local[0], axis)


def list_values(value: PerReplica) -> Sequence[Any]:
    """The value of every replica, those of other ranks included."""
    frame = get_collective_frame(value.replicas, value)
    if frame is None or frame.execution is None:
        return value.local
    own = value.local[0]
    if type(own) is not Tensor:
        return frame.execution.exchange(own)
    if value.is_traced:
        return collectives.list_replica_tensors(frame, own)
    arrays = ranks.gathered("the values of all replicas", convert_to_numpy(own))
    return [convert_to_tensor(array, own.dtype) for array in arrays]


def update_copies(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """From a replica, calls `function` once. The arguments must be equal on all replicas."""
    frame = context.get_replica_frame()
    assert frame is not None and frame.execution is not None

    def update() -> Any:
        with context.enter((context.get_frame() or frame)._replace(phase=Phase.UPDATE)):
            return function(*args, **kwargs)

    return frame.execution.merge_call(update, (), {})


def list_copies(replicas: ReplicaSet, variable: Any) -> tuple[Any, ...]:
    """Each replica's value of the variable."""
    if replicas.count == 1:
        return (variable,)
    if engine.is_tracing():
        raise NeedsEagerCaller
    record = variables.get_record(variable)
    if record.copies is None and not record.is_on_read:
        return (variable,) * replicas.count
    variables.refresh_copies(replicas, [record])
    return tuple(list_values(PerReplica(replicas, variables.unpack_copies(replicas, record))))

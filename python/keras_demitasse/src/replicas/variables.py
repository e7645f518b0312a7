"""The replicas' own copies of variables.

A variable's storage always has its cross-replica value, so reading or saving it outside a step
needs no communication. A variable on which replicas can differ, such as a metric's total, also has
copies. A step updates those, and then publishes their aggregate to the storage.
"""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.batches import Signature
from keras_demitasse.src.convert import FLOATS
from keras_demitasse.src.distribution_lib import UNDIVIDED
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.replicas import collectives
from keras_demitasse.src.replicas.context import Frame, ReplicaSet

_numbers = itertools.count()


@dataclasses.dataclass(eq=False)
class Record:
    """What replicas know about one Keras variable."""

    get_variable: Callable[[], Any]
    # Ranks create variables in the same order, so this identifies one across ranks.
    number: int
    # It was created in a strategy's scope.
    is_mirrored: bool
    is_on_read: bool
    aggregation: str
    # With a first axis over the replicas if they are devices. A rank holds its own copy alone.
    copies: engine.Variable | None = None
    # The storage that the copies belong to, and its version when they last agreed with it.
    storage: engine.Variable | None = None
    version: int = -1
    is_broadcast: bool = False

    def get_storage(self) -> engine.Variable | None:
        variable = self.get_variable()
        return None if variable is None else variable._cell

    def get_read_aggregation(self) -> str:
        return self.aggregation if self.is_on_read else "only_first_replica"


_records: dict[int, Record] = {}


def get_record(variable: Any, is_mirrored: bool = False) -> Record:
    if (record := _records.get(key := id(variable))) is None:
        reference = weakref.ref(variable, lambda _: _records.pop(key, None))
        is_on_read = variable.synchronization == "on_read"
        record = Record(reference, next(_numbers), is_mirrored, is_on_read, variable.aggregation)
        _records[key] = record
    return record


def list_records() -> list[Record]:
    return [record for record in list(_records.values()) if record.get_storage() is not None]


def distribute_value(record: Record, value: Tensor, replica_id: Tensor, count: int) -> Tensor:
    """A replica's copy, such that the copies aggregate to `value`."""
    if record.get_read_aggregation() != "sum":
        return value
    if value.dtype in FLOATS:
        return engine.divide(value, count)
    return engine.where(engine.equal(replica_id, 0), value, engine.zeros_like(value))


def refresh_copies(replicas: ReplicaSet, records: Sequence[Record]) -> None:
    """Creates the copies, or resets them if the variable was assigned outside the replicas."""
    for record in records:
        storage = record.get_storage() or record.storage
        assert storage is not None
        version = engine.get_variable_version(storage)
        if storage is record.storage and version == record.version:
            continue
        with engine.EagerScope(), engine.HostScope():
            value = storage.read()
            copies = [
                distribute_value(record, value, engine.full((), index, "int32"), replicas.count)
                for index in replicas.local_ids
            ]
            if record.copies is None or storage is not record.storage:
                record.copies = _create_copies(replicas, copies)
            else:
                record.copies.assign(pack_copies(replicas, copies))
        record.storage, record.version = storage, version


def pack_copies(replicas: ReplicaSet, values: Sequence[Tensor]) -> Tensor:
    return values[0] if replicas.spans_ranks else engine.stack(values, 0)


def unpack_copies(replicas: ReplicaSet, record: Record) -> list[Tensor]:
    assert record.copies is not None
    with engine.EagerScope(), engine.HostScope():
        packed = record.copies.read()
        return [packed] if replicas.spans_ranks else engine.unstack(packed, 0)


def _create_copies(replicas: ReplicaSet, values: Sequence[Tensor]) -> engine.Variable:
    copies = engine.Variable(pack_copies(replicas, values))
    if not replicas.spans_ranks:
        axes = [0, *[UNDIVIDED] * values[0].ndim]
        engine.place(copies, ([replicas.count], list(range(replicas.count)), 0, axes))
    return copies


class _RankSums:
    """All of an `Execution` that collectives need."""

    def __init__(self, replica_id: Tensor) -> None:
        self.get_replica_id = lambda: replica_id


@functools.cache
def get_local_ids(replicas: ReplicaSet) -> Tensor:
    """The first argument of every program of replicas."""
    with engine.EagerScope(), engine.HostScope():
        ids = [engine.full((), index, "int32") for index in replicas.local_ids]
        return pack_copies(replicas, ids)


def get_signature(tensors: Sequence[Tensor]) -> Signature:
    return tuple([(x.dtype, x.shape) for x in tensors])


def run_program(replicas: ReplicaSet, program: engine.Program, arguments: list[Tensor]) -> Any:
    if replicas.spans_ranks:
        return engine.run_on_all_ranks(program, arguments)
    return program(arguments)


class Publisher:
    """Assigns each variable the aggregate of its copies."""

    def __init__(self, replicas: ReplicaSet, records: Sequence[Record]) -> None:
        self._replicas, self._records = replicas, records
        self._storages = [record.storage for record in records if record.storage is not None]
        signature = get_signature([get_local_ids(replicas)])
        self._program = engine.Program(self._trace, signature, not replicas.spans_ranks)

    def publish(self) -> None:
        run_program(self._replicas, self._program, [get_local_ids(self._replicas)])
        for record, storage in zip(self._records, self._storages, strict=True):
            record.version = engine.get_variable_version(storage)

    def _trace(self, ids: list[Tensor]) -> list[Tensor]:
        copies = [record.copies.read() for record in self._records if record.copies is not None]
        kinds = [record.get_read_aggregation() for record in self._records]

        def aggregate(arguments: list[Tensor]) -> list[Tensor]:
            execution: Any = _RankSums(arguments[0])
            frame = Frame(self._replicas, execution=execution)
            return collectives.aggregate_tensors(frame, arguments[1:], kinds)

        if self._replicas.spans_ranks:
            arguments = [*ids, *copies]
            totals = engine.ReplicaTrace(aggregate, get_signature(arguments)).apply_on_rank(
                arguments
            )
        else:
            totals = list(map(collectives.aggregate_stacked, copies, kinds))
        for storage, total in zip(self._storages, totals, strict=True):
            storage.assign(total)
        return []


def _describe(storage: engine.Variable) -> tuple[str, tuple[int, ...]]:
    with engine.EagerScope():
        return get_signature([storage.read()])[0]


def match_across_ranks(
    storages: Sequence[engine.Variable], records: Sequence[Record | None]
) -> list[tuple[engine.Variable, Record | None]]:
    """The variables that any rank lists, in an order that all ranks share.

    The lists differ if a step skips a variable on some ranks, as for an empty batch.
    """
    types = list(map(_describe, storages))
    if ranks.agree("the variables of a replica", [repr(types).encode()]):
        return list(zip(storages, records, strict=True))
    own = {record.number: kind for record, kind in zip(records, types, strict=True) if record}
    expected = [
        item for each in ranks.gathered("the variables of a replica", own) for item in each.items()
    ]
    by_number = {record.number: record for record in list_records()}
    matched: dict[int, tuple[engine.Variable, Record | None]] = {}
    for number, kind in expected:
        storage = by_number[number].get_storage() if number in by_number else None
        if storage is None or _describe(storage) != kind:
            raise ValueError(
                f"Another rank's step uses a {kind[0]}{list(kind[1])} variable that rank "
                f"{engine.rank()} lacks. Every rank must create the same variables in one order."
            )
        matched[number] = storage, by_number[number]
    return [matched[number] for number in sorted(matched)]


def broadcast_variables(
    replicas: ReplicaSet, pairs: Sequence[tuple[engine.Variable, Record | None]]
) -> None:
    """Gives every rank the values of rank 0, except for what is a replica's or a worker's own."""
    storages = []
    for storage, record in pairs:
        if record is not None:
            record.is_broadcast = True
            is_private = not (record.is_mirrored or record.get_variable().trainable)
            if record.copies is not None or (is_private and replicas.is_multi_worker):
                continue
        storages.append(storage)
    engine.broadcast(storages)


def broadcast_new_variables(replicas: ReplicaSet, records: Sequence[Record]) -> None:
    """For a step that runs eagerly, whose variables are not known in advance."""
    if replicas.spans_ranks:
        new = [record for record in records if not record.is_broadcast and record.get_storage()]
        storages = [storage for record in new if (storage := record.get_storage())]
        broadcast_variables(replicas, match_across_ranks(storages, new))

"""Tracing a function once for each group of replicas whose arguments have the same types."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import interrupts
from keras_demitasse.src.batches import Signature
from keras_demitasse.src.compat import layers
from keras_demitasse.src.compat.names import KerasVariable, set_keras_mask
from keras_demitasse.src.convert import tensor
from keras_demitasse.src.jit import _Fixed
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.replicas import context, variables
from keras_demitasse.src.replicas.context import Frame, NeedsEagerCaller, Phase, ReplicaSet
from keras_demitasse.src.replicas.values import PerReplica, regroup, select_replica
from keras_demitasse.src.structure import Results, flatten, flatten_whole


class ArgumentTypes(NamedTuple):
    """All of a nest but the elements of its tensors."""

    structure: Any
    # For each leaf; None for a tensor.
    constants: tuple[_Fixed | None, ...]
    masked_indices: tuple[int, ...]
    signature: Signature

    def rebuild(self, tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        leaves = [next(remaining) if x is None else x.value for x in self.constants]
        for index, mask in zip(self.masked_indices, remaining, strict=True):
            set_keras_mask(leaves[index], mask)
        return self.structure.unflatten(leaves)


def describe_arguments(nest: Any) -> tuple[ArgumentTypes, list[Tensor]]:
    leaves, structure = flatten(nest)
    tensors, constants, masks = [], list[_Fixed | None](), {}
    for index, leaf in enumerate(leaves):
        is_data = hasattr(leaf, "__array__") and not isinstance(leaf, KerasVariable)
        constants.append(None if is_data else _Fixed(leaf))
        if is_data:
            tensors.append(tensor(leaf))
        if type(leaf) is Tensor and (mask := layers.mask_of(leaf)) is not None:
            masks[index] = tensor(mask)
    tensors += masks.values()
    signature = variables.get_signature(tensors)
    return ArgumentTypes(structure, tuple(constants), tuple(masks), signature), tensors


@dataclasses.dataclass(frozen=True)
class _Slot:
    """Stands for the `PerReplica` with this index."""

    index: int


def split_nest(nest: Any) -> tuple[Any, list[PerReplica]]:
    leaves, structure = flatten_whole(nest)
    distributed: list[PerReplica] = []
    for index, leaf in enumerate(leaves):
        if type(leaf) is PerReplica:
            leaves[index] = _Slot(len(distributed))
            distributed.append(leaf)
    return structure.unflatten(leaves), distributed


def join_nest(shared: Any, distributed: Sequence[PerReplica]) -> Any:
    leaves, structure = flatten_whole(shared)
    return structure.unflatten([distributed[x.index] if type(x) is _Slot else x for x in leaves])


class GroupTrace:
    """The `Execution` of a trace.

    Its parameters are the replica's id, the shared tensors and the replica's own, and its outputs
    are the shared results and the replica's own.
    """

    is_traced = True
    trace: engine.ReplicaTrace

    def __init__(self, replicas: ReplicaSet, expected_exchanges: list[list[Any]]) -> None:
        self._replicas, self._expected_exchanges = replicas, expected_exchanges
        # The trace's own values, and what it assumed those of all replicas to be.
        self.sent: list[Any] = []
        self.assumed: list[list[Any]] = []
        self._written_records: set[variables.Record] = set()
        # The variables that cross-replica code read as if they had no copies.
        self.uncopied_records: set[variables.Record] = set()
        self.shared_results, self.own_results = Results(), Results()
        self.shared_result_count = 0
        self.error: BaseException | None = None

    def record(
        self, function: Callable[..., Any], shared: ArgumentTypes, own: ArgumentTypes
    ) -> None:
        def trace(tensors: list[Tensor]) -> list[Tensor]:
            self._replica_id, boundary = tensors[0], 1 + len(shared.signature)
            values = [
                PerReplica(self._replicas, [x], True) for x in own.rebuild(tensors[boundary:])
            ]
            args, kwargs = join_nest(shared.rebuild(tensors[1:boundary]), values)
            with interrupts.never_swallowed(), context.enter(Frame(self._replicas, execution=self)):
                result, distributed = split_nest(function(*args, **kwargs))
            if not all(x.is_traced for x in distributed):
                raise NeedsEagerCaller
            outputs = self.shared_results.take(result)
            self.shared_result_count = len(outputs)
            return outputs + self.own_results.take([x.local[0] for x in distributed])

        try:
            self.trace = engine.ReplicaTrace(
                trace, [("int32", ()), *shared.signature, *own.signature]
            )
        except (Exception, NeedsEagerCaller) as error:
            self.error = error

    def get_replica_id(self) -> Tensor:
        if not engine.is_tracing():
            raise engine.TraceError(
                "Replicas communicate inside an `init_scope` or an initializer."
            )
        return self._replica_id

    def exchange(self, value: Any) -> list[Any]:
        """At first it assumes that all values are equal. If not, the function is traced again."""
        known = self._expected_exchanges[len(self.sent) : len(self.sent) + 1]
        self.sent.append(value)
        self.assumed.append(known[0] if known else [value] * self._replicas.count)
        return self.assumed[-1]

    def merge_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = regroup(self._replicas, [(args, kwargs)], is_traced=True)
        with context.enter(Frame(self._replicas, Phase.CROSS_REPLICA, self)):
            return select_replica(function(*args, **kwargs), 0)

    def note_write(self, variable: Any) -> None:
        self._written_records.add(variables.get_record(variable))

    def has_copies(self, variable: Any) -> bool:
        record = variables.get_record(variable)
        if record.is_on_read or record.copies is not None or record in self._written_records:
            return True
        self.uncopied_records.add(record)
        return False


class _Report(NamedTuple):
    """What the other replicas learn about a trace."""

    sent: list[Any]
    assumed: list[list[Any]]
    error: tuple[type[BaseException], str] | None
    sum_types: list[Any]


def _make_report(group: GroupTrace) -> _Report:
    if (error := group.error) is None:
        return _Report(group.sent, group.assumed, None, group.trace.list_sum_types())
    is_signal = isinstance(error, (engine.TraceError, NeedsEagerCaller))
    summary = (
        (type(error), str(error)) if is_signal else (RuntimeError, f"A replica raised {error!r}")
    )
    return _Report(group.sent, group.assumed, summary, [])


def trace_groups(
    replicas: ReplicaSet,
    function: Callable[..., Any],
    shared: ArgumentTypes,
    group_types: Sequence[ArgumentTypes],
    group_by_replica: Sequence[int],
) -> list[GroupTrace]:
    """If any replica's trace fails, this raises on every rank."""
    exchanges: list[list[Any]] = []
    while True:
        groups = [GroupTrace(replicas, exchanges) for _ in group_types]
        for group, own in zip(groups, group_types, strict=True):
            group.record(function, shared, own)
        reports = [_make_report(groups[index]) for index in group_by_replica]
        if replicas.spans_ranks:
            reports = ranks.gathered("the tracing of a replica", reports[0])
        actual = [list(values) for values in zip(*(x.sent for x in reports), strict=False)]
        is_wrong = [any(x.assumed[i] != values for x in reports) for i, values in enumerate(actual)]
        if not any(is_wrong):
            break
        # What was sent after a wrong assumption may be wrong itself.
        exchanges = actual[: is_wrong.index(True) + 1]
    if error := next((group.error for group in groups if group.error), None):
        raise error
    for index, report in enumerate(reports):
        if report.error is not None:
            raise report.error[0](report.error[1])
        if report.sum_types != reports[0].sum_types and reports[0].error is None:
            pairs = itertools.zip_longest(
                reports[0].sum_types, report.sum_types, fillvalue="nothing"
            )
            first, other = next(pair for pair in pairs if pair[0] != pair[1])
            raise ValueError(
                "Every replica must reduce tensors of the same shapes in the same order, but "
                f"replica 0 reduces {first} where replica {index} reduces {other}. If their "
                "batches differ in size, reduce along the batch axis too."
            )
    return groups

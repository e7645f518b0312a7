"""The program that runs the traced replicas of one process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import convert_to_tensor
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.replicas import variables
from keras_demitasse.src.replicas.context import ReplicaSet
from keras_demitasse.src.replicas.tracing import ArgumentTypes, GroupTrace, join_nest
from keras_demitasse.src.replicas.values import PerReplica
from keras_demitasse.src.replicas.variables import Record

# Keeps the fingerprints of variables apart from those of arguments.
_FIRST_VARIABLE_FINGERPRINT = 1 << 32

# A tensor, and whether its first axis runs over the replicas.
_Value = tuple[Tensor, bool]


class VariablePlan:
    """Finds the variables on which replicas can come to differ, and gives them copies."""

    def __init__(
        self, replicas: ReplicaSet, groups: Sequence[GroupTrace], types: "CallTypes"
    ) -> None:
        self._replicas, self._groups, self._types = replicas, groups, types
        known = {
            engine.get_variable_id(storage): record
            for record in variables.list_records()
            if (storage := record.get_storage())
        }
        used = {
            engine.get_variable_id(storage): storage
            for group in groups
            for storage in (*group.trace.list_reads(), *group.trace.list_writes())
        }
        pairs = [(storage, known.get(key)) for key, storage in used.items()]
        if replicas.spans_ranks:
            pairs = variables.match_across_ranks(list(used.values()), [x for _, x in pairs])
            variables.broadcast_variables(replicas, pairs)
        self._records = [record for _, record in pairs]
        self._indices = {engine.get_variable_id(x): i for i, (x, _) in enumerate(pairs)}
        self._copied = {
            index
            for index, record in enumerate(self._records)
            if record is not None and (record.is_on_read or record.copies is not None)
        }
        written = self._add_diverging_variables()
        self.copied_records = self._select_records(self._copied)
        self.uncopied_records = self._select_records({*range(len(pairs))} - self._copied)
        self.published_records = self._select_records(self._copied & written)
        variables.refresh_copies(replicas, self.copied_records)

    def get_copies(self, storage: engine.Variable) -> engine.Variable | None:
        index = self._get_index(storage)
        record = self._records[index] if index in self._copied else None
        return None if record is None else record.copies

    def _get_index(self, storage: engine.Variable) -> int:
        return self._indices.get(engine.get_variable_id(storage), -1)

    def _select_records(self, indices: set[int]) -> list[Record]:
        return [record for index in sorted(indices) if (record := self._records[index])]

    def _add_diverging_variables(self) -> set[int]:
        """Gives the indices of the variables that any replica writes."""
        while True:
            writes = list(map(self._fingerprint_writes, self._groups, self._types.groups))
            if self._replicas.spans_ranks:
                writes = ranks.gathered("the assignments of a replica", writes[0])
            written = {index for each in writes for index in each if index >= 0}
            diverging = set()
            for index in written - self._copied:
                fingerprints = {
                    each.get(index, _FIRST_VARIABLE_FINGERPRINT + index) for each in writes
                }
                if self._records[index] and (None in fingerprints or len(fingerprints) > 1):
                    diverging.add(index)
            if not diverging:
                return written
            self._copied |= diverging

    def _fingerprint_writes(self, group: GroupTrace, own: ArgumentTypes) -> dict[int, int | None]:
        # Ranks may pass different values for any argument.
        shared_count = len(self._types.shared.signature)
        parameters: list[int | None] = [None]
        parameters += [None] * shared_count if self._replicas.spans_ranks else range(shared_count)
        parameters += [None] * len(own.signature)
        for index in map(self._get_index, group.trace.list_reads()):
            parameters.append(
                None if index in self._copied else _FIRST_VARIABLE_FINGERPRINT + index
            )
        indices = list(map(self._get_index, group.trace.list_writes()))
        outputs = group.trace.fingerprint_outputs(parameters)
        return dict(zip(indices, outputs[len(outputs) - len(indices) :], strict=True))


class CallTypes:
    def __init__(self, shared: ArgumentTypes, local: Sequence[ArgumentTypes]) -> None:
        self.shared, self.groups = shared, list(dict.fromkeys(local))
        self.group_by_replica = [self.groups.index(own) for own in local]


class ReplicaProgram:
    def __init__(
        self,
        replicas: ReplicaSet,
        groups: list[GroupTrace],
        types: CallTypes,
        plan: VariablePlan,
        serial: int,
    ) -> None:
        # Programs that the ranks traced together have the same one.
        self.serial = serial
        self._replicas, self._types, self._plan = replicas, types, plan
        self._shared_results, self._shared_count = (
            groups[0].shared_results,
            groups[0].shared_result_count,
        )
        self._own_results = [group.own_results for group in groups]
        # For each group, whether each of its own results is stacked.
        self._is_stacked: list[list[bool]] = []
        signature = [
            *variables.get_signature([variables.get_local_ids(replicas)]),
            *types.shared.signature,
        ]
        leading = () if replicas.spans_ranks else (replicas.count,)
        for own in types.groups:
            signature += [(dtype, (*leading, *shape)) for dtype, shape in own.signature]
        self._program = engine.Program(
            lambda tensors: self._trace(groups, tensors), signature, not replicas.spans_ranks
        )
        records = plan.published_records
        self._publisher = variables.Publisher(replicas, records) if records else None

    def held_bytes(self) -> int:
        return self._program.held_bytes()

    def is_stale(self) -> bool:
        """Whether another program has since given copies to one of its variables."""
        return any(record.copies is not None for record in self._plan.uncopied_records)

    def run(self, shared: list[Tensor], local: list[list[Tensor]]) -> Any:
        variables.refresh_copies(self._replicas, self._plan.copied_records)
        own = local[0] if self._replicas.spans_ranks else self._stack_arguments(local)
        arguments = [variables.get_local_ids(self._replicas), *shared, *own]
        outputs = variables.run_program(self._replicas, self._program, arguments)
        if self._publisher is not None:
            self._publisher.publish()
        return self._rebuild_results(outputs)

    def _stack_arguments(self, local: list[list[Tensor]]) -> list[Tensor]:
        """Each group has its own arguments, with zeros for the replicas of other groups."""
        stacked = []
        with engine.HostScope():
            for group_index, own in enumerate(self._types.groups):
                for index, (dtype, shape) in enumerate(own.signature):
                    parts = [
                        tensors[index] if group == group_index else engine.full(shape, 0, dtype)
                        for tensors, group in zip(local, self._types.group_by_replica, strict=True)
                    ]
                    stacked.append(engine.stack(parts, 0))
        return stacked

    def _rebuild_results(self, outputs: list[Tensor]) -> Any:
        remaining = iter(outputs[self._shared_count :])
        with engine.HostScope():
            by_group = [
                [engine.unstack(next(remaining), 0) if flag else next(remaining) for flag in flags]
                for flags in self._is_stacked
            ]
        nests = [
            self._own_results[group].rebuild(
                [x[i] if type(x) is list else x for x in by_group[group]]
            )
            for i, group in enumerate(self._types.group_by_replica)
        ]
        distributed = [PerReplica(self._replicas, values) for values in zip(*nests, strict=True)]
        return join_nest(self._shared_results.rebuild(outputs[: self._shared_count]), distributed)

    def _trace(self, groups: list[GroupTrace], tensors: list[Tensor]) -> list[Tensor]:
        boundary = 1 + len(self._types.shared.signature)
        remaining = iter(tensors[boundary:])
        arguments = []
        for group, own in zip(groups, self._types.groups, strict=True):
            values = [(tensors[0], True), *((x, False) for x in tensors[1:boundary])]
            values += [(next(remaining), True) for _ in own.signature]
            arguments.append(values + list(map(self._read, group.trace.list_reads())))
        if self._replicas.spans_ranks:
            outputs = [
                [(x, False) for x in groups[0].trace.apply_on_rank([x for x, _ in arguments[0]])]
            ]
        else:
            traces = [group.trace for group in groups]
            outputs = engine.apply_on_devices(traces, arguments, self._types.group_by_replica)
        results = [_take_first_replica(value) for value in outputs[0][: self._shared_count]]
        # Group 0, which has replica 0, assigns last.
        for group_index in reversed(range(len(groups))):
            writes = groups[group_index].trace.list_writes()
            for storage in reversed(writes):
                self._assign(storage, outputs[group_index].pop(), group_index)
        for values in outputs:
            self._is_stacked.append([is_stacked for _, is_stacked in values[self._shared_count :]])
            results += [x for x, _ in values[self._shared_count :]]
        return results

    def _read(self, storage: engine.Variable) -> _Value:
        copies = self._plan.get_copies(storage)
        return (storage.read(), False) if copies is None else (copies.read(), True)

    def _assign(self, storage: engine.Variable, value: _Value, group_index: int) -> None:
        if (copies := self._plan.get_copies(storage)) is None:
            storage.assign(_take_first_replica(value))
        elif self._replicas.spans_ranks:
            copies.assign(value[0])
        else:
            previous = copies.read()
            is_member = np.equal(self._types.group_by_replica, group_index)
            mask = convert_to_tensor(is_member.reshape(-1, *[1] * (previous.ndim - 1)))
            copies.assign(engine.where(mask, value[0], previous))


def _take_first_replica(value: _Value) -> Tensor:
    x, is_stacked = value
    return engine.reshape(x[:1], x.shape[1:]) if is_stacked else x

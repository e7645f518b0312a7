"""The steps of `fit` and `evaluate` under a strategy with several replicas.

Keras's own step is traced for the global batch. One that the model defines is written for a
replica, so it runs on each, and the optimizer sums their gradients.
"""

import warnings
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.batches import Batch
from keras_demitasse.src.compat import layers
from keras_demitasse.src.convert import convert_to_tensor, widened
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.parallel.feed import OwnRows
from keras_demitasse.src.replicas import batches, collectives, context, operations
from keras_demitasse.src.replicas.context import Frame, NeedsReplicas, Phase, ReplicaSet
from keras_demitasse.src.replicas.function import ReplicatedFunction
from keras_demitasse.src.replicas.values import PerReplica, regroup
from keras_demitasse.src.steps import Step
from keras_demitasse.src.structure import flatten_whole


class StrategyStep:
    def __init__(
        self,
        model: Any,
        method: str,
        global_step: Step,
        is_custom: bool,
        replicas: ReplicaSet | None,
    ) -> None:
        """`replicas` are those of the scope that the model was created in."""
        self._own_replicas = replicas
        self._model, self._method, self._global_step = model, method, global_step
        self._needs_replicas, self._is_traceable = is_custom, True
        self._replicated: ReplicatedFunction | None = None

    def __call__(self, batch: Batch) -> Any:
        if (replicas := self._get_replicas()) is None:
            return self._global_step(batch)
        if not self._needs_replicas:
            try:
                with context.enter(Frame(replicas, Phase.GLOBAL_BATCH)):
                    return self._global_step(batch)
            except NeedsReplicas:
                self._needs_replicas = True  # A loss or a layer uses the number of replicas.
        return self._run_replicas(replicas, batch)

    def is_compiled_for(self, batch: Batch) -> bool:
        return self._global_step.is_compiled_for(batch)

    def send(self, batch: Batch) -> None:
        self._global_step.send(batch)

    def _get_replicas(self) -> ReplicaSet | None:
        frame = context.get_frame()
        replicas = self._own_replicas or (frame and frame.replicas)
        if replicas is None or replicas.count == 1 or context.get_execution() is not None:
            return None
        return replicas if ranks.is_parallel() else None

    def _run_replicas(self, replicas: ReplicaSet, batch: Batch) -> Any:
        if isinstance(batch, OwnRows) and batch.is_numeric():
            shards, row_count = [batch.data], batch.get_row_count()
        else:
            data = batch.whole().data
            all_shards = batches.split_batch(data, replicas.count)
            shards = [all_shards[index] for index in replicas.local_ids]
            row_count = batches.count_rows(data)
        fractions = [batches.count_rows(shard) / row_count for shard in shards]
        arguments = regroup(replicas, shards), PerReplica(replicas, fractions)
        if self._is_traceable and not self._model.run_eagerly:
            if self._replicated is None or self._replicated.replicas is not replicas:
                name = f"`{self._method}` of model '{self._model.name}'"
                self._replicated = ReplicatedFunction(replicas, self._run_step, name)
            try:
                return self._replicated(*arguments)
            except engine.TraceError as error:
                self._is_traceable = False
                warnings.warn(
                    f"A step of model '{self._model.name}' cannot be compiled for its replicas, so "
                    f"it runs one op at a time, which is slower. The cause: {error}",
                    stacklevel=2,
                )
        return self._run_step(*arguments)

    def _run_step(self, data: Any, row_fractions: PerReplica) -> Any:
        logs: list[Any] = []

        def run_replica(shard: Any) -> None:
            try:
                logs.append(_average_logs(getattr(self._model, self._method)(shard)))
            finally:
                layers.clear_losses(self._model)

        operations.run_replicas(row_fractions.replicas, run_replica, (data,), {}, row_fractions)
        return logs[0]


def _average_logs(logs: Any) -> Any:
    """The mean over the replicas, each weighted by its rows."""
    frame = context.get_replica_frame()
    assert frame is not None
    leaves, structure = flatten_whole(logs)
    terms: list[Tensor] = []
    for leaf in leaves:
        value = widened(convert_to_tensor(leaf))
        terms.append(engine.multiply(value, frame.loss_weight))
    return structure.unflatten(collectives.sum_tensors(frame, terms))

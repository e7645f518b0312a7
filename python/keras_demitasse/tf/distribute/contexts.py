"""What the function of a replica can ask of its strategy."""

import enum
from typing import Any, NamedTuple

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, choice
from keras_demitasse.src.replicas import collectives, context
from keras_demitasse.src.replicas.context import Frame, Phase, ReplicaSet
from keras_demitasse.src.structure import flatten
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.values import integer, tensor

ReduceOp = enum.StrEnum("ReduceOp", {"SUM": "SUM", "MEAN": "MEAN"})


def is_mean(reduce_op: str) -> bool:
    return choice("reduce", "reduce_op", reduce_op.upper(), {"SUM": False, "MEAN": True})


def prepare_term(value: Any, reduce_op: str) -> Tensor:
    """The mean of integers is a float64, as their true division is in TensorFlow."""
    x = tensor(value)
    return engine.cast(x, "float64") if is_mean(reduce_op) and x.dtype not in FLOATS else x


class ValueContext(NamedTuple):
    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


class ReplicaContext:
    def __init__(self, replicas: ReplicaSet) -> None:
        self._replicas, self.strategy = replicas, replicas.strategy

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        frame = self._get_frame()
        return frame.execution.get_replica_id() if frame and frame.execution else tensor(0)

    def all_reduce(self, reduce_op: str, value: Any, options: Any = None) -> Any:
        aggregation = "mean" if is_mean(reduce_op) else "sum"
        if (frame := self._get_frame()) is None:
            return value
        leaves, structure = flatten(value)
        terms = [prepare_term(leaf, reduce_op) for leaf in leaves]
        return structure.unflatten(
            collectives.aggregate_tensors(frame, terms, [aggregation] * len(terms))
        )

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        if (frame := self._get_frame()) is None:
            return value
        leaves, structure = flatten(value)
        return structure.unflatten(
            [collectives.gather_tensor(frame, tensor(leaf), integer(axis)) for leaf in leaves]
        )

    def merge_call(self, merge_fn: Op, args: Any = (), kwargs: Any = None) -> Any:
        frame = self._get_frame()
        if frame is not None and frame.execution is not None:
            return frame.execution.merge_call(merge_fn, (self.strategy, *args), kwargs or {})
        with context.enter(Frame(self._replicas)):
            return merge_fn(self.strategy, *args, **(kwargs or {}))

    def _get_frame(self) -> Frame | None:
        """None if there is one replica."""
        if self.num_replicas_in_sync == 1:
            return None
        frame = context.get_frame()
        if frame is None or frame.phase is not Phase.REPLICA:
            raise RuntimeError("A `ReplicaContext` can only be used inside `strategy.run`.")
        return frame

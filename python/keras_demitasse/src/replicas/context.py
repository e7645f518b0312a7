"""Which replicas the running code belongs to, and whether it runs once for each of them."""

import contextlib
import contextvars
import dataclasses
import enum
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import demitasse._engine as engine
from demitasse._engine import Tensor


@dataclasses.dataclass(frozen=True, eq=False)
class ReplicaSet:
    """One replica for each MPI rank, or for each device of this process."""

    count: int
    strategy: Any
    # Each rank is a worker of `MultiWorkerMirroredStrategy`, which sees only its own values.
    is_multi_worker: bool = False

    @property
    def spans_ranks(self) -> bool:
        return engine.rank_count() > 1

    @property
    def local_ids(self) -> range:
        return range(engine.rank(), engine.rank() + 1) if self.spans_ranks else range(self.count)


class Execution(Protocol):
    """The run or the trace of one replica."""

    is_traced: bool

    def get_replica_id(self) -> Tensor: ...

    def exchange(self, value: Any) -> list[Any]:
        """Each replica's Python `value`."""

    def merge_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Calls `function` in cross-replica context, on the arguments of all replicas."""

    def note_write(self, variable: Any) -> None:
        """The replica is about to assign its own copy of `variable`."""

    def has_copies(self, variable: Any) -> bool:
        """Whether a cross-replica read of `variable` has to aggregate the replicas' copies."""


class Phase(enum.Enum):
    CROSS_REPLICA = enum.auto()
    REPLICA = enum.auto()
    # Each copy of a variable is updated from its own value, as by an optimizer.
    UPDATE = enum.auto()
    # A step of `fit` is traced once for the global batch, which the engine partitions.
    GLOBAL_BATCH = enum.auto()


class Frame(NamedTuple):
    replicas: ReplicaSet
    phase: Phase = Phase.CROSS_REPLICA
    # None where cross-replica code runs eagerly.
    execution: Execution | None = None
    has_empty_batch: bool = False
    # In `fit` and `evaluate`, the replica's fraction of the rows of the global batch.
    row_fraction: float | None = None

    @property
    def loss_weight(self) -> float:
        """What turns the replica's mean into its term of the global mean."""
        return 1 / self.replicas.count if self.row_fraction is None else self.row_fraction


class NeedsReplicas(BaseException):
    """Abandons a trace that has to be made for each replica. No `except Exception` stops it."""

    def __init__(self, replicas: ReplicaSet) -> None:
        self.replicas = replicas


class NeedsEagerCaller(BaseException):
    """Abandons the trace of cross-replica code. The replicas' own function is still compiled."""


_frame: contextvars.ContextVar[Frame | None] = contextvars.ContextVar("frame", default=None)
get_frame = _frame.get


@contextlib.contextmanager
def enter(frame: Frame | None) -> Iterator[None]:
    token = _frame.set(frame)
    try:
        yield
    finally:
        _frame.reset(token)


def get_replica_frame() -> Frame | None:
    """The frame, if this code runs once for each of several replicas."""
    frame = _frame.get()
    is_replica = frame is not None and frame.phase is Phase.REPLICA and frame.execution is not None
    return frame if is_replica else None


def get_execution() -> Execution | None:
    frame = _frame.get()
    return None if frame is None else frame.execution


def is_traced() -> bool:
    return (execution := get_execution()) is not None and execution.is_traced


def scale_loss(mean_loss: Any) -> Any:
    frame = get_replica_frame()
    return mean_loss if frame is None else mean_loss * frame.loss_weight


def unscale_loss(loss: Any) -> Any:
    frame = get_replica_frame()
    return loss if frame is None or frame.loss_weight == 0 else loss / frame.loss_weight


def mix_replica_id(key: Tensor) -> Tensor:
    """Makes the key of a stateful random op differ between replicas. Replica 0 keeps it."""
    frame = get_replica_frame()
    # An initializer runs eagerly inside a trace, and must not depend on the replica.
    if frame is None or frame.execution is None or frame.execution.is_traced != engine.is_tracing():
        return key
    replica_id = engine.cast(frame.execution.get_replica_id(), "int64")
    offset = engine.cast(engine.multiply(replica_id, 0x1E3779B9), key.dtype)
    return engine.bitwise_xor(key, offset)

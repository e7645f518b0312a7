"""Strategies. Their arguments name devices and links, which `DEMITASSE_DEVICE` and MPI choose."""

import contextlib
import functools
import math
import operator
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import keras

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import distribution_lib, pipelines, tapes
from keras_demitasse.src.callers import user_level
from keras_demitasse.src.compat import replica_variables
from keras_demitasse.src.compat import replicas as replica_patches
from keras_demitasse.src.compat.names import KerasVariable
from keras_demitasse.src.compat.variable import Variable as AnyVariable
from keras_demitasse.src.convert import Ints, widened
from keras_demitasse.src.parallel import launchers, ranks
from keras_demitasse.src.replicas import context, operations
from keras_demitasse.src.replicas.context import Frame, NeedsReplicas, Phase, ReplicaSet
from keras_demitasse.src.replicas.values import PerReplica, map_leaves, regroup
from keras_demitasse.src.replicas.variables import broadcast_new_variables, list_records
from keras_demitasse.src.structure import flatten_whole
from keras_demitasse.tf import dispatch, variables
from keras_demitasse.tf.distribute import datasets, resolvers
from keras_demitasse.tf.distribute.contexts import (
    ReplicaContext,
    ValueContext,
    is_mean,
    prepare_term,
)
from keras_demitasse.tf.distribute.extended import Extended
from keras_demitasse.tf.function import Function
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.values import axes, integer, tensor

_MAX_CLOSURE_VERSIONS = 8


@functools.cache
def _install_patches() -> None:
    replica_patches.install()
    for name in ("assign_add", "assign_sub"):
        original = getattr(variables.Variable, name)
        setattr(variables.Variable, name, replica_variables.add_increment_aggregation(original))
    for name in ("scatter_add", "scatter_sub", "scatter_nd_add", "scatter_nd_sub"):
        setattr(AnyVariable, name, replica_variables.mark_incremental(getattr(AnyVariable, name)))


class _StrategyDistribution(keras.distribution.DataParallel):
    is_for_strategy = True


class Strategy:
    _has_one_replica = False
    _has_workers = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        devices = distribution_lib.list_devices()[: 1 if self._has_one_replica else None]
        if not self._has_one_replica:
            resolvers.check_tf_config()
            launchers.check_environment()
        is_multi_worker = self._has_workers and engine.rank_count() > 1
        self._replicas = ReplicaSet(len(devices), self, is_multi_worker)
        if len(devices) > 1 or engine.rank_count() > 1:
            _install_patches()
        self.replica_context = ReplicaContext(self._replicas)
        self.cluster_resolver = resolvers.ClusterResolver()
        self.extended = Extended(self, [devices[engine.rank()]] if is_multi_worker else devices)
        self._compiled: dict[Any, list[tuple[list[Any], Function]]] = {}

    def __deepcopy__(self, memo: Any) -> "Strategy":
        return self

    @property
    def num_replicas_in_sync(self) -> int:
        frame = context.get_frame()
        if frame and frame.phase is Phase.GLOBAL_BATCH and frame.replicas is self._replicas:
            raise NeedsReplicas(self._replicas)
        return self._replicas.count

    @contextlib.contextmanager
    def scope(self) -> Iterator["Strategy"]:
        self._distribute()
        frame = context.get_frame()
        with context.enter(
            frame if frame and frame.replicas is self._replicas else Frame(self._replicas)
        ):
            yield self

    def run(self, fn: Op, args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        self._distribute()
        if self._replicas.count > 1:
            self._require_cross_replica_context("run")
            if tapes.is_any_open():
                raise NotImplementedError(
                    "A `tf.GradientTape` cannot record `strategy.run`. Open the tape inside the "
                    "function that the replicas run."
                )
        is_compiled = (
            isinstance(getattr(fn, "__func__", fn), Function) and self._replicas.count == 1
        )
        function = self._bind(fn) if is_compiled or engine.is_recording() else self._compile(fn)
        return function(*args, **(kwargs or {}))

    experimental_run_v2 = run

    def reduce(self, reduce_op: str, value: Any, axis: Ints = None) -> Any:
        leaves, structure = flatten_whole(value)
        takes_mean = is_mean(reduce_op)
        if self._replicas.count == 1:
            reduce = engine.mean if takes_mean else engine.sum
            return map_leaves(
                lambda x: tensor(x) if axis is None else reduce(tensor(x), axes(axis), False), value
            )
        self._require_cross_replica_context("reduce")
        if axis is None:
            return structure.unflatten(self._reduce_replicas(reduce_op, leaves))
        return structure.unflatten([self._reduce_axes(reduce_op, x, axes(axis)) for x in leaves])

    def gather(self, value: Any, axis: int) -> Any:
        if self._replicas.count == 1:
            return map_leaves(tensor, value)
        self._require_cross_replica_context("gather")

        def gather_leaf(leaf: Any) -> Any:
            if type(leaf) is not PerReplica and not self._replicas.is_multi_worker:
                return leaf
            values = self._map_replicas(lambda x: x, leaf)
            if pipelines.is_theirs(values.local[0]) and not values.is_traced:  # Such as strings.
                return dispatch.FUNCTIONS["concat"](list(operations.list_values(values)), axis)
            return operations.gather(
                self._replicas, self._map_replicas(tensor, leaf), integer(axis)
            )

        return map_leaves(gather_leaf, value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        leaves, structure = flatten_whole(value)
        if PerReplica not in map(type, leaves):
            is_copied = isinstance(value, KerasVariable) and not self._replicas.is_multi_worker
            return operations.list_copies(self._replicas, value) if is_copied else (value,)
        columns = [
            operations.list_values(x) if type(x) is PerReplica else [x] * self._replicas.count
            for x in leaves
        ]
        return tuple(structure.unflatten(row) for row in zip(*columns, strict=True))

    unwrap = experimental_local_results

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        self._distribute()
        return datasets.distribute_dataset(self._replicas, dataset)

    def distribute_datasets_from_function(self, dataset_fn: Op, options: Any = None) -> Any:
        self._distribute()
        return datasets.distribute_from_function(self._replicas, dataset_fn)

    experimental_distribute_datasets_from_function = distribute_datasets_from_function

    def experimental_distribute_values_from_function(self, value_fn: Op) -> Any:
        replicas = self._replicas
        if replicas.count == 1:
            return value_fn(ValueContext())
        if engine.is_tracing():
            raise context.NeedsEagerCaller
        values = [value_fn(ValueContext(index, replicas.count)) for index in replicas.local_ids]
        return regroup(replicas, list(map(datasets.import_batch, values)))

    def _require_cross_replica_context(self, method: str) -> None:
        if context.get_replica_frame() is not None:
            raise RuntimeError(
                f"`strategy.{method}` requires cross-replica context, but a replica calls it. Use "
                "`all_reduce`, `all_gather` or `merge_call` of its `ReplicaContext`."
            )

    def _map_replicas(self, function: Op, leaf: Any) -> PerReplica:
        """A value that is no `PerReplica` counts for each local replica."""
        if type(leaf) is not PerReplica:
            count = 1 if context.is_traced() else len(self._replicas.local_ids)
            leaf = PerReplica(self._replicas, [leaf] * count, context.is_traced())
        return PerReplica(self._replicas, [function(x) for x in leaf.local], leaf.is_traced)

    def _reduce_replicas(self, reduce_op: str, leaves: list[Any]) -> list[Any]:
        indices = [
            index
            for index, leaf in enumerate(leaves)
            if type(leaf) is PerReplica or self._replicas.is_multi_worker
        ]
        for leaf in (leaf for index, leaf in enumerate(leaves) if index not in indices):
            if not is_mean(reduce_op) and not (isinstance(leaf, (int, float)) and leaf == 0):
                raise ValueError(
                    f"reduce: {leaf!r} is not a per-replica value, so it has no SUM over replicas."
                )
        terms = [
            self._map_replicas(lambda x: prepare_term(x, reduce_op), leaves[i]) for i in indices
        ]
        totals = operations.aggregate(self._replicas, terms, reduce_op.lower())
        results = dict(zip(indices, totals, strict=True))
        return [results.get(index, leaf) for index, leaf in enumerate(leaves)]

    def _reduce_axes(self, reduce_op: str, leaf: Any, reduced_axes: Any) -> Tensor:
        values = self._map_replicas(lambda x: prepare_term(x, reduce_op), leaf)
        terms = [self._map_replicas(lambda x: engine.sum(widened(x), reduced_axes, False), values)]
        if is_mean(reduce_op):
            terms.append(self._map_replicas(lambda x: _count_elements(x, reduced_axes), values))
        total, *count = operations.aggregate(self._replicas, terms, "sum")
        if count:
            total = total / engine.cast(count[0], total.dtype)
        return engine.cast(total, values.local[0].dtype)

    def _bind(self, fn: Op) -> Op:
        """`fn`, as a function of cross-replica code."""

        @functools.wraps(fn, updated=())
        def run_replicas(*args: Any, **kwargs: Any) -> Any:
            if self._replicas.count > 1:
                return operations.run_replicas(self._replicas, fn, args, kwargs)
            if ranks.are_several() and not engine.is_tracing():
                # Each rank repeats the one replica's eager step, from the same values.
                broadcast_new_variables(
                    self._replicas, [x for x in list_records() if x.is_mirrored]
                )
            with context.enter(Frame(self._replicas, Phase.REPLICA)):
                return fn(*args, **kwargs)

        return run_replicas

    def _compile(self, fn: Any) -> Op:
        """A step is often defined anew for each batch, inside the function that fetches it."""
        is_plain = isinstance(fn, types.FunctionType)
        bound = (
            [*(x.cell_contents for x in fn.__closure__ or ()), *(fn.__defaults__ or ())]
            if is_plain
            else []
        )
        versions = self._compiled.setdefault(fn.__code__ if is_plain else fn, [])
        for other, function in versions:
            if all(map(operator.is_, bound, other)):
                return function
        if len(versions) == _MAX_CLOSURE_VERSIONS:
            warnings.warn(
                f"The function '{fn.__name__}' closes over new values at each `strategy.run`, so "
                "it now runs one op at a time, which is slower. Pass them in `args` instead.",
                stacklevel=user_level(),
            )
            return self._bind(fn)
        versions.append((bound, Function(self._bind(fn))))
        return versions[-1][1]

    def _distribute(self) -> None:
        """It stays after the scope, since `fit` is usually called outside."""
        if keras.distribution.distribution() is None and distribution_lib.get_device_count() > 1:
            keras.distribution.set_distribution(_StrategyDistribution())


def _count_elements(x: Tensor, reduced_axes: Sequence[int]) -> Tensor:
    return tensor(math.prod(x.shape[axis] for axis in reduced_axes), "int64")


class MirroredStrategy(Strategy):
    pass


class TPUStrategy(Strategy):
    pass


class CentralStorageStrategy(Strategy):
    pass


class MultiWorkerMirroredStrategy(Strategy):
    _has_workers = True


class OneDeviceStrategy(Strategy):
    """Several ranks or devices still share the work of its one replica."""

    _has_one_replica = True


class _DefaultStrategy(OneDeviceStrategy):
    pass


KINDS = (
    *(MirroredStrategy, TPUStrategy, CentralStorageStrategy),
    *(MultiWorkerMirroredStrategy, OneDeviceStrategy),
)

_get_default_strategy = functools.cache(_DefaultStrategy)
_global_scope = contextlib.ExitStack()


def set_strategy(strategy: Strategy | None) -> None:
    _global_scope.close()
    if strategy is not None:
        _global_scope.enter_context(strategy.scope())


def get_strategy() -> Strategy:
    frame = context.get_frame()
    return _get_default_strategy() if frame is None else frame.replicas.strategy


def has_strategy() -> bool:
    return type(get_strategy()) is not _DefaultStrategy


def is_in_cross_replica_context() -> bool:
    frame = context.get_frame()
    return (
        has_strategy() and frame is not None and frame.phase in (Phase.CROSS_REPLICA, Phase.UPDATE)
    )


def get_replica_context() -> ReplicaContext | None:
    return None if is_in_cross_replica_context() else get_strategy().replica_context

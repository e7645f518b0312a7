"""Distributed datasets. An element has a batch for each replica, which may be empty."""

import functools
import itertools
import pickle
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipelines, random_streams
from keras_demitasse.src.callers import user_level
from keras_demitasse.src.convert import convert_to_numpy, convert_to_tensor
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.parallel.feed import SharedDataset
from keras_demitasse.src.parallel.shards import ShardedDataset
from keras_demitasse.src.replicas import batches, worker_data
from keras_demitasse.src.replicas.context import ReplicaSet
from keras_demitasse.src.replicas.values import map_leaves, regroup
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.values import tensor

# Gives, for each step, the batches of this process's replicas.
_Reader = Callable[[], Iterator[list[Any]]]


class InputContext:
    def __init__(
        self,
        num_input_pipelines: int = 1,
        input_pipeline_id: int = 0,
        num_replicas_in_sync: int = 1,
    ) -> None:
        self.num_input_pipelines, self.num_replicas_in_sync = (
            num_input_pipelines,
            num_replicas_in_sync,
        )
        self._pipeline_id = input_pipeline_id
        self.is_pipeline_id_read = False
        self.has_global_batches = False

    @property
    def input_pipeline_id(self) -> int:
        self.is_pipeline_id_read = True
        return self._pipeline_id

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        """Unlike TensorFlow's, it also takes a size that the replicas do not divide evenly."""
        quotient, remainder = divmod(global_batch_size, self.num_replicas_in_sync)
        if remainder == 0:
            return quotient
        if self.num_input_pipelines == 1:
            self.has_global_batches = True
            return global_batch_size
        if quotient == 0:
            raise ValueError(
                f"Each of {self.num_input_pipelines} ranks must read a row of a batch, but "
                f"`global_batch_size` is {global_batch_size}."
            )
        return quotient + (self._pipeline_id < remainder)


class PerReplicaSpec:
    """An `input_signature` passes the argument of such a spec through."""

    def __init__(self, spec: Any, replica_count: int) -> None:
        self._value_specs = (spec,) * replica_count

    def __repr__(self) -> str:
        return f"PerReplicaSpec{self._value_specs}"


class Optional:
    def __init__(self, values: list[Any]) -> None:
        self._values = values

    def has_value(self) -> Tensor:
        return tensor(bool(self._values))

    def get_value(self) -> Any:
        if not self._values:
            raise dispatch.real("errors.InvalidArgumentError")(None, None, "The optional is empty.")
        return self._values[0]


class DistributedIterator:
    element_spec = property(lambda self: self._dataset.element_spec)

    def __init__(self, dataset: "DistributedDataset", elements: Iterator[Any]) -> None:
        self._dataset, self._elements = dataset, elements
        random_streams.note_iteration(is_first=True)

    def __iter__(self) -> "DistributedIterator":
        return self

    def __next__(self) -> Any:
        if engine.is_tracing():
            raise engine.TraceError("It reads a data set or an iterator, which is Python's work.")
        random_streams.note_iteration()
        return next(self._elements)

    def get_next(self, name: str | None = None) -> Any:
        for element in self:
            return element
        raise dispatch.real("errors.OutOfRangeError")(None, None, "End of sequence")

    def get_next_as_optional(self) -> Optional:
        return Optional(list(itertools.islice(self, 1)))


class DistributedDataset(SharedDataset):
    """`fit` reads the global batches of `dataset`. A loop gets those of `read`, by replica."""

    def __init__(self, replicas: ReplicaSet, dataset: Any, read: _Reader | None = None) -> None:
        super().__init__(dataset)
        self._replicas, self._read = replicas, read

    @property
    def element_spec(self) -> Any:
        if self._replicas.count == 1:
            return self.dataset.element_spec
        return map_leaves(self._convert_spec, self.dataset.element_spec)

    @property
    def cardinality(self) -> Any:
        return self.dataset.cardinality()

    def __iter__(self) -> DistributedIterator:
        if self._read is None:
            return DistributedIterator(self, super().__iter__())
        return DistributedIterator(self, (regroup(self._replicas, x) for x in self._read()))

    def reduce(self, initial_state: Any, reduce_func: Op) -> Any:
        for element in self:
            initial_state = reduce_func(initial_state, element)
        return initial_state

    def _convert_spec(self, spec: Any) -> Any:
        if isinstance(spec, dispatch.real("TensorSpec")) and spec.shape.rank:
            spec = type(spec)([None, *spec.shape[1:]], spec.dtype)
        return (
            spec if self._replicas.is_multi_worker else PerReplicaSpec(spec, self._replicas.count)
        )


class _DistributedShards(DistributedDataset, ShardedDataset):
    """Each rank has a `dataset` of its own."""


def _import_leaf(leaf: Any) -> Any:
    """Strings, and ragged and sparse tensors, stay TensorFlow's."""
    if pipelines.is_theirs(leaf) and pipelines.is_dense(leaf):
        is_real = leaf.dtype.is_floating or leaf.dtype.is_integer or leaf.dtype.is_bool
    else:
        is_real = isinstance(leaf, (np.ndarray, np.generic)) and leaf.dtype.kind in "biuf"
    return tensor(leaf) if is_real else leaf


def import_batch(batch: Any) -> Any:
    with engine.HostScope():
        return map_leaves(_import_leaf, batch)


class _Array:
    """A tensor in a message."""

    def __init__(self, x: Tensor) -> None:
        self.values, self.dtype = convert_to_numpy(x), x.dtype


def _encode(batch: Any) -> bytes:
    return pickle.dumps(map_leaves(lambda x: _Array(x) if type(x) is Tensor else x, batch))


def _decode(message: bytes) -> Any:
    def decode_leaf(x: Any) -> Any:
        return convert_to_tensor(x.values, x.dtype) if type(x) is _Array else x

    return map_leaves(decode_leaf, pickle.loads(message))


def _make_empty(batch: Any) -> Any:
    try:
        return batches.split_rows(batch, [0])[0]
    except ValueError:
        raise ValueError(
            "The dataset has ended for some replicas only, and its elements are scalars, so the "
            "others cannot get an empty batch. Call `batch` on the dataset."
        ) from None


def _split_batches(dataset: Any, count: int) -> Iterator[list[Any]]:
    return (batches.split_batch(import_batch(x), count) for x in dataset)


def _group_batches(dataset: Any, count: int) -> Iterator[list[Any]]:
    elements = map(import_batch, dataset)
    while group := list(itertools.islice(elements, count)):
        yield group + [_make_empty(group[0]) for _ in range(count - len(group))]


def _scatter_steps(replicas: ReplicaSet, read: _Reader) -> Iterator[list[Any]]:
    """Only rank 0 reads, so no shuffle or random augmentation can differ among ranks."""
    if not replicas.spans_ranks:
        yield from read()
        return
    steps = read() if engine.rank() == 0 else iter(())
    while True:
        shards = next(steps, [])
        if not engine.announce("a distributed dataset", b"1" if shards else b"", False):
            return
        messages = [b""] * replicas.count
        messages[1 : len(shards)] = map(_encode, shards[1:])
        received = engine.send_to_each(messages)[0]
        yield shards[:1] or [_decode(received)]


def _read_own_batches(elements: Iterator[Any]) -> Iterator[list[Any]]:
    """It goes on until the longest of the ranks' shards ends."""
    while True:
        own = [import_batch(x) for x in itertools.islice(elements, 1)]
        has_batch = ranks.gathered("a distributed dataset", bool(own))
        if not any(has_batch):
            return
        if not all(has_batch):
            empty = ranks.gathered("an empty batch", _encode(_make_empty(own[0])) if own else b"")
            own = own or [_decode(empty[has_batch.index(True)])]
        yield own


def _distribute_shards(replicas: ReplicaSet, dataset: Any) -> DistributedDataset:
    read = None if replicas.count == 1 else lambda: _read_own_batches(iter(dataset))
    return _DistributedShards(replicas, dataset, read)


def distribute_dataset(replicas: ReplicaSet, dataset: Any) -> Any:
    if ranks.hold_shards():
        return _distribute_shards(replicas, dataset)
    if replicas.count == 1:
        return DistributedDataset(replicas, dataset) if ranks.are_several() else dataset
    if replicas.is_multi_worker and worker_data.disables_auto_shard(dataset):
        return _distribute_shards(replicas, worker_data.rebatch_for_replica(dataset))
    return DistributedDataset(
        replicas,
        dataset,
        lambda: _scatter_steps(replicas, lambda: _split_batches(dataset, replicas.count)),
    )


def distribute_from_function(replicas: ReplicaSet, dataset_fn: Op) -> Any:
    if replicas.spans_ranks and replicas.count > 1:
        dataset = dataset_fn(own := InputContext(replicas.count, engine.rank(), replicas.count))
        is_sharded = own.is_pipeline_id_read or replicas.is_multi_worker or ranks.hold_shards()
        if any(ranks.gathered("the creation of a dataset", is_sharded)):
            return _distribute_shards(replicas, dataset)
        warnings.warn(
            "The data set's function does not read `input_pipeline_id`, so rank 0 reads every "
            "batch. Each rank reads its own after `dataset.shard(context.num_input_pipelines, "
            "context.input_pipeline_id)`.",
            RuntimeWarning,
            stacklevel=user_level(),
        )
    dataset = dataset_fn(single := InputContext(1, 0, replicas.count))
    if single.has_global_batches or replicas.count == 1:
        return distribute_dataset(replicas, dataset)
    return _ReplicaBatches(replicas, dataset)


class _ReplicaBatches(DistributedDataset):
    """One pipeline, whose batches go to the replicas in turn."""

    def __init__(self, replicas: ReplicaSet, dataset: Any) -> None:
        self._replicas, self._source = replicas, dataset
        self._read = lambda: _scatter_steps(
            replicas, lambda: _group_batches(dataset, replicas.count)
        )

    @property
    def element_spec(self) -> Any:
        return map_leaves(self._convert_spec, self._source.element_spec)

    @functools.cached_property
    def dataset(self) -> Any:
        row_count = batches.count_rows(next(iter(self._source)))
        return self._source.rebatch(row_count * self._replicas.count)

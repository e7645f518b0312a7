"""Values that differ between replicas."""

from collections.abc import Callable, Sequence
from typing import Any

import optree

from keras_demitasse.src.compat.names import KerasVariable
from keras_demitasse.src.replicas.context import ReplicaSet
from keras_demitasse.src.structure import flatten_whole


class DistributedValues:
    pass


class PerReplica(DistributedValues):
    """`local` has the values of this process's replicas, or in a trace that of the traced one."""

    def __init__(self, replicas: ReplicaSet, local: Sequence[Any], is_traced: bool = False) -> None:
        self.replicas, self.local, self.is_traced = replicas, tuple(local), is_traced

    @property
    def values(self) -> tuple[Any, ...]:
        return self.replicas.strategy.experimental_local_results(self)

    def __repr__(self) -> str:
        ids = self.replicas.local_ids
        lines = [f"  {index}: {value!r}" for index, value in zip(ids, self.local, strict=False)]
        return "PerReplica:{\n" + ",\n".join(lines) + "\n}"


def map_leaves(function: Callable[..., Any], *nests: Any) -> Any:
    return optree.tree_map(function, *nests, namespace="keras")


def find_per_replica(nest: Any) -> list[PerReplica]:
    return [leaf for leaf in flatten_whole(nest)[0] if type(leaf) is PerReplica]


def select_replica(nest: Any, local_index: int) -> Any:
    if not find_per_replica(nest):
        return nest  # Replicas may share a list, and append to it.
    if type(nest) is PerReplica:
        return nest.local[local_index]
    children, structure = optree.tree_flatten(nest, lambda x: x is not nest, namespace="keras")
    return structure.unflatten([select_replica(child, local_index) for child in children])


def regroup(replicas: ReplicaSet, nests: Sequence[Any], is_traced: bool = False) -> Any:
    """One nest of `PerReplica` leaves, from the nest of each local replica."""
    if replicas.is_multi_worker:
        return nests[0]

    def regroup_leaf(*leaves: Any) -> Any:
        is_data = isinstance(leaves[0], (int, float)) or hasattr(leaves[0], "shape")
        is_shared = all(leaf is leaves[0] for leaf in leaves) and (
            isinstance(leaves[0], KerasVariable) or not is_data
        )
        return leaves[0] if is_shared else PerReplica(replicas, leaves, is_traced)

    return map_leaves(regroup_leaf, *nests)

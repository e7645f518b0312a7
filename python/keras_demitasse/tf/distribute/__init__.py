"""`tf.distribute`. A replica is an MPI rank, or a device of this process."""

import enum
import types
from typing import Any

from keras_demitasse.src.replicas.values import DistributedValues, PerReplica
from keras_demitasse.tf.distribute import contexts, datasets, losses, resolvers, strategies

Communication = enum.StrEnum("Communication", "AUTO RING NCCL")


def _make_options(*args: Any, **kwargs: Any) -> Any:
    """They choose links and algorithms, and change no result."""
    return types.SimpleNamespace(**kwargs)


_RESOLVER_KINDS = ("", "GCE", "Kubernetes", "Simple", "Slurm", "TFConfig", "TPU")
_OPTION_NAMES = (
    *("HierarchicalCopyAllReduce", "InputOptions", "NcclAllReduce", "ReductionToOneDevice"),
    *("RunOptions", "experimental.CommunicationOptions"),
)

NAMES: dict[str, Any] = {
    **{
        f"distribute.{x.__name__} distribute.experimental.{x.__name__}": x for x in strategies.KINDS
    },
    **{
        f"distribute.cluster_resolver.{kind}ClusterResolver": resolvers.ClusterResolver
        for kind in _RESOLVER_KINDS
    },
    **{f"distribute.{name}": _make_options for name in _OPTION_NAMES},
    "distribute.Strategy": strategies.Strategy,
    "distribute.DistributedDataset": datasets.DistributedDataset,
    "distribute.DistributedIterator": datasets.DistributedIterator,
    "distribute.DistributedValues": DistributedValues,
    "types.experimental.distributed.PerReplica": PerReplica,
    "distribute.InputContext": datasets.InputContext,
    "distribute.ReduceOp": contexts.ReduceOp,
    "distribute.ReplicaContext": contexts.ReplicaContext,
    "distribute.experimental.ValueContext": contexts.ValueContext,
    "distribute.experimental.CollectiveCommunication": Communication,
    "distribute.experimental.CommunicationImplementation": Communication,
    "distribute.experimental_set_strategy": strategies.set_strategy,
    "distribute.get_strategy": strategies.get_strategy,
    "distribute.has_strategy": strategies.has_strategy,
    "distribute.in_cross_replica_context": strategies.is_in_cross_replica_context,
    "distribute.get_replica_context": strategies.get_replica_context,
    "nn.compute_average_loss": losses.compute_average_loss,
    "nn.scale_regularization_loss": losses.scale_regularization_loss,
    # The engine has opened its devices already.
    "config.experimental_connect_to_cluster": lambda *args, **kwargs: None,
    "config.experimental_connect_to_host": lambda *args, **kwargs: None,
    "tpu.experimental.initialize_tpu_system": lambda *args, **kwargs: None,
    "tpu.experimental.shutdown_tpu_system": lambda *args, **kwargs: None,
}

"""Cluster resolvers describe the processes that MPI has started, and contact nothing."""

import json
import os
import types
from collections.abc import Mapping
from typing import Any

from keras_demitasse.src import distribution_lib
from keras_demitasse.src.parallel import launchers

_TRAINING_JOBS = ("chief", "master", "worker")


def _count_workers(cluster: Any) -> int:
    jobs = cluster.as_dict() if hasattr(cluster, "as_dict") else cluster
    return sum(len(jobs.get(job, ())) for job in _TRAINING_JOBS) if isinstance(jobs, Mapping) else 0


def check_tf_config() -> None:
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    # An evaluator is no part of the workers' strategy.
    if config.get("task", {}).get("type") != "evaluator":
        launchers.require_rank_count(_count_workers(config.get("cluster", {})), "TF_CONFIG")


class ClusterResolver:
    environment, rpc_layer = "", None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        cluster = kwargs.get("cluster_spec", args[0] if args else None)
        launchers.require_rank_count(_count_workers(cluster), "The resolver's `cluster_spec`")
        self.task_type, self.task_id = "worker", distribution_lib.process_id()

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> "ClusterResolver":
        return cls()

    def master(self, *args: Any, **kwargs: Any) -> str:
        return ""

    get_master = master

    def cluster_spec(self) -> Any:
        workers = {"worker": [f"rank:{rank}" for rank in range(distribution_lib.num_processes())]}
        return types.SimpleNamespace(
            as_dict=lambda: workers, jobs=list(workers), num_tasks=lambda job: len(workers[job])
        )

    def num_accelerators(self, *args: Any, **kwargs: Any) -> dict[str, int]:
        devices = distribution_lib.local_devices()
        kind = devices[0].partition(":")[0].upper()
        return {} if kind == "CPU" else {kind: len(devices)}

"""Recognizing data that each worker of a `MultiWorkerMirroredStrategy` has chosen for itself."""

from typing import Any

import numpy as np

import demitasse._engine as engine
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.replicas import batches
from keras_demitasse.src.structure import flatten_whole

# The rows of each array that the ranks compare.
_SAMPLED_ROW_COUNT = 64


def disables_auto_shard(dataset: Any) -> bool:
    options = dataset.options() if hasattr(dataset, "rebatch") else None
    return options is not None and options.experimental_distribute.auto_shard_policy.name == "OFF"


def rebatch_for_replica(dataset: Any) -> Any:
    """The global batch size stays, so a worker takes a step for each replica over one batch."""
    first = next(iter(dataset), None)
    row_count = 0 if first is None else batches.count_rows(first)
    shards = np.array_split(np.arange(row_count), engine.rank_count())
    sizes = np.roll([len(shard) for shard in shards], -engine.rank())
    return dataset.rebatch(sizes[sizes > 0].tolist()) if row_count else dataset


def has_different_arrays(nest: Any) -> bool:
    """Whether `nest` holds arrays, and they differ between ranks."""
    leaves = flatten_whole(nest)[0]
    if not all(hasattr(x, "__array__") and len(x.shape) > 0 for x in leaves):
        return False
    samples = []
    for array in map(np.asarray, leaves):
        rows = np.linspace(0, len(array) - 1, min(len(array), _SAMPLED_ROW_COUNT)).astype(int)
        sample = array[rows]
        samples.append(repr(array.shape).encode())
        samples.append(
            repr(sample.tolist()).encode() if sample.dtype == object else sample.tobytes()
        )
    return not ranks.agree("the comparing of data", samples)

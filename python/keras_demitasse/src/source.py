"""The data that was given to `fit`, `evaluate` or `predict`."""

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_demitasse.src import pipelines
from keras_demitasse.src.batches import Batch, Feed
from keras_demitasse.src.compat.data import ConvertingIterator
from keras_demitasse.src.compat.names import tree
from keras_demitasse.src.guards.polling import request_full_check
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.parallel.feed import LocalArrays, SharedDataset, SharedFeed
from keras_demitasse.src.parallel.shards import (
    JoinedFeed,
    PrivateFeed,
    ShardedDataset,
    joined_iterator,
)

# Keras reads this many batches of a generator before it hands out the first.
_PEEKED_BATCHES = 2


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.copy()
    return leaf.clone() if hasattr(leaf, "clone") else leaf


def _safe_to_peek(batches: Iterator[Any]) -> Iterator[Any]:
    for position, batch in enumerate(batches):
        yield tree.map_structure(_copied, batch) if position < _PEEKED_BATCHES else batch


def sliceable(x: Any) -> Any:
    """Keras cuts strings into batches only as TensorFlow's tensors."""
    if pipelines.tensorflow() is None:
        return x
    if isinstance(x, dict):
        return {key: sliceable(value) for key, value in x.items()}
    if isinstance(x, (list, tuple)) and x and (hasattr(x[0], "shape") or isinstance(x[0], dict)):
        return (list if isinstance(x, list) else tuple)(map(sliceable, x))
    return pipelines.as_text(x) if pipelines.holds_text(x) else x


class Source:
    def __init__(self, method: str, x: Any, **arguments: Any) -> None:
        is_shard = isinstance(x, ShardedDataset) or (
            ranks.hold_shards() and not isinstance(x, SharedDataset)
        )
        if isinstance(x, types.GeneratorType):
            x = _safe_to_peek(x)
        x = x.dataset if isinstance(x, SharedDataset) else sliceable(x)
        # Keras would shard the data in its own way, or refuse it.
        distribution = keras.distribution
        present = distribution.distribution()
        distribution.set_distribution(None)
        try:
            self._iterator: Any = ConvertingIterator(Batch, x=x, **arguments)
        finally:
            distribution.set_distribution(present)
        # Predictions need no sum over ranks, so each goes through its shard at its own pace.
        self.is_private = is_shard and method == "predict"
        self._feed: Callable[[Any], Feed] = Feed
        self._arrays = None
        if self.is_private:
            self._feed = PrivateFeed
        elif is_shard:
            self._iterator, self._feed = joined_iterator(self._iterator, method), JoinedFeed
        self.is_empty = self._iterator.data_adapter.num_batches == 0 and not self.is_private
        if ranks.are_several() and not (is_shard or self.is_empty):
            self._arrays = LocalArrays.of(self._iterator.data_adapter)
            self._feed = functools.partial(SharedFeed, arrays=self._arrays)

    @property
    def num_batches(self) -> int | None:
        return self._iterator.num_batches

    def reset(self) -> None:
        self._iterator.reset()

    def first_batch(self) -> Batch | None:
        first = next(iter(self._iterator), None)
        if first is None:
            return None
        return self._arrays.whole_batch(first[2][0]) if self._arrays else first[2][0].whole()

    def epoch(self) -> Feed:
        request_full_check()
        return self._feed(self._iterator)

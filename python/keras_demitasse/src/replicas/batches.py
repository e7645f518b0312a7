"""Splitting a global batch among replicas."""

import itertools
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.structure import flatten_whole


def _get_extent(leaf: Any) -> int | None:
    return leaf.shape[0] if len(getattr(leaf, "shape", ())) > 0 else None


def count_rows(batch: Any) -> int:
    for leaf in flatten_whole(batch)[0]:
        if (extent := _get_extent(leaf)) is not None:
            return extent
    raise ValueError(
        "A batch cannot be split among replicas, because its tensors are scalars. Call `batch` on "
        "the dataset."
    )


def split_rows(batch: Any, bounds: list[int]) -> list[Any]:
    """Cuts it before each of the rows `bounds`. A leaf with another first extent is left whole."""
    leaves, structure = flatten_whole(batch)
    row_count = count_rows(batch)
    ranges = list(itertools.pairwise([0, *bounds, row_count]))

    def split_leaf(leaf: Any) -> list[Any]:
        if _get_extent(leaf) != row_count:
            return [leaf] * len(ranges)
        if type(leaf) is Tensor:
            return engine.split_at(leaf, bounds, 0)
        return [leaf[begin:end] for begin, end in ranges]

    with engine.HostScope():
        return list(map(structure.unflatten, zip(*map(split_leaf, leaves), strict=True)))


def split_batch(batch: Any, replica_count: int) -> list[Any]:
    """The shards differ by at most one row, and the first ones are the larger."""
    quotient, remainder = divmod(count_rows(batch), replica_count)
    return split_rows(batch, [i * quotient + min(i, remainder) for i in range(1, replica_count)])

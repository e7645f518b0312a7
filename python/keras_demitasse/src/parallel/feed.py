"""Bringing each rank its rows of the batches that rank 0 reads."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.batches import Batch, Execution, Feed, Signature
from keras_demitasse.src.compat import data
from keras_demitasse.src.convert import convert_to_numpy, convert_to_tensor, tensor
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.structure import flatten, texts_in

# How many rows of the ranks' arrays are compared, to see whether they hold the same data.
_COMPARED_ROWS = 64


class OwnRows(Batch):
    """Its signature is that of the whole batch, but it holds only this rank's rows."""

    __slots__ = ()

    def __init__(self, structure: Any, signature: Signature, tensors: list[Tensor]) -> None:
        self.structure, self.signature, self.tensors = structure, signature, tensors

    def is_numeric(self) -> bool:
        """Strings are not split."""
        return not texts_in(self.structure)

    def get_row_count(self) -> int:
        return next(shape[0] for _, shape in self.signature if shape)

    def whole(self) -> Batch:
        tensors = _gatherer(self.signature)(self.tensors) if self.tensors else []
        return Batch(self.structure.unflatten(tensors))


@functools.lru_cache(maxsize=8)
def _gatherer(signature: Signature) -> engine.Program:
    return engine.Program(lambda tensors: tensors, signature, parallel=True)


def scattered(batch: Batch | None) -> OwnRows:
    """`batch` matters only on rank 0."""
    layout: Any = batch and (batch.structure, batch.signature)
    structure, signature = ranks.follow("a batch", layout)
    rows = next((shape[:1] for _, shape in signature if shape), None)
    tensors = [
        engine.receive(batch.tensors[i] if batch else None, dtype, shape, shape[:1] == rows != (0,))
        for i, (dtype, shape) in enumerate(signature)
    ]
    return OwnRows(structure, signature, tensors)


def is_same_on_all_ranks(tensors: list[Tensor], detail: Any = None) -> bool:
    layout = repr((detail, [(x.dtype, x.shape) for x in tensors])).encode()
    contents = [convert_to_numpy(x).tobytes() for x in tensors]
    return ranks.agree("the comparing of data", [layout, *contents])


class LocalArrays:
    """Arrays that every rank has. Only row numbers are sent, and each rank reads its own rows."""

    def __init__(self, take: Callable[[np.ndarray], Any], sample: Batch) -> None:
        self._take, self._sample = take, sample

    @staticmethod
    def of(adapter: Any) -> "LocalArrays | None":
        """If the ranks' arrays agree, this makes `adapter` yield row numbers from now on."""
        if not isinstance(adapter, data.ArrayDataAdapter):
            return None
        count, take = data.rows_of_arrays(adapter)
        sample = Batch(take(np.linspace(0, count - 1, _COMPARED_ROWS).astype(int)))
        if len(sample.tensors) != len(flatten(take(np.arange(1)))[0]) or texts_in(sample.structure):
            return None  # Strings and complex numbers go by way of rank 0.
        if not is_same_on_all_ranks(sample.tensors, count):
            return None
        data.replace_arrays(adapter, np.arange(count))
        return LocalArrays(take, sample)

    def whole_batch(self, numbers: Batch) -> Batch:
        return Batch(self._take(convert_to_numpy(numbers.tensors[0])))

    def own_rows(self, batch: Batch | None) -> OwnRows:
        numbers: Any = ranks.follow("row numbers", batch and convert_to_numpy(batch.tensors[0]))
        begin, end = engine.own_rows(len(numbers))
        signature = tuple(
            (dtype, (len(numbers), *shape[1:])) for dtype, shape in self._sample.signature
        )
        leaves = zip(flatten(self._take(numbers[begin:end]))[0], signature, strict=True)
        tensors = [_as_sampled(leaf, dtype) for leaf, (dtype, _) in leaves]
        return OwnRows(self._sample.structure, signature, tensors)


def _as_sampled(rows: Any, dtype: str) -> Tensor:
    """Whether 64-bit integers are narrowed depends on their values, and ranks must not differ."""
    x = tensor(rows)
    if x.dtype != dtype and x.dtype.endswith("64"):
        raise ValueError(f"A few of the {x.dtype} inputs do not fit 32 bits, unlike the others.")
    return convert_to_tensor(x, dtype)


class SharedDataset:
    """For a hand-written loop: every rank gets the whole batches that rank 0 reads."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    @property
    def element_spec(self) -> Any:
        return self.dataset.element_spec

    def __iter__(self) -> Iterator[Any]:
        batches = map(Batch, self.dataset) if engine.rank() == 0 else iter(())
        while ranks.follow("a distributed data set", (batch := next(batches, None)) is not None):
            yield scattered(batch).whole().data


class SharedFeed(Feed):
    """Only rank 0 reads the source, so no shuffle or random augmentation can differ among ranks."""

    def __init__(self, epoch_iterator: Any, arrays: LocalArrays | None) -> None:
        super().__init__(epoch_iterator)
        self._share = arrays.own_rows if arrays else scattered

    def __next__(self) -> Execution:
        read = None
        if engine.rank() == 0:
            try:
                read = super().__next__()
            except StopIteration:
                read = None
        plan = ranks.follow("a step's data", read and (*read[:2], len(read.batches)))
        if not plan:
            raise StopIteration
        batches = [self._share(read.batches[i] if read else None) for i in range(plan[2])]
        return Execution(plan[0], plan[1], list(batches))

    def _prepare(self) -> Execution | None:
        return super()._prepare() if engine.rank() == 0 else None

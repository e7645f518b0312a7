"""Batches as engine tensors, and preparing the next one while a step runs."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.data import ArrayDataAdapter
from keras_demitasse.src.convert import NotReal, any_tensor, convert_to_tensor, get_kept_input_dtype
from keras_demitasse.src.host import Text
from keras_demitasse.src.structure import flatten_whole, split, texts_in, with_texts

# Waking another thread takes about a tenth of this, and slicing a small batch takes no longer.
_STEP_WORTH_OVERLAPPING_S = 1e-3

_ROLES = ("x", "y", "sample_weight")

Signature = tuple[tuple[str, tuple[int, ...]], ...]


class Batch:
    __slots__ = ("signature", "structure", "tensors")

    def __init__(self, data: Any) -> None:
        leaves, self.structure = flatten_whole(data)
        try:
            self.tensors = [convert_to_tensor(x, get_kept_input_dtype(x)) for x in leaves]
        except NotReal:
            leaves = [any_tensor(x, get_kept_input_dtype(x)) for x in leaves]
            texts = [i for i, x in enumerate(leaves) if type(x) is Text or pipelines.is_text(x)]
            self.tensors, self.structure = split(leaves, self.structure, texts)
        self.signature: Signature = tuple([(x.dtype, x.shape) for x in self.tensors])
        if all(shape[:1] == (0,) for _, shape in self.signature):
            shapes = [x.shape for x in self.tensors] + [x.shape for x in texts_in(self.structure)]
            if all(shape[:1] == (0,) for shape in shapes):
                raise ValueError(f"The batch is empty: its arrays have the shapes {shapes}.")

    @property
    def data(self) -> Any:
        return with_texts(self.structure.unflatten(self.tensors), self.structure)

    def whole(self) -> "Batch":
        """Overridden where a batch is spread over ranks."""
        return self


def names_of_leaves(structure: Any) -> list[str]:
    """What a message calls each tensor of a batch, such as `x['image']`."""
    is_tuple = structure.type is not None and issubclass(structure.type, tuple)
    paths = [path if is_tuple else (0, *path) for path in structure.paths()]
    has_roles = not is_tuple or structure.num_children <= len(_ROLES)
    return [
        (_ROLES[first] if has_roles else f"data[{first}]") + "".join(f"[{key!r}]" for key in rest)
        for first, *rest in paths
    ]


class Execution(NamedTuple):
    """The `steps_per_execution` batches between two calls of the callbacks."""

    first_step: int
    last_step: int
    batches: list[Batch]


class Feed:
    """One epoch of an `EpochIterator`. Use it as a context manager.

    The next batch is prepared only while `run` is inside the engine, so a user's generator never
    runs at the same time as their callbacks or layers.
    """

    def __init__(self, epoch_iterator: Any) -> None:
        self._source: Iterator[Any] = iter(epoch_iterator)
        # A user's generator may keep state per thread, so its thread must not depend on a clock.
        self._always_overlap = not isinstance(epoch_iterator.data_adapter, ArrayDataAdapter)
        self._last_step_s = 0.0
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._worker: threading.Thread | None = None
        self._ahead: list[Execution | BaseException | None] = []

    def __enter__(self) -> "Feed":
        return self

    def __exit__(self, *error: object) -> None:
        self._requests.put(None)

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Execution:
        execution = self._ahead.pop() if self._ahead else self._prepare()
        if execution is None:
            raise StopIteration
        if isinstance(execution, BaseException):
            raise execution
        return execution

    def run(self, function: Callable[[list[Batch]], Any], batches: list[Batch]) -> Any:
        worthwhile = self._always_overlap or self._last_step_s >= _STEP_WORTH_OVERLAPPING_S
        is_compiled = getattr(function, "is_compiled_for", None)
        overlap = worthwhile and is_compiled is not None and is_compiled(batches)
        if overlap:
            if self._worker is None:
                self._worker = threading.Thread(target=self._serve, name="batches", daemon=True)
                self._worker.start()
            self._requests.put(function)
        start = time.perf_counter()
        result = function(batches)
        self._last_step_s = time.perf_counter() - start
        if overlap:
            self._ahead.append(self._replies.get())
        return result

    def _prepare(self) -> Execution | None:
        try:
            return Execution(*next(self._source))
        except StopIteration:
            return None

    def _serve(self) -> None:
        while function := self._requests.get():
            try:
                if execution := self._prepare():
                    function.send(execution.batches)
                self._replies.put(execution)
            except BaseException as error:  # Raised when its batch is due, after this step ends.
                self._replies.put(error)

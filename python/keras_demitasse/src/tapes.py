"""Recording what is computed inside a `with` block, and naming the sources afterwards."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import KerasVariable
from keras_demitasse.src.complex_tensor import PARTS, ComplexTensor


class Listener:
    """It hears of the values that enter a computation, and may put equal ones in their place."""

    def read(self, variable: Any, value: Tensor) -> Tensor:
        return value

    def imported(self, source: Any, value: Tensor) -> Tensor:
        """`source` is a tensor of TensorFlow's."""
        return value


class _Thread(threading.local):
    listeners: tuple[Listener, ...] = ()


_thread = _Thread()


@contextlib.contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    _thread.listeners += (listener,)
    try:
        yield
    finally:
        _dismiss(listener)


def _dismiss(listener: Listener) -> None:
    _thread.listeners = tuple(other for other in _thread.listeners if other is not listener)


def is_any_open() -> bool:
    return bool(list_open_tapes())


def list_open_tapes() -> list["Tape"]:
    return [listener for listener in _thread.listeners if isinstance(listener, Tape)]


def note_read(variable: Any, value: Tensor) -> Tensor:
    for listener in _thread.listeners:
        value = listener.read(variable, value)
    return value


def note_import(source: Any, value: Tensor) -> Tensor:
    for listener in _thread.listeners:
        value = listener.imported(source, value)
    return value


def returning_new_tensors(op: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an op that may return an operand. Each result is then a source of its own to a tape."""

    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        operands = (*args, *kwargs.values()) if kwargs else args
        if type(result) is Tensor:
            return _separate_from(result, operands)
        if type(result) is list:
            return [_separate_from(x, operands) if type(x) is Tensor else x for x in result]
        return result

    return function


def _separate_from(result: Tensor, operands: Sequence[Any]) -> Tensor:
    for operand in operands:
        if type(operand) in (list, tuple) and len(operand) == 1:
            [operand] = operand
        if isinstance(operand, KerasVariable) and engine.is_tracing():
            operand = operand.value  # All of its reads are one value there.
        if type(operand) is Tensor and (operand is result or engine.are_one_value(operand, result)):
            return make_alias(result)
    return result


def make_alias(x: Tensor) -> Tensor:
    """An equal tensor with a gradient of its own. As in TensorFlow, it has no mask."""
    alias = engine.make_alias(x)
    vars(alias).update(item for item in vars(x).items() if item[0] != "_keras_mask")
    return alias


def refuse_complex(sources: Sequence[Any]) -> None:
    for source in sources if ComplexTensor.exists else ():
        if source.dtype in tuple(PARTS):
            raise TypeError(
                f"There is no gradient with respect to {getattr(source, 'path', 'a tensor')!r}, "
                f"which is {source.dtype}. Keep its real and imaginary parts in two of their own."
            )


class Tape(Listener):
    """A source is a variable or a tensor. It has a value on the tape for each time it entered."""

    def __init__(self, watches_trainable: bool = False) -> None:
        self._tape = engine.Tape()
        self._watches_trainable = watches_trainable
        self._sources: dict[int, tuple[Any, list[Tensor]]] = {}
        # Each watched tensor, with what it was before it took on its value on the tape.
        self._exchanged: list[tuple[Tensor, Tensor]] = []
        # By a variable's id: its last value that was read, and that value on the tape.
        self._last_reads: dict[int, tuple[Tensor, Tensor]] = {}

    @property
    def is_open(self) -> bool:
        return self in _thread.listeners

    @property
    def sources(self) -> list[Any]:
        return [source for source, _ in self._sources.values()]

    def __enter__(self) -> "Tape":
        self._tape.open()
        _thread.listeners += (self,)
        for source in self.sources:
            self.watch(source)
        return self

    def __exit__(self, *error: object) -> None:
        _dismiss(self)
        self._tape.close()
        while self._exchanged:
            x, original = self._exchanged.pop()
            engine.exchange(x, original)
            for other in _thread.listeners:
                if isinstance(other, Tape) and other.watches(x):
                    other.watch(x)

    def watches(self, source: Any) -> bool:
        return id(source) in self._sources

    def watch(self, source: Any) -> None:
        self._sources.setdefault(id(source), (source, []))
        if type(source) is Tensor and (value := self._tape.watch(source, True)) is not None:
            self._tape.seal()
            original = engine.exchange(source, value)
            self._exchanged.append((source, original))
            # The earlier uses count if the tape has recorded the tensor already.
            self._sources[id(source)][1].extend((value, original))

    def read(self, variable: Any, value: Tensor) -> Tensor:
        is_watched = self.watches(variable) or (self._watches_trainable and variable.trainable)
        if not is_watched or type(value) is not Tensor:
            return value
        if not engine.is_tracing():
            return self._enter(variable, value)
        # All reads in a trace are one value. Those of this tape share a copy that others lack.
        last_read = self._last_reads.get(id(variable))
        if last_read is None or not engine.are_one_value(last_read[0], value):
            last_read = self._last_reads[id(variable)] = value, self._enter_traced(variable, value)
        return last_read[1]

    def _enter_traced(self, variable: Any, value: Tensor) -> Tensor:
        recorded = self._enter(variable, value, separates=True)
        if recorded is not value or "float" not in value.dtype or not self._tape.records():
            return recorded
        # A branch or a loop inside the tape assigned it, so a placeholder collects its gradient.
        with engine.EagerScope():
            placeholder = engine.full(value.shape, 0, value.dtype)
        return engine.with_custom_gradient([value], [self._enter(variable, placeholder)], list)[0]

    def _enter(self, source: Any, value: Tensor, separates: bool = False) -> Tensor:
        """Gives what to compute with in the place of `value`, which `source` has now."""
        if (recorded := self._tape.watch(value, separates)) is None:
            return value
        self._sources.setdefault(id(source), (source, []))[1].append(recorded)
        return recorded

    def gradients(
        self, targets: Sequence[Tensor], cotangents: Sequence[Tensor], sources: Sequence[Any]
    ) -> list[Tensor | None]:
        refuse_complex(sources)
        wide = any(
            getattr(source, "stored_dtype", None) == "float16" and source.upcasts_gradient
            for source in sources
        )
        values = [self._values_of(y)[0] for y in targets]  # One may be a watched tensor itself.
        return self._tape.gradients(values, cotangents, [*map(self._values_of, sources)], wide)

    def _values_of(self, source: Any) -> list[Tensor]:
        values = self._sources[id(source)][1] if self.watches(source) else []
        return values or ([source] if type(source) is Tensor else [])

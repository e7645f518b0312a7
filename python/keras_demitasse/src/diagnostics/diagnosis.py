"""Finding out, by replaying a step, why its loss or its gradients are not finite."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from demitasse._engine import Origin, Tensor
from keras_demitasse.src import checks
from keras_demitasse.src.batches import Batch
from keras_demitasse.src.diagnostics import causes, replay, values
from keras_demitasse.src.diagnostics.units import Unit, fewest, units_of

# Training waits for these replays.
_MOST_TRIALS = 24


class _NotFinite(BaseException):
    """Ends a replay. It is no `Exception`, so that a model's own handlers let it through."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors


class Diagnosis:
    """Of `step(batch.data)`, with the values in `stand_ins` for some variables."""

    def __init__(
        self,
        model: Any,
        step: Callable[[Any], Any],
        batch: Batch,
        stand_ins: Sequence[tuple[Any, float]] = (),
        of_gradients: bool = True,
    ) -> None:
        self._model = model
        self._step = step
        self._batch = batch
        self._stand_ins = stand_ins
        self._of_gradients = of_gradients

    def explanation(self) -> str | None:
        """The cause and the remedy; None if the replay shows none."""
        origin, called = self._origin()
        if origin is None:
            return None
        return f"{causes.cause(origin)} {self._remedy(origin, called)}"

    def stays_finite(self) -> bool:
        return not self._failure()

    def _check(self, loss: Tensor, gradients: Sequence[Tensor]) -> None:
        # The last layers' gradients are computed first.
        tensors = [loss, *reversed(gradients)] if self._of_gradients else [loss]
        if not values.all_finite(tensors):
            raise _NotFinite(tensors)

    def _failure(self, float32: Iterable[Unit] = ()) -> list[Tensor]:
        rehearsal = replay.rehearsal(self._model, float32, self._stand_ins)
        try:
            with rehearsal, checks.checked_by(self._check):
                self._step(self._batch.data)
        except _NotFinite as failure:
            return failure.tensors
        return []

    def _origin(self) -> tuple[Origin | None, list[Unit]]:
        units, called = units_of(self._model), {}

        def note(layer: Any, outputs: Any) -> None:
            if id(layer) in units:
                called[id(layer)] = units[id(layer)]

        with replay.inspected(self._model, self._batch, note) as inspection:
            origins = (inspection.origin_of(x) for x in self._failure())
        return next(filter(None, origins), None), list(called.values())

    def _remedy(self, origin: Origin, called: list[Unit]) -> str:
        halves = [unit for unit in called if unit.is_half]
        if origin.source or not halves or self._failure(halves):
            return causes.remedy_in_any_precision(origin)
        names = origin.layer.split("/")
        at = next((i for i, unit in enumerate(called) if unit.layer.name in names), len(called))
        suspects = sorted(halves, key=lambda unit: abs(called.index(unit) - at - 0.25))
        needed = fewest(suspects, lambda units: not self._failure(units), _MOST_TRIALS)
        return causes.remedy_by_float32([unit.name for unit in called if unit in needed])

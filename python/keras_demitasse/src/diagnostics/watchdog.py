"""Noticing that training has gone wrong, and saying why, once."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras

import demitasse._engine as engine
from demitasse._engine import Tensor
from demitasse._warning import NumericsWarning
from keras_demitasse.src.batches import Batch
from keras_demitasse.src.callers import user_level
from keras_demitasse.src.diagnostics.diagnosis import Diagnosis

# The loss scale is read once in this many steps. Each skipped step halves it.
_WINDOW = 8
_LARGEST_CHECKED_GRADIENT = 1 << 16
_NOT_REPRODUCED = "A replay of the step, one op at a time, did not show where it begins."
_ENGINE_FAULT = (
    "But the same step is finite when it runs one op at a time, so the engine is at fault, not the "
    "model or its data: please report this to Demitasse. The model now goes on with "
    "`run_eagerly=True`, which is slower. Pass that to `compile` to do so from the start, or try "
    "another dtype policy."
)

_StepFunction = Callable[[Any], Any]


class Watchdog:
    """A step that is not finite halts before it changes anything, so that it can be replayed."""

    def __init__(self) -> None:
        with engine.EagerScope():
            self._armed = engine.Variable(engine.full((), True, "bool"))
            # A program keeps only the ops that lead to a result or an assignment.
            self._sink = engine.Variable(engine.full((), False, "bool"))
        self.reset()

    def reset(self) -> None:
        self._arm(True)
        self._steps = 0
        self._scales: dict[int, float] = {}
        self._skipped = 0
        # Whether the replay of the last step was finite at its loss scale.
        self._expects_progress = False

    def check(self, model: Any, loss: Tensor, gradients: Sequence[Tensor]) -> None:
        """Becomes a part of the step."""
        with engine.LayerScope("finite check"):
            finite = engine.all(engine.isfinite(loss), None, False)
            # A NaN travels back to the first layers, so one small gradient there stands for all.
            small = [x for x in gradients if x.size <= _LARGEST_CHECKED_GRADIENT]
            if small and not _scalers(model):
                finite &= engine.all(engine.isfinite(min(small[:2], key=_size)), None, False)
            self._sink.assign(engine.halt_if(self._armed.read() & ~finite))

    def explain_halt(self, model: Any, step: _StepFunction, batch: Batch, compiled: bool) -> None:
        diagnosis = Diagnosis(model, step, batch, of_gradients=not _scalers(model))
        symptom = f"The loss of model '{model.name}', or its gradient, is not finite."
        explanation = _explanation(diagnosis)
        if explanation is None and compiled and diagnosis.stays_finite():
            _blame_engine(model, symptom)
        else:
            self._warn(symptom, explanation or _NOT_REPRODUCED)

    def follow_loss_scale(
        self, model: Any, step: _StepFunction, batch: Batch, compiled: bool
    ) -> None:
        """To be called before each training step."""
        self._steps += 1
        if self._expects_progress:
            self._expects_progress = False
            if any(scale < self._scales.get(key, 0) for key, scale in _scales(model).items()):
                _blame_engine(model, _skips(model, self._skipped + 1) + ".")
        if self._steps % _WINDOW != 1 or self._has_warned:
            return
        before, self._scales = self._scales, _scales(model)
        stuck = [
            scale
            for key, scale in self._scales.items()
            if scale * 2**_WINDOW <= before.get(key, -1)
        ]
        self._skipped = self._skipped + _WINDOW if stuck else 0
        if stuck and (explanation := self._explain_skips(model, step, batch.whole())):
            symptom = f"{_skips(model, self._skipped)}; the scale is down to {min(stuck):g}."
            self._warn(symptom, explanation)
        elif compiled and self._skipped > _WINDOW:
            self._expects_progress = Diagnosis(model, step, batch.whole()).stays_finite()

    def _explain_skips(self, model: Any, step: _StepFunction, batch: Batch) -> str | None:
        unscaled = [(scaler.dynamic_scale, 1.0) for scaler in _scalers(model) if scaler.built]
        if explanation := _explanation(Diagnosis(model, step, batch, unscaled)):
            return f"The same happens with no scale. {explanation}"
        # A scale that is finding its level is no fault, unless that takes long.
        if self._skipped > _WINDOW and (explanation := _explanation(Diagnosis(model, step, batch))):
            return f"{explanation} A lower `initial_scale` would do as well."
        return None

    def _warn(self, symptom: str, explanation: str) -> None:
        warnings.warn(f"{symptom} {explanation}", NumericsWarning, stacklevel=user_level())
        self._arm(False)

    def _arm(self, armed: bool) -> None:
        self._has_warned = not armed
        with engine.EagerScope():
            self._armed.assign(engine.full((), armed, "bool"))


def _size(x: Tensor) -> int:
    return x.size


def _scalers(model: Any) -> list[Any]:
    """The model's optimizer, or others that it holds for a `train_step` of its own."""
    scaler = keras.optimizers.LossScaleOptimizer
    return [value for value in vars(model).values() if isinstance(value, scaler)]


def _scales(model: Any) -> dict[int, float]:
    return {id(one): float(one.dynamic_scale.value) for one in _scalers(model) if one.built}


def _skips(model: Any, count: int) -> str:
    return (
        f"Loss scaling has skipped {count} steps of model '{model.name}' in a row, because a "
        "gradient is not finite"
    )


def _blame_engine(model: Any, symptom: str) -> None:
    """The watchdog stays armed, since the model has shown no fault of its own yet."""
    warnings.warn(f"{symptom} {_ENGINE_FAULT}", NumericsWarning, stacklevel=user_level())
    model.run_eagerly = True


def _explanation(diagnosis: Diagnosis) -> str | None:
    try:
        return diagnosis.explanation()
    except Exception as error:  # Training goes on even if, say, the replay runs out of memory.
        return f"Replaying the step to find the cause failed with {type(error).__name__}: {error}"


def warn_of_overflowed_statistics(model: Any) -> None:
    """Training uses each batch's own statistics, so nothing else would show it."""
    for variable in model.non_trainable_variables:
        if variable.stored_dtype != "float16" or variable._unrounded is None:
            continue
        if bool(engine.any(engine.isinf(variable.value), None, False)):
            largest = float(engine.max(engine.abs(variable._unrounded.value), None, False))
            warnings.warn(
                f"'{variable.path}' has reached {largest:.3g}, but float16 ends at 65504, so the "
                'model\'s predictions are wrong. Give that layer `dtype="float32"`.',
                NumericsWarning,
                stacklevel=4,
            )

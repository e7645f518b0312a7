"""Measuring a batch under a model's policy against the same batch in float32."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras

from demitasse._engine import Origin, Tensor
from demitasse._findings import FORMATS, LayerPrecision
from demitasse._report import PrecisionReport
from keras_demitasse.src import checks
from keras_demitasse.src.batches import Batch
from keras_demitasse.src.compat import training
from keras_demitasse.src.convert import FLOATS, widened
from keras_demitasse.src.diagnostics import causes, intermediates, replay, values
from keras_demitasse.src.diagnostics.units import Unit, fewest, units_of
from keras_demitasse.src.gradients import differentiate
from keras_demitasse.src.structure import flatten

_MOST_TRIALS = 64


@dataclasses.dataclass
class _Run:
    outputs: list[Tensor]
    loss: Tensor | None
    # By the `id` of the weight, and without the scale.
    weight_gradients: dict[int, Tensor]
    scale: float
    # The rest is filled in only under inspection. Gradients have the scale.
    activations: dict[Unit, list[Tensor]] = dataclasses.field(default_factory=dict)
    gradients: dict[Unit, list[Tensor | None]] = dataclasses.field(default_factory=dict)
    origin: Origin | None = None

    @property
    def forward(self) -> list[Tensor]:
        return self.outputs if self.loss is None else [self.loss, *self.outputs]

    @property
    def results(self) -> list[Tensor]:
        return [*self.forward, *reversed(self.weight_gradients.values())]


def _floats(nest: Any) -> list[Tensor]:
    return [x for x in flatten(nest)[0] if type(x) is Tensor and x.dtype in FLOATS and x.size]


def _pairs(
    got: Sequence[Tensor | None], want: Sequence[Tensor | None]
) -> list[tuple[Tensor, Tensor]]:
    """A layer that branches on its data may not give the same shapes in both runs."""
    pairs = zip(got, want, strict=False)
    return [(a, b) for a, b in pairs if a is not None and b is not None and a.shape == b.shape]


class Comparison:
    def __init__(self, model: Any, batch: Batch, tolerance: float) -> None:
        self._model = model
        self._batch = batch
        self._tolerance = tolerance
        self._units = units_of(model)
        self._has_loss = model.compiled and (batch.data[1] is not None or model.loss is None)
        self._reference = self._inspect(self._units.values(), 1.0)
        self._largest_gradients = {
            unit: max((max(map(abs, bounds)) for bounds in _bounds(gradients)), default=0.0)
            for unit, gradients in self._reference.gradients.items()
        }

    def report(self) -> PrecisionReport:
        run = self._inspect((), self._settle(()).scale)
        rows = {unit: self._row(unit, run) for unit in self._reference.activations}
        overflows = intermediates.find_overflows(
            self._model, self._batch, self._units, self._reference.activations
        )
        for unit, (op, spread) in overflows.items():
            row = rows.get(unit)
            if row and not (row.activations and row.activations.overflow):
                rows[unit] = dataclasses.replace(row, activations=spread, overflowing_op=op)
        fault, needed = None if run.origin is None else causes.cause(run.origin), []
        if origin := self._reference.origin:
            fault = f"{causes.cause(origin)} {causes.remedy_in_any_precision(origin)}"
        elif not self._is_close(run):
            suspects = self._suspects(rows, run.origin)
            found = fewest(
                suspects, lambda units: self._is_close(self._settle(units)), _MOST_TRIALS
            )
            needed = [unit.name for unit in rows if unit in found]
        is_model = keras.Model
        return PrecisionReport(
            model=self._model.name,
            loss=None if run.loss is None else float(run.loss),
            float32_loss=None if self._reference.loss is None else float(self._reference.loss),
            loss_scale=run.scale,
            tolerance=self._tolerance,
            layers=[
                row
                for unit, row in rows.items()
                if not isinstance(unit.layer, is_model)
                or unit.weights
                or unit.name in needed
                or row.overflowing_op
            ],
            float32_layers=needed,
            fault=fault,
        )

    def _run(self, float32: Iterable[Unit], scale: float) -> _Run:
        model, (x, y, sample_weight) = self._model, self._batch.data
        weights = model.trainable_weights

        def forward() -> tuple[Tensor, Tensor, Any]:
            outputs = training.forward(model, x, training=True)
            loss = training.loss_of(model, x, y, outputs, sample_weight, training=True)
            return widened(loss) * scale, loss, outputs

        with replay.rehearsal(model, float32), checks.checked_by(None):
            if not self._has_loss:
                return _Run(_floats(training.forward(model, x, training=True)), None, {}, 1.0)
            (_, loss, outputs), gradients = differentiate(forward, weights)
        unscaled = {
            id(weight): widened(gradient) / scale
            for weight, gradient in zip(weights, gradients, strict=True)
            if gradient is not None
        }
        return _Run(_floats(outputs), loss, unscaled, scale)

    def _inspect(self, float32: Iterable[Unit], scale: float) -> _Run:
        activations: dict[Unit, list[Tensor]] = collections.defaultdict(list)

        def keep(layer: Any, outputs: Any) -> None:
            if unit := self._units.get(id(layer)):
                activations[unit] += _floats(outputs)
                for x in _floats(outputs):
                    inspection.keep_gradient(x)

        with replay.inspected(self._model, self._batch, keep) as inspection:
            run = self._run(float32, scale)
        run.activations = dict(activations)
        run.gradients = {u: list(map(inspection.gradient_of, xs)) for u, xs in activations.items()}
        run.origin = next(filter(None, map(inspection.origin_of, run.results)), None)
        return run

    def _settle(self, float32: Sequence[Unit]) -> _Run:
        """A run at the loss scale that training would come down to."""
        optimizer = getattr(self._model, "optimizer", None)
        if not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            return self._run(float32, getattr(optimizer, "loss_scale_factor", None) or 1.0)
        scale = float(optimizer.dynamic_scale.value if optimizer.built else optimizer.initial_scale)
        largest = [
            size
            for unit, size in self._largest_gradients.items()
            if unit.layer.compute_dtype == "float16" and unit not in float32
        ]
        while scale > 1 and scale * max(largest, default=0) > FORMATS["float16"].largest:
            scale /= 2
        while True:
            run = self._run(float32, scale)
            if scale <= 1 or values.all_finite(run.results) or not values.all_finite(run.forward):
                return run
            scale = max(scale / 4, 1.0)

    def _gradient_error(self, unit: Unit, run: _Run) -> float | None:
        keys = [id(weight) for weight in unit.weights]
        got, want = run.weight_gradients, self._reference.weight_gradients
        pairs = _pairs([got.get(key) for key in keys], [want.get(key) for key in keys])
        return values.relative_error(pairs) if pairs else None

    def _is_close(self, run: _Run) -> bool:
        errors = [values.relative_error([p]) for p in _pairs(run.forward, self._reference.forward)]
        errors += [self._gradient_error(unit, run) or 0 for unit in self._units.values()]
        return max(errors, default=0) <= self._tolerance

    def _row(self, unit: Unit, run: _Run) -> LayerPrecision:
        reference = self._reference
        activations = _pairs(run.activations.get(unit, []), reference.activations[unit])
        gradients = _pairs(run.gradients.get(unit, []), reference.gradients[unit])
        return LayerPrecision(
            name=unit.name,
            dtype=unit.layer.compute_dtype,
            activations=values.spread([(want, got.dtype) for got, want in activations]),
            gradients=values.spread([(want, got.dtype) for got, want in gradients], run.scale),
            activation_error=values.relative_error(activations) if activations else None,
            gradient_error=self._gradient_error(unit, run),
        )

    @staticmethod
    def _suspects(rows: dict[Unit, LayerPrecision], origin: Origin | None) -> list[Unit]:
        """First those whose values leave their type or whose error jumps, then those nearby."""
        culprits = [] if origin is None else origin.layer.split("/")
        scores, previous = [], 0.0
        for unit, row in rows.items():
            spreads = [spread for spread in (row.activations, row.gradients) if spread]
            lost = sum(math.ceil(spread.overflow) + spread.underflow for spread in spreads)
            error = previous if row.activation_error is None else min(row.activation_error, 1)
            scores.append(lost + max(error - previous, 0) + (unit.layer.name in culprits))
            previous = error
        blurred = {
            unit: sum(score * 0.25 ** abs(i - at) for i, score in enumerate(scores))
            for at, unit in enumerate(rows)
            if unit.is_half
        }
        return sorted(blurred, key=lambda unit: -blurred[unit])


def _bounds(tensors: Iterable[Tensor | None]) -> list[tuple[float, float]]:
    return [bounds for x in tensors if x is not None and (bounds := values.finite_bounds(x))]


def precision_report(
    model: Any, x: Any, y: Any, sample_weight: Any, tolerance: float
) -> PrecisionReport:
    if not isinstance(model, keras.Model):
        raise TypeError(f"precision_report: expected a Keras model, but received {model!r}.")
    if not model.built:
        raise ValueError(f"precision_report: model '{model.name}' must be built; call it once.")
    if y is not None and not model.compiled:
        raise ValueError(
            f"precision_report: model '{model.name}' has no loss to apply to `y`. Compile it, or "
            "leave `y` out to measure the forward pass alone."
        )
    if not 0 < tolerance < math.inf:
        raise ValueError(f"precision_report: `tolerance` must be positive, not {tolerance}.")
    return Comparison(model, Batch((x, y, sample_weight)), tolerance).report()

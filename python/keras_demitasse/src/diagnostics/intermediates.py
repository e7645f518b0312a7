"""Finds the 16-bit results that overflow inside a layer, such as the logits before a softmax."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Origin, Tensor
from demitasse._findings import FORMATS, Spread
from keras_demitasse.src import checks
from keras_demitasse.src.batches import Batch
from keras_demitasse.src.compat import layers, training
from keras_demitasse.src.compat.names import set_keras_mask
from keras_demitasse.src.convert import FLOATS, HALVES
from keras_demitasse.src.diagnostics import replay, values
from keras_demitasse.src.diagnostics.units import Unit
from keras_demitasse.src.structure import flatten


def find_overflows(
    model: Any, batch: Batch, units: dict[int, Unit], float32_outputs: dict[Unit, list[Tensor]]
) -> dict[Unit, tuple[str, Spread]]:
    """For each layer with an overflow: the op with the largest share of them, and its result."""
    overflows: dict[Unit, tuple[str, Spread]] = {}
    for unit, origin in _list_origins(model, batch, units, float32_outputs):
        if origin.op is None or origin.result.dtype not in HALVES:
            continue
        exact = origin.exact_result()
        # A mask may be infinite on purpose.
        finite = engine.where(engine.isfinite(exact), exact, 0)
        spread = values.spread([(finite, origin.result.dtype)])
        if spread and spread.overflow > (overflows[unit][1].overflow if unit in overflows else 0):
            overflows[unit] = origin.op, spread
    return overflows


def _list_origins(
    model: Any, batch: Batch, units: dict[int, Unit], float32_outputs: dict[Unit, list[Tensor]]
) -> list[tuple[Unit, Origin]]:
    """Runs the forward pass, and keeps one layer's overflow from hiding those of later layers."""
    inspection, open_units = engine.Inspection(), [units[id(model)]]
    origins: list[tuple[Unit, Origin]] = []
    references = collections.defaultdict[Unit, Iterator[Tensor]](
        lambda: iter(()), {unit: iter(outputs) for unit, outputs in float32_outputs.items()}
    )

    def collect_origins() -> None:
        origins.extend((open_units[-1], origin) for origin in inspection.take_origins())

    def call_layer(layer: Any, call: Callable[[], Any]) -> Any:
        if (unit := units.get(id(layer))) is None:
            return call()
        collect_origins()
        open_units.append(unit)
        leaves, structure = flatten(call())
        collect_origins()
        open_units.pop()
        outputs = structure.unflatten([_repair_output(x, references[unit]) for x in leaves])
        inspection.take_origins()
        return outputs

    with (
        replay.rehearsal(model),
        checks.checked_by(None),
        inspection,
        layers.calls_through(call_layer),
    ):
        training.forward(model, batch.data[0], training=True)
    return origins


def _repair_output(output: Any, references: Iterator[Tensor]) -> Any:
    """If it is not finite, gives its float32 counterpart, clipped to the range of its dtype."""
    if type(output) is not Tensor or output.dtype not in FLOATS or not output.size:
        return output
    reference = next(references, None)
    if reference is None or reference.shape != output.shape or values.all_finite([output]):
        return output
    limit = FORMATS[output.dtype].largest
    clipped = engine.where(reference > -math.inf, engine.clip(reference, -limit, limit), reference)
    repaired = engine.cast(clipped, output.dtype)
    set_keras_mask(repaired, layers.mask_of(output))
    return repaired

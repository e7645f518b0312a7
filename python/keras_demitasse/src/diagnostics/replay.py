"""Running a model one op at a time, under inspection, without changing any of its state."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

import demitasse._engine as engine
from keras_demitasse.src import random_streams
from keras_demitasse.src.batches import Batch, names_of_leaves
from keras_demitasse.src.compat import layers
from keras_demitasse.src.diagnostics.units import Unit, in_float32

INPUT = "the input "
WEIGHT = "the weight "


@contextlib.contextmanager
def rehearsal(
    model: Any, float32: Iterable[Unit] = (), stand_ins: Iterable[tuple[Any, Any]] = ()
) -> Iterator[None]:
    """Inside, assignments are forgotten, and the variables in `stand_ins` have other values."""
    values = [(variable, variable.stored_value) for variable in model.variables]
    scope = keras.StatelessScope([*values, *stand_ins], collect_losses=True)
    with engine.EagerScope(), random_streams.preserve_states(), in_float32(float32), scope:
        try:
            yield
        finally:
            layers.clear_losses(model)


@contextlib.contextmanager
def inspected(
    model: Any, batch: Batch, on_output: Callable[[Any, Any], None]
) -> Iterator[engine.Inspection]:
    """Follows what is not finite, and calls `on_output(layer, outputs)` as each layer returns."""
    inspection = engine.Inspection()
    for name, x in zip(names_of_leaves(batch.structure), batch.tensors, strict=True):
        inspection.name_source(x, INPUT + name)
    for variable in model.variables:
        inspection.name_source(variable.stored_value, f"{WEIGHT}'{variable.path}'")

    def call_layer(layer: Any, call: Callable[[], Any]) -> Any:
        with layers.name_scope_of(layer):  # Keras opens it only after casting the layer's input.
            outputs = call()
        on_output(layer, outputs)
        return outputs

    with inspection, layers.calls_through(call_layer):
        yield inspection

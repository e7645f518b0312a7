"""The layers whose type a user chooses, and the search for those that need float32."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras

from keras_demitasse.src.compat.layers import (
    children,
    own_trainable_variables,
    swap_policy,
    with_descendants,
)
from keras_demitasse.src.convert import HALVES


@dataclasses.dataclass(eq=False)
class Unit:
    """A layer, with the sublayers that its `dtype` argument reaches."""

    name: str
    layer: Any
    parts: list[Any]

    @property
    def is_half(self) -> bool:
        return any(_is_half(part) for part in self.parts)

    @property
    def weights(self) -> list[Any]:
        return [weight for part in self.parts for weight in own_trainable_variables(part)]


def units_of(model: Any) -> dict[int, Unit]:
    """By the `id` of their layers. A nested one is named by its path below the model."""
    units: dict[int, Unit] = {}

    def visit(layer: Any, name: str, prefix: str) -> None:
        if id(layer) in units:
            return
        whole = _makes_its_sublayers(layer)
        units[id(layer)] = Unit(name, layer, with_descendants(layer) if whole else [layer])
        for child in () if whole else children(layer):
            visit(child, prefix + child.name, f"{prefix}{child.name}/")

    visit(model, model.name, "")
    return units


def _makes_its_sublayers(layer: Any) -> bool:
    layers = keras.layers
    holders = (keras.Model, layers.Wrapper, layers.Bidirectional, layers.Pipeline)
    if isinstance(layer, holders) or type(layer) in (layers.RNN, layers.StackedRNNCells):
        return False
    return type(layer).__module__.startswith("keras.")


def _is_half(layer: Any) -> bool:
    return layer.compute_dtype in HALVES and layer.quantization_mode is None


@contextlib.contextmanager
def in_float32(units: Iterable[Unit]) -> Iterator[None]:
    policy = keras.DTypePolicy("float32")
    with contextlib.ExitStack() as undo:
        for part in filter(_is_half, [part for unit in units for part in unit.parts]):
            undo.callback(swap_policy, part, swap_policy(part, policy))
        yield


def fewest(
    suspects: Sequence[Unit], suffices: Callable[[list[Unit]], bool], most_trials: int
) -> list[Unit]:
    """A subset that suffices, given that all of `suspects`, likeliest first, do and none does not.

    Unless the trials run out, no one unit could be left out of it.
    """
    verdicts: dict[frozenset[Unit], bool] = {frozenset(): False, frozenset(suspects): True}

    def passes(units: list[Unit]) -> bool:
        key = frozenset(units)
        if key not in verdicts and len(verdicts) < most_trials + 2:
            verdicts[key] = suffices(units)
        return verdicts.get(key, False)

    size = 1
    while not passes(kept := list(suspects[:size])):
        size *= 2
    while size := size // 2:
        for start in reversed(range(0, len(kept), size)):
            if passes(fewer := kept[:start] + kept[start + size :]):
                kept = fewer
    return kept

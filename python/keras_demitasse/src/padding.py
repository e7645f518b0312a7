"""The labels that count for nothing in the running loss or metric, and so need name no class."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import get_keras_mask, tree
from keras_demitasse.src.convert import tensor

# The masks and sample weights of the losses and metrics that are running.
_weights: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("weights", default=())


@contextlib.contextmanager
def weighted_by(*weights: Any) -> Iterator[None]:
    token = _weights.set((*_weights.get(), *weights))
    try:
        yield
    finally:
        _weights.reset(token)


def padding_among(labels: Tensor, prediction: Tensor, axis: int) -> Tensor | None:
    """Which labels name no class, at a position that is masked or has weight 0."""
    weights = [x for given in (get_keras_mask(prediction), *_weights.get()) for x in _each(given)]
    unweighted = [
        engine.equal(aligned, 0)
        for weight in weights
        for aligned in _alignments(tensor(weight), labels.shape)
    ]
    if not unweighted or not -prediction.ndim <= axis < prediction.ndim:
        return None
    numbers = engine.cast(labels, "float32")
    is_class = (numbers >= 0) & (numbers < prediction.shape[axis])
    return functools.reduce(engine.logical_or, unweighted) & ~is_class


def _each(weights: Any) -> list[Any]:
    """A model with several outputs has a nest of weights, but a list of numbers is one weight."""
    leaves = [x for x in tree.flatten(weights) if x is not None]
    return [weights] if leaves and type(leaves[0]) in (int, float, bool) else leaves


def _alignments(weight: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """Keras lines a weight up with the first axes or the last, and a loss may flatten both."""
    if weight.size == math.prod(shape):
        return [engine.reshape(weight, shape)]
    own, spare = weight.shape[: len(shape)], (1,) * (len(shape) - weight.ndim)
    return [
        engine.reshape(weight, extents)
        for extents in dict.fromkeys([own + spare, spare + own])
        if math.prod(extents) == weight.size
        and all(n in (1, full) for n, full in zip(extents, shape, strict=True))
    ]

"""Summaries of tensors. They call the engine directly, because Keras's ops narrow float64."""

import math
from collections.abc import Iterable, Sequence

import demitasse._engine as engine
from demitasse._engine import Combine, Tensor
from demitasse._findings import Spread
from keras_demitasse.src.convert import convert_to_numpy, widened

# float32's smallest subnormal is 2**-149, and its largest value is below 2**128.
_EXPONENTS = range(-149, 128)


def count(flags: Tensor) -> int:
    return int(float(engine.sum(engine.cast(flags, "int64"), None, False)))


def all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(engine.all(engine.isfinite(x), None, False) for x in tensors)


def finite_bounds(x: Tensor) -> tuple[float, float] | None:
    finite, wide = engine.isfinite(x), widened(x)
    if not engine.any(finite, None, False):
        return None
    low = engine.min(engine.where(finite, wide, math.inf), None, False)
    return float(low), float(engine.max(engine.where(finite, wide, -math.inf), None, False))


def first_position(flags: Tensor) -> list[int]:
    rest, position = int(float(engine.argmax(engine.cast(flags, "int32"), None, False))), []
    for extent in reversed(flags.shape):
        rest, index = divmod(rest, extent)
        position.append(index)
    return position[::-1]


def relative_error(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """|got - want| / |want| in the Euclidean norm, over all the pairs together."""
    error = size = 0.0
    for got, want in pairs:
        error += _sum_of_squares(engine.subtract(widened(got), widened(want)))
        size += _sum_of_squares(want)
    if not math.isfinite(error):
        return math.inf
    return math.sqrt(error / size) if size else math.inf if error else 0.0


def _sum_of_squares(x: Tensor) -> float:
    return float(engine.sum(engine.square(engine.cast(x, "float64")), None, False))


def spread(tensors: Sequence[tuple[Tensor, str]], scale: float = 1.0) -> Spread | None:
    """Of tensors times `scale`, each with the type that it has to be stored in."""
    counts = dict.fromkeys(_EXPONENTS, 0)
    smallest, largest, total, overflows, underflows = math.inf, 0.0, 0, 0, 0
    for x, dtype in tensors:
        sizes = engine.abs(engine.ravel(widened(x)) * scale)
        present = (sizes > 0) & engine.isfinite(sizes)
        total += count(engine.not_equal(sizes, 0))
        stored = engine.cast(sizes, dtype)
        overflows += count(engine.isinf(stored))
        underflows += count(present & engine.equal(stored, 0))
        if bounds := finite_bounds(engine.where(present, sizes, math.nan)):
            smallest, largest = min(smallest, bounds[0]), max(largest, bounds[1])
            for exponent, n in zip(_EXPONENTS, _exponent_counts(sizes, present), strict=True):
                counts[exponent] += n
    if not tensors:
        return None
    return Spread(
        smallest=min(smallest, largest),
        largest=largest,
        overflow=overflows / max(total, 1),
        underflow=underflows / max(total, 1),
        exponents={exponent: n for exponent, n in counts.items() if n},
    )


def _exponent_counts(sizes: Tensor, present: Tensor) -> list[int]:
    # The margin keeps a power of two in its own bin, however its logarithm is rounded.
    exponents = engine.floor(engine.log2(sizes) + 2e-5)
    bins = engine.clip(exponents - _EXPONENTS.start, 0, len(_EXPONENTS) - 1)
    ids = engine.cast(engine.where(present, bins, -1), "int32")
    counts = engine.segment_reduce(engine.ones_like(ids), ids, len(_EXPONENTS), Combine.ADD)
    return convert_to_numpy(counts).tolist()

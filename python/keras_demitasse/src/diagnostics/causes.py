"""Saying in words where a value stopped being finite, and what to do about it."""

from collections.abc import Sequence

import demitasse._engine as engine
from demitasse._engine import Origin, Tensor
from demitasse._findings import FORMATS
from keras_demitasse.src.diagnostics import values
from keras_demitasse.src.diagnostics.replay import INPUT


def cause(origin: Origin) -> str:
    if origin.source:
        where = values.first_position(~engine.isfinite(origin.result))
        held = f"holds {_non_finite(origin.result)}, the first at {where}"
        return f"{origin.source[0].upper()}{origin.source[1:]} {held} of {_type(origin.result)}."
    operands = "; ".join(dict.fromkeys(map(_operand, origin.operands)))
    return f"It begins in {_place(origin)}: {_outcome(origin)} (operands: {operands})."


def remedy_in_any_precision(origin: Origin) -> str:
    """For a fault that float32 does not cure."""
    if origin.source.startswith(INPUT):
        return "Remedy: remove or fill in those values of the data."
    if origin.source:
        return (
            "An earlier step or a loaded file put them there. Remedy: restore earlier weights, "
            "and lower the learning rate or set the optimizer's `clipnorm`."
        )
    if _overflows(origin):
        return (
            "It happens in float32 too. Remedy: scale the data, lower the learning rate or set "
            "the optimizer's `clipnorm`."
        )
    return (
        f"It happens in float32 too. Remedy: keep {origin.differentiated or origin.op} away from "
        "operands for which it is undefined, with an epsilon or `keras.ops.clip`."
    )


def remedy_by_float32(names: Sequence[str]) -> str:
    layers = "layer" if len(names) == 1 else "layers"
    listed = ", ".join(f"'{name}'" for name in names)
    return f'Remedy: dtype="float32" on {layers} {listed}, with which this batch stays finite.'


def _place(origin: Origin) -> str:
    layer = f" in layer '{origin.layer}'" if origin.layer else ""
    if origin.differentiated is None:
        return f"the forward pass, at {origin.op}{layer}"
    return f"the backward pass, at the gradient of {origin.differentiated}{layer}"


def _overflows(origin: Origin) -> bool:
    return values.all_finite([origin.exact_result()])


def _outcome(origin: Origin) -> str:
    subject = "the result" if origin.differentiated is None else f"its {origin.op}"
    if not _overflows(origin):
        return f"{subject} has {_non_finite(origin.result)}"
    largest = float(engine.max(engine.abs(origin.exact_result()), None, False))
    dtype = origin.result.dtype
    return f"{subject} reaches {largest:.3g}, but {dtype} ends at {FORMATS[dtype].largest:.5g}"


def _type(x: Tensor) -> str:
    return f"{x.dtype}[{','.join(map(str, x.shape))}]"


def _non_finite(x: Tensor) -> str:
    counts = {"NaN": values.count(engine.isnan(x)), "infinite": values.count(engine.isinf(x))}
    kinds = " and ".join(f"{n} {kind}" for kind, n in counts.items() if n)
    return f"{kinds} value{'s' * (sum(counts.values()) > 1)}"


def _operand(x: Tensor) -> str:
    words = [_type(x)]
    if bounds := values.finite_bounds(x):
        low, high = bounds
        words.append(f"of {low:.3g}" if low == high else f"from {low:.3g} to {high:.3g}")
    if not values.all_finite([x]):
        words.append(f"with {_non_finite(x)}")
    return " ".join(words)

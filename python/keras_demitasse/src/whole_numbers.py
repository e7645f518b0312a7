"""Ids that arrive as floats, as from a default `Input`, and pass a layer with a 16-bit policy.

Keras casts that layer's inputs to 16 bits, which rounds the ids. So such a tensor remembers what it
was cast from, through the ops that people prepare ids with, and a cast to integers goes back to it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import demitasse._engine as engine
from demitasse._engine import Tensor

Function = Callable[..., Any]

# The functions of `keras.ops.numpy` that pass an origin on.
FOLLOWED = (
    *("reshape", "ravel", "expand_dims", "squeeze", "broadcast_to", "transpose", "swapaxes"),
    *("moveaxis", "flip", "roll", "concatenate", "stack", "hstack", "split", "tile", "repeat"),
    *("pad", "take", "take_along_axis", "copy", "where", "clip", "minimum", "maximum", "round"),
    *("floor", "abs", "absolute", "add", "subtract", "multiply", "mod", "floor_divide"),
)
# An origin keeps the other operands of its ops alive.
_MOST_OPS = 64
# Every whole number up to this one is exact.
LAST_EXACT = {"bfloat16": 256, "float16": 2048}
# Spares programs that never compute in 16 bits the search for origins.
_has_origins = False


class _Origin(NamedTuple):
    """How a tensor would be computed had nothing been rounded. That is done only on demand."""

    compute: Callable[[], Tensor]
    ops: int


def _origin(x: Any) -> _Origin | None:
    return getattr(x, "_origin", None) if type(x) is Tensor else None


def _remember(x: Any, origin: _Origin) -> None:
    if type(x) is Tensor and "float" in x.dtype and _origin(x) is None:
        vars(x)["_origin"] = origin


def note_input(x: Any, result: Tensor, unrounded: Callable[[], Tensor]) -> None:
    """A policy has cast `x`, a layer's input, to `result`."""
    global _has_origins
    if origin := _origin(x):
        _remember(result, origin)
    elif result.dtype in LAST_EXACT and str(x.dtype) not in LAST_EXACT:
        exact = x if type(x) is Tensor else unrounded()
        _remember(result, _Origin(lambda: exact, 0))
        _has_origins = True


def after_cast(x: Tensor, result: Tensor) -> Tensor:
    """What to give for `result`, a cast of `x`."""
    origin = _origin(x) if _has_origins else None
    if origin is None or result.dtype == "bool":
        return result
    if "int" in result.dtype:
        exact = origin.compute()
        whole = engine.cast(exact, result.dtype)
        return engine.where(engine.cast(whole, exact.dtype) == exact, whole, result)
    if result.dtype == x.dtype or result.dtype not in LAST_EXACT:
        _remember(result, origin)
    return result


def followed(op: Function) -> Function:
    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if not _has_origins:
            return result
        operands = [x for given in (*args, *kwargs.values()) for x in _members(given)]
        origins = [origin for x in operands if (origin := _origin(x))]
        if not origins or any(is_rounded(x) for x in operands):
            return result
        if (ops := 1 + sum(origin.ops for origin in origins)) <= _MOST_OPS:
            again = _replay(op, args, kwargs)
            for i, part in enumerate(_members(result)):
                _remember(part, _Origin(functools.partial(_member, again, i), ops))
        return result

    return function


def _members(x: Any) -> Any:
    return x if type(x) in (list, tuple) else (x,)


def _member(compute: Callable[[], Any], position: int) -> Tensor:
    return _members(compute())[position]


def is_rounded(x: Any) -> bool:
    return type(x) is Tensor and x.dtype in LAST_EXACT and _origin(x) is None


def _replay(op: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
    def mapped(function: Function, x: Any) -> Any:
        return type(x)(map(function, x)) if type(x) in (list, tuple) else function(x)

    def exact(x: Any) -> Any:
        return x.compute() if type(x) is _Origin else x

    # Holding origins and not their tensors lets the rounded ones go.
    held = [mapped(lambda x: _origin(x) or x, given) for given in (*args, *kwargs.values())]
    count, names = len(args), list(kwargs)

    def again() -> Any:
        values = [mapped(exact, given) for given in held]
        return op(*values[:count], **dict(zip(names, values[count:], strict=True)))

    return again

"""Loops whose length is known. In a compiled step, a long one is traced once."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import get_stateless_scope
from keras_demitasse.src.convert import Value, axis_index, tensor
from keras_demitasse.src.ops.control_flow import BranchScope, tensors_in, while_loop
from keras_demitasse.src.random_streams import wrap_loop_body

_Function = Callable[..., Any]

# Unrolled steps can be fused with each other, but each takes time to trace.
_LONGEST_UNROLLED = 8


class _Widens(Exception):
    """The body gives a carry of other element types than it took."""

    def __init__(self, dtypes: list[str]) -> None:
        self.dtypes = dtypes


def _traced_scan(f: _Function, init: Any, xs: Any, length: int, reverse: bool) -> tuple[Any, Any]:
    carry, carry_structure = tensors_in(init)
    sequences, structure = tensors_in(xs)
    output_structure: Any = None

    def body(now: list[Tensor], slices: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal output_structure
        scope = BranchScope() if get_stateless_scope() is not None else None
        with scope or contextlib.nullcontext():
            returned, output = f(carry_structure.unflatten(now), structure.unflatten(slices))
        if scope is not None and scope.assigned:
            raise engine.TraceError("The engine cannot see a stateless scope's assignments.")
        following = tensors_in(returned)[0]
        dtypes = [engine.result_type(pair) for pair in zip(now, following, strict=True)]
        if dtypes != [x.dtype for x in now]:
            raise _Widens(dtypes)
        outputs, output_structure = tensors_in(output)
        return _cast(following, dtypes), outputs

    while True:
        try:
            last, stacked = engine.scan(body, carry, sequences, length, reverse)
            return carry_structure.unflatten(last), output_structure.unflatten(stacked)
        except _Widens as wider:
            carry = _cast(carry, wider.dtypes)


def _cast(tensors: list[Tensor], dtypes: list[str]) -> list[Tensor]:
    return [engine.cast(x, dtype) for x, dtype in zip(tensors, dtypes, strict=True)]


def _unrolled_scan(f: _Function, init: Any, xs: Any, length: int, reverse: bool) -> tuple[Any, Any]:
    sequences, structure = tensors_in(xs)
    columns = [engine.unstack(sequence, 0) for sequence in sequences]
    order = -1 if reverse else 1
    leaves, carry_structure = tensors_in(init)
    carry, outputs = carry_structure.unflatten(leaves), []
    for step in range(length)[::order]:
        carry, output = f(carry, structure.unflatten([column[step] for column in columns]))
        outputs.append(output)
    return carry, _stacked(outputs[::order])


def _stacked(nests: Sequence[Any]) -> Any:
    if not nests:
        raise ValueError("Cannot loop over an axis of extent 0: the result would have no type.")
    columns = zip(*(tensors_in(nest)[0] for nest in nests), strict=True)
    return tensors_in(nests[0])[1].unflatten([engine.stack(column, 0) for column in columns])


def scan(
    f: _Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    if not isinstance(unroll, bool) and not (isinstance(unroll, int) and unroll >= 1):
        raise ValueError(f"`unroll` must be an positive integer or boolean. Received: {unroll}")
    if xs is None and length is None:
        raise ValueError("Got no `xs` to scan over and `length` not provided.")
    shapes = [x.shape for x in tensors_in(xs)[0]]
    lengths = {shape[:1] for shape in shapes} | (set() if length is None else {(int(length),)})
    if len(lengths) != 1 or () in lengths:
        raise ValueError(f"scan: the first axes of {shapes} and length={length} do not agree.")
    [(length,)] = lengths
    f = f if unroll is True else wrap_loop_body(f)
    if engine.is_tracing() and unroll is not True and length > _LONGEST_UNROLLED:
        # Unrolled, a body may read values or change its carry's shape. Any real error recurs there.
        with contextlib.suppress(Exception):
            return _traced_scan(f, init, xs, length, reverse)
    return _unrolled_scan(f, init, xs, length, reverse)


def fori_loop(lower: Value, upper: Value, body_fun: _Function, init_val: Any) -> Any:
    if any(isinstance(bound, Tensor) and not bound.has_values for bound in (lower, upper)):
        return while_loop(
            lambda index, _: index < upper,
            lambda index, value: (index + 1, body_fun(index, value)),
            (lower, init_val),
        )[1]
    indices = range(int(lower), int(upper))
    body_fun = wrap_loop_body(body_fun)

    def step(carry: Any, _: None) -> tuple[Any, None]:
        return (carry[0] + 1, body_fun(*carry)), None

    if engine.is_tracing() and len(indices) > _LONGEST_UNROLLED:
        with contextlib.suppress(Exception):
            start = tensor(indices.start), init_val
            return _traced_scan(step, start, None, len(indices), False)[0][1]
    for index in indices:
        init_val = body_fun(index, init_val)
    return init_val


def map(f: _Function, xs: Any) -> Any:
    return scan(lambda _, row: (None, f(row)), None, xs)[1]


def vectorized_map(function: _Function, elements: Any) -> Any:
    return map(function, elements)


def associative_scan(f: _Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Doubles the span that each element covers, so `f` is called log2(length) times."""
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    leaves, structure = tensors_in(elems)
    axis = axis_index("associative_scan", axis, leaves[0].ndim)
    if len({leaf.shape[axis] for leaf in leaves}) > 1:
        raise ValueError(
            "Array inputs to associative_scan must have the same first dimension. Received "
            f"shapes: {[leaf.shape for leaf in leaves]}"
        )

    def part(start: int | None, stop: int | None) -> list[Tensor]:
        bounds = [*[(None, None, 1)] * axis, (start, stop, 1)]
        return [engine.slice(leaf, bounds) for leaf in leaves]

    if reverse:
        leaves = [engine.flip(leaf, [axis]) for leaf in leaves]
    span = 1
    while span < leaves[0].shape[axis]:
        earlier, later = part(None, -span), part(span, None)
        combined = tensors_in(f(structure.unflatten(earlier), structure.unflatten(later)))[0]
        leaves = [
            engine.concatenate(pair, axis) for pair in zip(part(None, span), combined, strict=True)
        ]
        span *= 2
    return structure.unflatten(
        [engine.flip(leaf, [axis]) for leaf in leaves] if reverse else leaves
    )

"""Branches, and loops that a condition ends."""

from collections.abc import Callable, Sequence
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import StatelessScope, get_stateless_scope
from keras_demitasse.src.convert import FLOATS, Value, convert_to_tensor, ints, tensor
from keras_demitasse.src.random_streams import wrap_loop_body
from keras_demitasse.src.structure import flatten

_Function = Callable[..., Any]


def _truth(op: str, value: Value) -> Tensor:
    truth = convert_to_tensor(value, "bool")
    if truth.size != 1:
        raise ValueError(f"{op}: the condition must be a scalar, but has shape {truth.shape}.")
    return engine.reshape(truth, ())


def tensors_in(nest: Any) -> tuple[list[Tensor], Any]:
    leaves, structure = flatten(nest)
    return [tensor(leaf) for leaf in leaves], structure


def _promoted_by(tensors: list[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    """Each float promoted by the float in its place, since the engine wants equal types."""
    promoted = [
        engine.cast(x, engine.result_type([x, other])) if {x.dtype, other.dtype} <= FLOATS else x
        for x, other in zip(tensors, others, strict=False)
    ]
    return promoted + tensors[len(promoted) :]


def _widens(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    return any(
        {x.dtype, other.dtype} <= FLOATS and engine.result_type([x, other]) != x.dtype
        for x, other in zip(tensors, others, strict=False)
    )


def cond(pred: Value, true_fn: _Function, false_fn: _Function) -> Any:
    if type(pred) is not bool:
        pred = _truth("cond", pred)
    if type(pred) is bool or pred.has_values:
        return true_fn() if pred else false_fn()
    if get_stateless_scope() is not None:
        return _stateless_cond(pred, true_fn, false_fn)
    return _traced_cond(pred, true_fn, false_fn, [])


def _traced_cond(pred: Tensor, true_fn: _Function, false_fn: _Function, like: list[Tensor]) -> Any:
    structures: list[Any] = []
    traced: list[list[Tensor]] = []

    def branch(function: _Function) -> list[Tensor]:
        results, structure = tensors_in(function())
        structures.append(structure)
        _check_same_structure(structures[0], structure)
        traced.append(_promoted_by(results, traced[0] if traced else like))
        return traced[-1]

    try:
        results = engine.cond(pred, lambda: branch(true_fn), lambda: branch(false_fn))
    except TypeError:
        if like or len(traced) < 2 or not _widens(*traced):
            raise
        return _traced_cond(pred, true_fn, false_fn, traced[1])  # The first branch must widen.
    return structures[0].unflatten(results)


def _check_same_structure(first: Any, second: Any) -> None:
    if first != second:
        raise ValueError(f"cond: the branches return different structures: {first} and {second}.")


class BranchScope(StatelessScope):
    """A copy of the current stateless scope, which notes the variables assigned in it."""

    def __init__(self) -> None:
        super().__init__()
        outer = get_stateless_scope()
        self.state_mapping = dict(outer.state_mapping)
        self.collect_losses, self.losses = outer.collect_losses, outer.losses
        self.assigned: dict[int, Any] = {}

    def add_update(self, update: tuple[Any, Tensor]) -> None:
        super().add_update(update)
        self.assigned[id(update[0])] = update[0]

    def value_of(self, variable: Any) -> Tensor:
        value = self.get_current_value(variable)
        value = variable.stored_value if value is None else value
        return convert_to_tensor(variable if value is None else value, variable.stored_dtype)


def _stateless_cond(pred: Tensor, true_fn: _Function, false_fn: _Function) -> Any:
    """The engine cannot see a stateless scope's assignments, so both branches run."""
    with BranchScope() as true_scope:
        if_true, structure = tensors_in(true_fn())
    with BranchScope() as false_scope:
        if_false, false_structure = tensors_in(false_fn())
    _check_same_structure(structure, false_structure)
    for variable in (true_scope.assigned | false_scope.assigned).values():
        chosen = engine.where(pred, true_scope.value_of(variable), false_scope.value_of(variable))
        variable.assign(chosen)
    return structure.unflatten(
        [engine.where(pred, a, b) for a, b in zip(if_true, if_false, strict=True)]
    )


def switch(index: Value, branches: Sequence[_Function], *operands: Any) -> Any:
    index = tensor(index)

    def from_branch(first: int) -> Any:
        if first == len(branches) - 1:
            return branches[first](*operands)
        return cond(
            index <= first, lambda: branches[first](*operands), lambda: from_branch(first + 1)
        )

    return from_branch(0)


def while_loop(
    cond: _Function, body: _Function, loop_vars: Any, maximum_iterations: Value | None = None
) -> Any:
    cond, body = wrap_loop_body(cond), wrap_loop_body(body)
    several = isinstance(loop_vars, (tuple, list))
    state, structure = tensors_in(tuple(loop_vars) if several else (loop_vars,))

    limit = maximum_iterations
    is_known = limit is not None and (not isinstance(limit, Tensor) or limit.has_values)

    # The engine's state is a count of iterations and then the loop's own.
    def proceed(now: list[Tensor]) -> Tensor:
        truth = _truth("while_loop", cond(*structure.unflatten(now[1:])))
        return truth if limit is None or is_known else truth & (now[0] < limit)

    def advance(now: list[Tensor]) -> list[Tensor]:
        latest[:] = _promoted_by(tensors_in(body(*structure.unflatten(now[1:])))[0], now[1:])
        return [now[0] + 1, *latest]

    latest: list[Tensor] = []
    bound = ints(limit)[0] if is_known else None
    while True:
        try:
            final = engine.while_loop(proceed, advance, [tensor(0), *state], bound)
            break
        except TypeError:
            if not engine.is_tracing() or not _widens(state, latest):
                raise
            state = _promoted_by(state, latest)
    result = structure.unflatten(final[1:])
    return result if several else result[0]

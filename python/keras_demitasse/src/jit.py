"""Compiling a user's function, such as the step of a hand-written training loop."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import interrupts, retraces
from keras_demitasse.src.batches import Signature
from keras_demitasse.src.compat import attributes, layers, scopes
from keras_demitasse.src.compat.names import (
    KerasVariable,
    get_stateless_scope,
    set_keras_mask,
)
from keras_demitasse.src.convert import convert_to_complex, tensor
from keras_demitasse.src.guards.guard_set import GuardSet
from keras_demitasse.src.parallel import layouts, ranks
from keras_demitasse.src.parallel.feed import is_same_on_all_ranks
from keras_demitasse.src.programs import Compiled, Programs
from keras_demitasse.src.retraces import Change
from keras_demitasse.src.structure import Results, flatten


def _is_data(leaf: Any) -> bool:
    return hasattr(leaf, "__array__") and not isinstance(leaf, KerasVariable)


class _Fixed:
    """An argument that a program is specialised to, compared by value if it can be hashed."""

    def __init__(self, value: Any) -> None:
        self.value = value  # Keeps its id from being used again.
        by_value = isinstance(value, Hashable) and not isinstance(value, KerasVariable)
        # By `==`, the two zeros are one value, and a NaN is always new.
        key = value.hex() if isinstance(value, float) else value if by_value else id(value)
        self._key = (type(value), key)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fixed) and self._key == other._key


class _Key(NamedTuple):
    structure: Any
    fixed: tuple[_Fixed | None, ...]  # For each leaf; None for data.
    masked: tuple[int, ...]  # The leaves whose masks follow the data.
    signature: Signature
    parallel: bool
    surroundings: Hashable


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    name = f"The function '{getattr(function, '__name__', type(function).__name__)}'"
    programs = Programs(name, functools.partial(_compare, function))

    def compile_for(key: _Key) -> Compiled:
        results, guards = Results(), GuardSet()

        def trace(tensors: list[Tensor]) -> list[Tensor]:
            remaining = iter(tensors)
            leaves = [next(remaining) if x is None else x.value for x in key.fixed]
            for position, mask in zip(key.masked, remaining, strict=True):
                set_keras_mask(leaves[position], mask)
            args, kwargs = key.structure.unflatten(leaves)
            with interrupts.never_swallowed():
                return results.take(function(*args, **kwargs))

        with attributes.record_guards(guards):
            program = engine.Program(trace, key.signature, key.parallel)
        return Compiled(program, results, guards)

    def call(*args: Any, **kwargs: Any) -> Any:
        # In a stateless scope, a program would keep the tensors that stand in for variables now.
        if engine.is_recording() or get_stateless_scope() is not None:
            return function(*args, **kwargs)
        leaves, structure = flatten((args, kwargs))
        data, fixed, masks = [], list[_Fixed | None](), {}
        for position, leaf in enumerate(leaves):
            if type(leaf) is Tensor:
                if (mask := layers.mask_of(leaf)) is not None:
                    masks[position] = tensor(mask)
            elif not _is_data(leaf):
                fixed.append(_Fixed(leaf))
                continue
            elif type(leaf) is np.ndarray and leaf.dtype.kind == "c":
                leaves[position] = convert_to_complex(leaf)
                args, kwargs = structure.unflatten(leaves)
                return call(*args, **kwargs)
            data.append(tensor(leaf))
            fixed.append(None)
        data += masks.values()
        signature = tuple([(x.dtype, x.shape) for x in data])
        parallel = layouts.shares_batches()
        key = _Key(structure, tuple(fixed), tuple(masks), signature, parallel, _surroundings())
        found = programs.get(key, compile_for, key)
        # After the trace, which may turn out to be one for each replica.
        if parallel and ranks.may_pass_different_batches() and not is_same_on_all_ranks(data):
            raise ValueError(
                f"{name} needs the whole batch on every rank, but their arguments differ. To train "
                "on shards, write it as a model's `train_step` and call `fit` or `train_on_batch`, "
                "or loop over a strategy's `distribute_datasets_from_function`."
            )
        return found.results.rebuild(found.program(data))

    return call


def _surroundings() -> Hashable:
    """What a layer that calls the function passes on to the layers and variables inside it."""
    if (passed := scopes.passed_on_by_layers()) is None:
        return None
    dtype, options = passed
    return dtype, *[(name, _Fixed(value)) for name, value in options.items()]


def _compare(function: Callable[..., Any], before: _Key, after: _Key) -> Change:
    if before.structure != after.structure or before.masked != after.masked:
        return retraces.change_of_structure(before.structure, after.structure)
    names = _names_of_leaves(function, after.structure)
    for name, old, new in zip(names, before.fixed, after.fixed, strict=True):
        if old != new:
            values = ["a tensor" if x is None else x.value for x in (old, new)]
            is_number = isinstance(values[1], (int, float))
            remedy = "Pass a number as an array, which is data." if is_number else "Reuse one."
            return Change(name, values[0], values[1], remedy)
    names = [name for name, x in zip(names, after.fixed, strict=True) if x is None]
    return retraces.change_of_data(names, before.signature, after.signature) or Change(
        "the distribution, or the layer that calls it", None, None, ""
    )


def _names_of_leaves(function: Callable[..., Any], structure: Any) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    positional = {i: p.name for i, p in enumerate(parameters) if p.kind <= p.POSITIONAL_OR_KEYWORD}
    return [
        f"the argument `{positional.get(first, first)}{''.join(f'[{key!r}]' for key in rest)}`"
        for _, first, *rest in structure.paths()
    ]

"""Compiling a function that runs replicas, together with its cross-replica code."""

import collections
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import demitasse._engine as engine
from keras_demitasse.src import jit, pipelines, retraces
from keras_demitasse.src.compat import attributes
from keras_demitasse.src.compat.names import get_stateless_scope
from keras_demitasse.src.guards.guard_set import GuardSet
from keras_demitasse.src.programs import Compiled, Programs
from keras_demitasse.src.replicas import context
from keras_demitasse.src.replicas.context import NeedsEagerCaller, NeedsReplicas, Phase, ReplicaSet
from keras_demitasse.src.replicas.program import CallTypes, ReplicaProgram, VariablePlan
from keras_demitasse.src.replicas.tracing import (
    ArgumentTypes,
    describe_arguments,
    split_nest,
    trace_groups,
)
from keras_demitasse.src.structure import Results, flatten_whole

# It is the same on all ranks, since they compile together.
_serials = itertools.count(1)


class _Key(NamedTuple):
    shared: ArgumentTypes
    local: tuple[ArgumentTypes, ...]
    # A trace may depend on the shapes of the other ranks' arguments.
    rank_hashes: tuple[int, ...]
    # It rises when a program that this process has must not be used.
    generation: int = 0


class ReplicatedFunction:
    """All ranks trace at the same calls, since they compare their traces."""

    def __init__(self, replicas: ReplicaSet, function: Callable[..., Any], name: str) -> None:
        self.replicas, self._function, self._name = replicas, function, name
        self._programs = Programs(name, _compare_keys)
        self._generations: collections.Counter[_Key] = collections.Counter()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        nest, distributed = split_nest((args, kwargs))
        nests = [[x.local[i] for x in distributed] for i in range(len(self.replicas.local_ids))]
        if any(map(pipelines.is_theirs, flatten_whole((nest, nests))[0])):
            raise engine.TraceError("An argument holds strings, or is ragged or sparse.")
        shared_types, shared = describe_arguments(nest)
        local_types, local = zip(*map(describe_arguments, nests), strict=True)
        hashes: list[int] = []
        if self.replicas.spans_ranks:
            engine.announce("a step of replicas", b"", False)
            hashes = engine.gather_numbers(hash((shared_types, local_types)))
        program = self._get_program(_Key(shared_types, local_types, tuple(hashes)))
        return program.run(shared, list(local))

    def _get_program(self, key: _Key) -> Any:
        if self.replicas.spans_ranks:
            found: Any = self._programs.find(self._add_generation(key))
            serials = engine.gather_numbers(found.program.serial if found else 0)
            if found is not None and len(set(serials)) > 1:
                self._generations[key] += 1
        while True:
            program: Any = self._programs.get(self._add_generation(key), self._compile, key).program
            if not program.is_stale():
                return program
            self._generations[key] += 1

    def _add_generation(self, key: _Key) -> _Key:
        return key._replace(generation=self._generations[key])

    def _compile(self, key: _Key) -> Compiled:
        types, guards = CallTypes(key.shared, key.local), GuardSet()
        with attributes.record_guards(guards):
            while True:
                groups = trace_groups(
                    self.replicas,
                    self._function,
                    types.shared,
                    types.groups,
                    types.group_by_replica,
                )
                plan = VariablePlan(self.replicas, groups, types)
                is_stale = any(x.copies for group in groups for x in group.uncopied_records)
                if not any(engine.gather_numbers(is_stale)):
                    break
        program: Any = ReplicaProgram(self.replicas, groups, types, plan, next(_serials))
        return Compiled(program, Results(), guards)


def _compare_keys(before: _Key, after: _Key) -> retraces.Change:
    for old, new in zip((before.shared, *before.local), (after.shared, *after.local), strict=True):
        if old.structure != new.structure:
            return retraces.change_of_structure(old.structure, new.structure)
        names = [f"tensor argument {index}" for index in range(len(new.signature))]
        if change := retraces.change_of_data(names, old.signature, new.signature):
            return change
        for first, second in zip(old.constants, new.constants, strict=True):
            if first is not None and second is not None and first != second:
                remedy = "Pass a number as a tensor, and reuse any other object."
                return retraces.Change("an argument", first.value, second.value, remedy)
    is_of_shape = before.rank_hashes != after.rank_hashes
    return retraces.Change("the step of another replica", None, None, "", is_of_shape)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `jit.compiled`, for a function that may turn out to run replicas."""
    name = f"The function '{getattr(function, '__name__', type(function).__name__)}'"
    for_one_replica = jit.compiled(function)
    replicated: ReplicatedFunction | None = None
    has_eager_caller = False

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal replicated, has_eager_caller
        if context.get_execution() is not None or has_eager_caller:
            return function(*args, **kwargs)
        try:
            if replicated is None:
                return for_one_replica(*args, **kwargs)
            if engine.is_recording() or get_stateless_scope() is not None:
                return function(*args, **kwargs)
            return replicated(*args, **kwargs)
        except NeedsReplicas as signal:
            frame = context.get_frame()
            if engine.is_recording() or (frame and frame.phase is Phase.GLOBAL_BATCH):
                raise  # The enclosing function or step is the one to trace again.
            if replicated and replicated.replicas is signal.replicas:
                raise
            replicated = ReplicatedFunction(signal.replicas, function, name)
        except NeedsEagerCaller:
            if engine.is_recording():
                raise
            has_eager_caller = True
        return call(*args, **kwargs)

    return call

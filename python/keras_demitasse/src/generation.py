"""A language model's `generate_step` as one program, in which a prompt costs its own length."""

import contextlib
import warnings
from typing import Any, NamedTuple

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import interrupts, prompts, retraces
from keras_demitasse.src.batches import Signature
from keras_demitasse.src.callers import user_level
from keras_demitasse.src.compat import attributes, layers
from keras_demitasse.src.compat.names import get_stateless_scope
from keras_demitasse.src.convert import tensor
from keras_demitasse.src.guards.guard_set import GuardSet
from keras_demitasse.src.programs import Compiled, Programs
from keras_demitasse.src.structure import Results, flatten


class _Key(NamedTuple):
    structure: Any
    signature: Signature
    stop_token_ids: tuple[int, ...] | None
    in_chunks: bool


class Generation:
    """Takes the place of `generate_step`. Under MPI, each process generates for itself."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._programs = Programs(f"`generate` of model '{model.name}'", _compare)
        self._traceable = self._in_chunks = True

    def __call__(self, inputs: Any, stop_token_ids: Any = None) -> Any:
        model = self._model
        is_nested = engine.is_recording() or get_stateless_scope() is not None
        if model.run_eagerly or is_nested or not self._traceable:
            return model.generate_step(inputs, stop_token_ids)
        leaves, structure = flatten(inputs)
        tensors = [tensor(leaf) for leaf in leaves]
        stops = None if stop_token_ids is None else tuple(map(int, stop_token_ids))
        signature = tuple([(x.dtype, x.shape) for x in tensors])
        key = _Key(structure, signature, stops, self._in_chunks)
        try:
            compiled = self._programs.get(key, self._compile, key)
        except engine.TraceError as error:
            self._traceable = False
            warnings.warn(
                f"`generate` of model '{model.name}' cannot be compiled, so it runs one op at a "
                "time, which is much slower. Its Python code, or its sampler's, needs the value of "
                f"a tensor. `run_eagerly=True` silences this warning. The cause: {error}",
                stacklevel=user_level(),
            )
            return model.generate_step(inputs, stop_token_ids)
        try:
            return compiled.results.rebuild(compiled.program(tensors))
        except engine.Halted:
            if not key.in_chunks:
                raise
        self._in_chunks = False
        warnings.warn(
            f"The hidden states of model '{model.name}' depend on where a call with its cache "
            "begins, which is probably a fault of that model. `generate` keeps to its results, so "
            "every prompt will cost as much as one of `max_length`.",
            stacklevel=user_level(),
        )
        return self(inputs, stop_token_ids)

    def _compile(self, key: _Key) -> Compiled:
        self._programs.drop_stale()  # As after `quantize`, which resets only Keras's own functions.
        results, guards = Results(), GuardSet()

        def trace(tensors: list[Tensor]) -> list[Tensor]:
            inputs = key.structure.unflatten(tensors)
            reading = (
                prompts.read_in_chunks(self._model, inputs)
                if key.in_chunks
                else contextlib.nullcontext()
            )
            with interrupts.never_swallowed(), reading:
                return results.take(self._model.generate_step(inputs, key.stop_token_ids))

        try:
            with attributes.record_guards(guards):
                program = engine.Program(trace, key.signature, loops_long=True)
        finally:
            layers.clear_losses(self._model)
        return Compiled(program, results, guards)


def _compare(before: _Key, after: _Key) -> retraces.Change:
    if before.structure != after.structure:
        return retraces.change_of_structure(before.structure, after.structure)
    if before.stop_token_ids != after.stop_token_ids:
        return retraces.Change("`stop_token_ids`", before.stop_token_ids, after.stop_token_ids, "")
    names = ["an input"] * len(after.signature)
    return retraces.change_of_data(names, before.signature, after.signature) or retraces.Change(
        "the way that the prompt is read", None, None, ""
    )

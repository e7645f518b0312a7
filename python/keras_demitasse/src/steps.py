"""Running a model's `train_step`, `test_step` or `predict_step` as one engine program."""

import functools
import warnings
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import checks, interrupts, random_streams, retraces
from keras_demitasse.src.batches import Batch, Signature, names_of_leaves
from keras_demitasse.src.cells import undone_on_error
from keras_demitasse.src.compat import attributes, layers
from keras_demitasse.src.guards.guard_set import GuardSet
from keras_demitasse.src.parallel import layouts
from keras_demitasse.src.programs import Compiled, Programs
from keras_demitasse.src.structure import Results

# The structure and signature of a batch, and whether it is shared out.
_Key = tuple[Any, Signature, bool]


class Step:
    """A step function of `model`, compiled on first use for each signature of its data."""

    def __init__(self, model: Any, method: str) -> None:
        self._model = model
        self._method = method
        self._programs = Programs(f"`{method}` of model '{model.name}'", _compare)
        self._parallel = False
        self._traceable = True
        self._random_streams = random_streams.FunctionStreams()

    def __call__(self, batch: Batch) -> Any:
        self._parallel = layouts.shares_batches()
        try:
            return self._run(batch)
        except engine.Halted:
            pass  # Handled outside, so that the traceback and its tensors are let go.
        self._model._watchdog.explain_halt(
            self._model, self._function, batch.whole(), self._compiles()
        )
        return self._run(batch)

    def _run(self, batch: Batch) -> Any:
        compiled = self._compiled_for(batch) if self._compiles() else None
        if compiled is None:
            return self._run_eagerly(batch.whole())
        return compiled.results.rebuild(compiled.program(batch.tensors))

    def is_compiled_for(self, batch: Batch) -> bool:
        """Whether calling it on `batch` would run no Python of the model's."""
        return self._compiles() and self._programs.find(self._key(batch)) is not None

    def send(self, batch: Batch) -> None:
        """Copies a later batch to the device, if its program exists. Any thread may call this."""
        if compiled := self._programs.find(self._key(batch)):
            compiled.program.send(batch.tensors)

    def _function(self, data: Any) -> Any:
        step = getattr(self._model, self._method)
        if self._model.run_eagerly:
            return step(data)
        return random_streams.call_as_graph(self._random_streams, step, data)

    def _compiles(self) -> bool:
        return self._traceable and not self._model.run_eagerly

    def _key(self, batch: Batch) -> _Key:
        return batch.structure, batch.signature, self._parallel

    def _compiled_for(self, batch: Batch) -> Compiled | None:
        try:
            return self._programs.get(self._key(batch), self._compile, batch)
        except engine.TraceError as error:
            self._traceable = False
            warnings.warn(
                f"A step of model '{self._model.name}' cannot be compiled, so it runs one op at a "
                "time, which is slower. Its Python code needs the value of a tensor; `keras.ops."
                "cond` or `keras.ops.where` may do instead, and `run_eagerly=True` silences this "
                f"warning. The cause: {error}",
                stacklevel=2,
            )
            return None

    def _compile(self, batch: Batch) -> Compiled:
        results, guards = Results(), GuardSet()

        def trace(tensors: list[Tensor]) -> list[Tensor]:
            return results.take(self._checked(batch.structure.unflatten(tensors)))

        try:
            with attributes.record_guards(guards):
                program = engine.Program(trace, batch.signature, self._parallel)
        finally:
            layers.clear_losses(self._model)  # They are traced tensors, which mean nothing now.
        layouts.check_weights(self._model)
        return Compiled(program, results, guards)

    def _checked(self, data: Any) -> Any:
        check = functools.partial(self._model._watchdog.check, self._model)
        with interrupts.never_swallowed(), checks.checked_by(check):
            return self._function(data)

    def _run_eagerly(self, batch: Batch) -> Any:
        results = Results()
        with undone_on_error():  # As a program changes nothing unless it finishes.
            return results.rebuild(results.take(self._checked(batch.data)))


class TrainStep(Step):
    def __call__(self, batch: Batch) -> Any:
        self._model._watchdog.follow_loss_scale(
            self._model, self._function, batch, self._compiles()
        )
        return super().__call__(batch)


def _compare(before: _Key, after: _Key) -> retraces.Change:
    if before[0] != after[0]:
        return retraces.change_of_structure(before[0], after[0])
    names = [f"`{name}`" for name in names_of_leaves(after[0])]
    return retraces.change_of_data(names, before[1], after[1]) or retraces.Change(
        "the distribution", None, None, ""
    )

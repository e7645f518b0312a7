"""Steps that look text and categories up on the host, and then run compiled."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import host, steps
from keras_demitasse.src.batches import Batch
from keras_demitasse.src.compat import attributes, layers
from keras_demitasse.src.compat.names import StatelessScope, tree
from keras_demitasse.src.guards.guard_set import GuardSet
from keras_demitasse.src.structure import texts_in, with_texts

# A wide table has a lookup for each column, and each shape of batch has its own.
_MOST_LOOKUPS = 4096


class _Answered(NamedTuple):
    data: Any
    answers: list[Any]


class _Lookup(NamedTuple):
    question: host.Question
    # Computes those of its arguments that are traced tensors.
    program: engine.Program | None

    def answer(self, batch: Batch) -> Any:
        computed = iter(self.program(batch.tensors) if self.program else ())
        leaves = [next(computed) if _is_traced(x) else x for x in self.question.leaves]
        args, kwargs = with_texts(self.question.structure.unflatten(leaves), batch.structure)
        return self.question.function(*args, **kwargs)


def _is_traced(x: Any) -> bool:
    return type(x) is Tensor and not x.has_values


class Step(steps.Step):
    def __init__(self, model: Any, method: str) -> None:
        super().__init__(model, method)
        self._asks = False
        # For a batch with the answers so far: the next lookup, if there is one.
        self._lookups: dict[Hashable, tuple[_Lookup | None, GuardSet]] = {}

    def __call__(self, batch: Batch) -> Any:
        if not self._asks and not texts_in(batch.structure):
            with contextlib.suppress(host.Question):
                return super().__call__(batch)
        self._asks = True
        batch = self._with_answers(batch.whole())
        return with_texts(super().__call__(batch), batch.structure)

    def is_compiled_for(self, batch: Batch) -> bool:
        return not self._asks and super().is_compiled_for(batch)

    def _function(self, data: Any) -> Any:
        return self._run_on(data, may_ask=not self._asks)

    def _run_on(self, data: Any, may_ask: bool) -> Any:
        data, answers = data if type(data) is _Answered else (data, [])
        if self._asks and not engine.is_tracing():
            data = tree.map_structure(lambda x: x.value if type(x) is host.Text else x, data)
        with host.answering(answers, may_ask):
            return super()._function(data)

    def _with_answers(self, batch: Batch) -> Batch:
        answered = _Answered(batch.data, [])
        while self._compiles() and (lookup := self._next_lookup(batch)):
            answered.answers.append(lookup.answer(batch))
            batch = Batch(answered)
        return batch

    def _next_lookup(self, batch: Batch) -> _Lookup | None:
        key = batch.structure, batch.signature
        known = self._lookups.get(key)
        if known is None or known[1].find_failed():
            if len(self._lookups) >= _MOST_LOOKUPS:
                self._lookups.clear()
            guards = GuardSet()
            with attributes.record_guards(guards):
                known = self._find_lookup(batch), guards
            self._lookups[key] = known
        return known[0]

    def _find_lookup(self, batch: Batch) -> _Lookup | None:
        questions: list[host.Question] = []

        def until_question(tensors: list[Tensor]) -> list[Tensor]:
            try:
                self._run_on(batch.structure.unflatten(tensors), may_ask=True)
            except host.Question as question:
                questions.append(question.with_traceback(None))
                return list(filter(_is_traced, question.leaves))
            finally:
                layers.clear_losses(self._model)
            return []

        try:
            if not engine.infer_types(until_question, batch.signature):
                return _Lookup(questions[0], None) if questions else None
            return _Lookup(questions[0], engine.Program(_pure(until_question), batch.signature))
        except engine.TraceError:
            return None  # The step's own trace meets the same, and says so.


def _pure(function: Callable[[list[Tensor]], list[Tensor]]) -> Callable[..., list[Tensor]]:
    """What comes before a lookup runs again in the step, and changes its variables there."""

    def without_assignments(tensors: list[Tensor]) -> list[Tensor]:
        with StatelessScope():
            return function(tensors)

    return without_assignments


class TrainStep(Step, steps.TrainStep):
    pass

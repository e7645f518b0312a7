"""`tf.GradientTape` and `tf.autodiff.ForwardAccumulator`."""

import contextlib
import enum
import math
from collections.abc import Iterator
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import checks, pipelines, tapes
from keras_demitasse.src.compat.names import KerasVariable, tree
from keras_demitasse.src.convert import FLOATS, Value, choice, convert_to_numpy
from keras_demitasse.src.structure import flatten, flatten_whole
from keras_demitasse.tf import custom_gradient, dispatch
from keras_demitasse.tf.values import tensor


class UnconnectedGradients(enum.StrEnum):
    NONE = "none"
    ZERO = "zero"


class _Tape(tapes.Tape):
    """A batch from `tf.data` is TensorFlow's, and so is what Python's operators make of it.

    If one is watched, a tape of TensorFlow's follows it up to where it becomes a tensor of ours.
    """

    def __init__(self, watches_trainable: bool) -> None:
        super().__init__(watches_trainable)
        self._theirs: Any = None
        self._imports: dict[int, Any] = {}
        self.subgraph_results: dict[int, Tensor] = {}

    def watch(self, source: Any) -> None:
        if pipelines.is_theirs(source) and not self.watches(source):
            if self._theirs is None:
                self._theirs = dispatch.real("GradientTape")(persistent=True)
                self._theirs.__enter__()
            self._theirs.watch(source)
        super().watch(source)

    def imported(self, source: Any, value: Tensor) -> Tensor:
        if self._theirs is None or value.dtype not in FLOATS:
            return value
        self._imports[id(source)] = source
        return self._enter(source, value)

    def __enter__(self) -> "_Tape":
        if self._theirs is not None:
            self._theirs.__enter__()
        super().__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        if self._theirs is not None:
            self._theirs.__exit__(*error)

    def chained(
        self, targets: list[Any], cotangents: list[Tensor], sources: list[Any]
    ) -> list[Any]:
        own = {id(x) for x in sources}
        derived = [x for x in self._imports.values() if id(x) not in own]
        # A target of TensorFlow's never became ours.
        ends = [
            pair for pair in zip(targets, cotangents, strict=True) if type(pair[0]) is not Tensor
        ]
        kept = [i for i, x in enumerate(targets) if type(x) is Tensor]
        found = self.gradients(
            [targets[i] for i in kept], [cotangents[i] for i in kept], [*sources, *derived]
        )
        ends += [
            (x, g) for x, g in zip(derived, found[len(sources) :], strict=True) if g is not None
        ]
        for i, source in enumerate(sources):
            if ends and self._theirs is not None and pipelines.is_theirs(source):
                found[i] = self._add_theirs(found[i], ends, source)
            elif found[i] is None and not any(source is y for y in targets):
                self._check_unconnected(source)
        return found[: len(sources)]

    def _check_unconnected(self, source: Any) -> None:
        """Raises if TensorFlow may have a gradient for `source`, which has none here."""
        if id(source) not in self.subgraph_results or not self.sources or self.watches(source):
            return
        if self.gradients([source], [engine.ones_like(source)], [source])[0] is None:
            raise NotImplementedError(
                f"GradientTape: the source {source.dtype}{list(source.shape)} is a result of a "
                "`tf.function`, a branch or a loop, and depends on nothing that the tape watches. "
                "Call `tape.watch` on it before its first use."
            )

    def _add_theirs(self, total: Tensor | None, ends: list[Any], source: Any) -> Tensor | None:
        convert = dispatch.real("convert_to_tensor")
        seeds = [convert(convert_to_numpy(tensor(gradient, x.dtype))) for x, gradient in ends]
        part = self._theirs.gradient([x for x, _ in ends], source, seeds)
        if part is None:
            return total
        return tensor(convert(part)) if total is None else total + tensor(convert(part))


def note_subgraph_results(results: Any) -> Any:
    """Returns `results`, which a `tf.function`, or a branch or a loop inside one, has computed."""
    for tape in tapes.list_open_tapes():
        if isinstance(tape, _Tape):
            leaves = [x for x in flatten_whole(results)[0] if type(x) is Tensor]
            tape.subgraph_results.update((id(x), x) for x in leaves if x.dtype in FLOATS)
    return results


class GradientTape:
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if pipelines.is_traced():
            raise NotImplementedError(
                "A `tf.GradientTape` cannot record inside `tf.data`, where TensorFlow computes. "
                "Take the gradient in the training step instead."
            )
        return super().__new__(cls)

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watches_trainable = persistent, watch_accessed_variables
        self._tape: _Tape | None = _Tape(watch_accessed_variables)
        self._last_variables: tuple[Any, ...] = ()

    def __enter__(self) -> "GradientTape":
        self._tape = self._tape or _Tape(self._watches_trainable)
        self._tape.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        if self._tape is not None and self._tape.is_open:
            self._tape.__exit__(*error)

    def watch(self, tensor: Any) -> None:
        for source in _checked("watch", flatten_whole(tensor)[0]):
            self._unspent().watch(source)

    def watched_variables(self) -> tuple[Any, ...]:
        sources = self._tape.sources if self._tape else self._last_variables
        return tuple(x for x in sources if isinstance(x, KerasVariable))

    def reset(self) -> None:
        self.__exit__(None, None, None)
        self._tape = None
        self.__enter__()

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        if not self._unspent().is_open:
            raise RuntimeError("Trying to stop recording a tape which is not recording.")
        self.__exit__(None, None, None)
        try:
            yield
        finally:
            self.__enter__()

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = UnconnectedGradients.NONE,
    ) -> Any:
        if target is None:
            raise TypeError("GradientTape.gradient: the target is None.")
        leaves, structure = flatten_whole(sources)
        targets = self._convert_targets(flatten(target)[0])
        given = (
            [None] * len(targets) if output_gradients is None else tree.flatten(output_gradients)
        )
        if len(given) != len(targets):
            raise ValueError(f"There are {len(given)} output gradients for {len(targets)} targets.")
        cotangents = [_cotangent(y, seed) for y, seed in zip(targets, given, strict=True)]
        found = self._spent().chained(targets, cotangents, _checked("gradient", leaves))
        for index, source in enumerate(leaves):
            # In TensorFlow, a target is its own source even if the tape has not recorded it.
            seeds = [g for y, g in zip(targets, cotangents, strict=True) if y is source]
            if found[index] is None and seeds and source.dtype.is_floating:
                found[index] = sum(seeds[1:], seeds[0])
        is_loss = len(targets) == 1 and type(targets[0]) is Tensor and targets[0].size == 1
        if is_loss and all(isinstance(x, KerasVariable) for x in leaves):
            checks.submit(targets[0], found)
        pairs = zip(found, leaves, strict=True)
        return structure.unflatten([_filled(g, (), x, unconnected_gradients) for g, x in pairs])

    def jacobian(
        self,
        target: Value,
        sources: Any,
        unconnected_gradients: str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        leaves, structure = flatten_whole(sources)
        [y] = self._convert_targets([target])
        shape = tuple(y.shape)
        rows = self._rows(y, 0, _checked("jacobian", leaves))
        return structure.unflatten(
            _filled(
                None if g is None else g.reshape(shape + g.shape[1:]),
                shape,
                x,
                unconnected_gradients,
            )
            for g, x in zip(rows, leaves, strict=True)
        )

    def batch_jacobian(
        self,
        target: Value,
        source: Value,
        unconnected_gradients: str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        [y] = self._convert_targets([target])
        if min(len(y.shape), len(source.shape)) < 2 or y.shape[0] != source.shape[0]:
            raise ValueError(f"batch_jacobian: {y.shape} and {source.shape} are not of one batch.")
        [rows] = self._rows(y, 1, _checked("batch_jacobian", [source]))
        rows = _filled(rows, (tensor(y)[0].size,), source, unconnected_gradients)
        shape = [*y.shape, *source.shape[1:]]
        return None if rows is None else engine.reshape(engine.swapaxes(rows, 0, 1), shape)

    def _rows(self, y: Any, batch_axes: int, sources: list[Any]) -> list[Any]:
        """A backward pass for each element of `y`, which the rows of a batch share."""
        tape, ones, shape = self._spent(), _cotangent(y, None), tuple(y.shape)[batch_axes:]
        count = math.prod(shape)
        if count == 0:
            found = tape.chained([y], [ones], sources)
            return [None if x is None else engine.full([0, *x.shape], 0, x.dtype) for x in found]
        indices = engine.reshape(engine.iota([count], 0, "int32"), shape)
        passes = [
            tape.chained([y], [ones * engine.equal(indices, i)], sources) for i in range(count)
        ]
        return [None if x[0] is None else engine.stack(x, 0) for x in zip(*passes, strict=True)]

    def _convert_targets(self, targets: list[Any]) -> list[Any]:
        """The tape must record the read of a variable that is a target itself."""
        tape = self._unspent()
        must_open = not tape.is_open and any(
            isinstance(x, KerasVariable) and tape.watches(x) for x in targets
        )
        with tape if must_open else contextlib.nullcontext():
            return [x if pipelines.is_theirs(x) else tensor(x) for x in targets]

    def _unspent(self) -> _Tape:
        if self._tape is None:
            raise RuntimeError(
                "A non-persistent GradientTape can only be used to compute one set of gradients "
                "(or jacobians). Pass `persistent=True`."
            )
        return self._tape

    def _spent(self) -> _Tape:
        tape = self._unspent()
        if not self._persistent:
            self.__exit__(None, None, None)
            self._last_variables, self._tape = self.watched_variables(), None
        return tape


class ForwardAccumulator:
    """A backward pass is linear in its cotangents, so its gradient is the forward derivative."""

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._primals, structure = flatten_whole(primals)
        if len({*map(id, self._primals)}) != len(self._primals):
            raise ValueError("ForwardAccumulator: a tensor occurs more than once in `primals`.")
        pairs = zip(structure.flatten_up_to(tangents), self._primals, strict=True)
        self._tangents = [tensor(tangent, primal.dtype) for tangent, primal in pairs]
        self._tape = GradientTape(persistent=True, watch_accessed_variables=False)
        self._enclosing_tapes: list[tapes.Tape] = []

    def __enter__(self) -> "ForwardAccumulator":
        self._enclosing_tapes = tapes.list_open_tapes()
        self._tape.__enter__().watch(self._primals)
        return self

    def __exit__(self, *error: object) -> None:
        self._tape.__exit__(*error)

    def jvp(self, primals: Any, unconnected_gradients: str = UnconnectedGradients.NONE) -> Any:
        # TensorFlow computes it in the forward pass, so the tapes of that time must record it.
        with contextlib.ExitStack() as stack:
            for tape in self._enclosing_tapes:
                if not tape.is_open:
                    stack.enter_context(tape)
            return self._compute_jvp(primals, unconnected_gradients)

    def _compute_jvp(self, primals: Any, unconnected_gradients: str) -> Any:
        targets, structure = flatten_whole(primals)
        cotangents = [engine.zeros_like(tensor(target)) for target in targets]
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(cotangents)
            gradients = self._tape.gradient(targets, self._primals, cotangents)
        indices = [index for index, gradient in enumerate(gradients) if gradient is not None]
        return structure.unflatten(
            tape.gradient(
                [gradients[index] for index in indices],
                cotangents,
                [self._tangents[index] for index in indices],
                unconnected_gradients,
            )
        )


def _checked(method: str, sources: list[Any]) -> list[Any]:
    for x in sources:
        if pipelines.is_theirs(x) and not pipelines.is_dense(x):
            raise NotImplementedError(
                f"Demitasse lacks `GradientTape.{method}` for a {type(x).__name__}."
            )
        if not isinstance(x, (Tensor, KerasVariable)) and not pipelines.is_theirs(x):
            raise TypeError(
                f"GradientTape.{method}: expected real tensors or variables, not a "
                f"{type(x).__name__}. `tf.convert_to_tensor` makes a tensor of an array."
            )
    return sources


def _cotangent(y: Any, given: Value) -> Tensor:
    dtype = y.dtype.name if y.dtype.is_floating else "float32"
    if given is None:
        return engine.full(list(y.shape), 1, dtype)
    return engine.broadcast_to(tensor(given, dtype), list(y.shape))


def _filled(gradient: Any, leading: tuple[int, ...], source: Any, unconnected: str) -> Any:
    fills = choice("gradient", "unconnected_gradients", unconnected, {"none": False, "zero": True})
    if gradient is None and fills:
        return engine.full([*leading, *source.shape], 0, source.dtype.name)
    return gradient


NAMES: dict[str, Any] = {
    "GradientTape autodiff.GradientTape": GradientTape,
    "autodiff.ForwardAccumulator": ForwardAccumulator,
    "UnconnectedGradients": UnconnectedGradients,
    "custom_gradient": custom_gradient.custom_gradient,
    "grad_pass_through": custom_gradient.grad_pass_through,
}

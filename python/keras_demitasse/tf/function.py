"""`tf.function`, which is `demitasse.jit` for as long as the function can be traced."""

import contextlib
import contextvars
import functools
import inspect
import io
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipelines, random_streams, references, tapes
from keras_demitasse.src.callers import user_level
from keras_demitasse.src.compat.keras_2 import eager_functions
from keras_demitasse.src.compat.names import KerasTensor, KerasVariable
from keras_demitasse.src.convert import FLOATS, NotReal, any_tensor, is_complex
from keras_demitasse.src.guards import observer
from keras_demitasse.src.parallel.feed import SharedDataset
from keras_demitasse.src.random_streams import FunctionStreams
from keras_demitasse.src.replicas.function import compiled
from keras_demitasse.src.structure import flatten_whole
from keras_demitasse.tf import dispatch, graph_loops, signatures
from keras_demitasse.tf.concrete import Concrete as Concrete
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.tape import note_subgraph_results
from keras_demitasse.tf.values import tensor
from keras_demitasse.tf.variables import MadeInTrace

# `model.step.get_concrete_function` is looked up on the function, which is not told of `model`.
_last_owner: contextvars.ContextVar[Any] = contextvars.ContextVar("owner", default=lambda: None)


graph_loops.install()


class _Imports(tapes.Listener):
    """A tensor of TensorFlow's that does not outlive the trace was computed for this call alone."""

    def __init__(self) -> None:
        self._sources: list[weakref.ref[Any]] = []

    def imported(self, source: Any, value: Tensor) -> Tensor:
        if isinstance(source, dispatch.real("Variable")):
            raise engine.TraceError("It reads a variable that a library made with TensorFlow.")
        self._sources.append(weakref.ref(source))
        return value

    def check(self) -> None:
        observer.drop_temporaries()  # Guards keep the objects that the trace has read alive.
        if any(source() is None for source in self._sources):
            raise engine.TraceError(
                "It uses a tensor that TensorFlow itself computes at each call."
            )


def _is_stream(x: Any) -> bool:
    tf = pipelines.tensorflow()
    is_dataset = tf is not None and isinstance(x, (tf.data.Dataset, SharedDataset))
    return is_dataset or (isinstance(x, Iterator) and not isinstance(x, io.IOBase))


class Function:
    def __init__(
        self, python_function: Op, input_signature: Any = None, reduce_retracing: bool = False
    ) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self.input_signature = python_function, input_signature
        self._traces = 0
        self._traceable = True
        code = getattr(python_function, "__code__", None)
        is_plain = code is not None and not inspect.ismethod(python_function)
        self._is_method = is_plain and python_function.__code__.co_varnames[:1] == ("self",)
        # By the id of a method's object: the signatures that were asked for, and those of calls.
        self._asked: dict[int, dict[str, Concrete]] = {}
        self._called: dict[int, dict[str, Any]] = {}
        self._graphs = signatures.GraphCache(reduce_retracing)
        self._compiled = self._compile(self._get_streams)
        # For calls from a function that is not compiled. Each call site has streams of its own,
        # which are copied to and from those of these programs.
        self._callee_streams = FunctionStreams()
        self._compiled_callee = self._compile(lambda args, kwargs: self._callee_streams)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        self._is_method = True
        if instance is None:
            return self
        _last_owner.set(
            weakref.ref(instance) if hasattr(instance, "__weakref__") else lambda: instance
        )
        return types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if pipelines.is_traced():
            return self._call_in_pipeline(*dispatch.for_tensorflow((args, kwargs)))
        if self.input_signature is not None:
            args, kwargs = signatures.convert_arguments(
                self.python_function, self._list_specs(), args, kwargs
            )
        leaves, structure = flatten_whole((args, kwargs))
        if any(isinstance(x, KerasTensor) for x in leaves):
            return self.python_function(*args, **kwargs)
        args, kwargs = structure.unflatten(map(_as_argument, leaves))
        if eager_functions.are_enabled():
            return _as_result(self.python_function(*args, **kwargs))
        if engine.is_recording() or engine.is_tracing():
            args, kwargs = _alias_arguments(args, kwargs)
        streams = random_streams.get_callee_streams(self)
        if self._traceable and not engine.is_recording():
            try:
                if any(map(pipelines.is_theirs, flatten_whole((args, kwargs))[0])):
                    raise engine.TraceError("An argument holds strings, or is ragged or sparse.")
                return note_subgraph_results(self._call_compiled(streams, args, kwargs))
            except MadeInTrace:
                pass
            except engine.TraceError as error:
                self._give_up(error)
        streams = streams or self._get_streams(args, kwargs)
        result = random_streams.call_as_graph(streams, self.python_function, *args, **kwargs)
        return note_subgraph_results(_as_result(result, leaves))

    __call__.__module__ = dispatch.LEFT_BY_AUTOGRAPH

    def experimental_get_tracing_count(self) -> int:
        return self._traces

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> Concrete:
        owner = _last_owner.get()() if self._is_method else None
        function = self if owner is None else types.MethodType(self, owner)
        bound = inspect.signature(function).bind_partial(*args, **kwargs)
        signature = self.input_signature or keras.tree.map_structure(_as_spec, list(bound.args))
        key = f"{signature!r}{bound.kwargs or ''}"
        concrete = Concrete(function, signature, bound.kwargs)
        return self._asked.setdefault(id(owner), {}).setdefault(key, concrete)

    def versions(self, owner: Any, with_calls: bool) -> list[Concrete]:
        function = self if owner is None else types.MethodType(self, owner)
        if self.input_signature:
            return [Concrete(function, self.input_signature)]
        called = self._called.get(id(owner), {}) if with_calls else {}
        versions = {key: Concrete(function, signature) for key, signature in called.items()}
        return list((self._asked.get(id(owner), {}) | versions).values())

    def _note_call(self, args: tuple[Any, ...]) -> None:
        owner, data = (args[0], args[1:]) if self._is_method else (None, args)
        if not data or not all(type(x) is Tensor or _lists_numbers(x) for x in data):
            return
        with contextlib.suppress(ValueError):  # The list is ragged.
            signature = [_as_spec(tensor(x)) for x in data]
            self._called.setdefault(id(owner), {})[repr(signature)] = signature

    def _list_specs(self) -> list[Any]:
        return [*[None] * self._is_method, *(self.input_signature or ())]

    def _get_streams(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FunctionStreams:
        if self.input_signature is not None:
            args, kwargs = args[: self._is_method], {}
        return self._graphs.get_streams(args, kwargs)

    def _compile(self, get_streams: Callable[[Any, Any], FunctionStreams]) -> Op:
        @functools.wraps(self.python_function, updated=())
        def traced(*args: Any, **kwargs: Any) -> Any:
            streams = get_streams(args, kwargs)
            if not engine.is_tracing():
                return random_streams.call_as_graph(streams, self.python_function, *args, **kwargs)
            self._traces += 1
            if not kwargs:
                self._note_call(args)
            return random_streams.call_as_graph(streams, self._trace, args, kwargs)

        return compiled(traced)

    def _call_compiled(
        self, streams: FunctionStreams | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if streams is None:
            return self._compiled(*args, **kwargs)
        self._callee_streams.copy_from(streams)
        result = self._compiled_callee(*args, **kwargs)
        streams.copy_from(self._callee_streams)
        return result

    def _call_in_pipeline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = self.python_function
        if self._is_method and args:
            function, args = types.MethodType(function, args[0]), args[1:]
        return dispatch.real("function")(function, self.input_signature)(*args, **kwargs)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        roots = [self.python_function, *args, *kwargs.values()]
        values = [*flatten_whole((args, kwargs))[0], *references.find_reachable_values(roots)]
        # That search leaves the attributes of layers out.
        names = getattr(getattr(self.python_function, "__code__", None), "co_names", ())
        owners = [
            x
            for x in (*values, getattr(self.python_function, "__self__", None))
            if isinstance(x, keras.Layer)
        ]
        values += [vars(owner).get(name) for owner in owners for name in names]
        if any(map(_is_stream, values)):
            raise engine.TraceError("It reads a data set or an iterator, which is Python's work.")
        with tapes.heard_by(imports := _Imports()):
            result = _as_result(self.python_function(*args, **kwargs))
        imports.check()
        return result

    def _give_up(self, error: Exception) -> None:
        self._traceable = False
        name = getattr(self, "__name__", type(self.python_function).__name__)
        warnings.warn(
            f"The `tf.function` '{name}' cannot be compiled, so it runs one op at a time, which is "
            "slower; the functions that it calls are still compiled. If its Python code branches "
            "on a tensor, `tf.cond`, `tf.where` or `tf.while_loop` may do instead. "
            f"The cause: {error}",
            stacklevel=user_level(),
        )


def _lists_numbers(x: Any) -> bool:
    return type(x) is list and {*map(type, flatten_whole(x)[0])} <= {float, int}


def _as_spec(x: Any) -> Any:
    if not hasattr(x, "__array__"):
        return x
    x = _as_argument(x)
    return keras.InputSpec(dtype=x.dtype.name, shape=tuple(x.shape))


def _as_argument(x: Any) -> Any:
    is_data = hasattr(x, "__array__") or pipelines.is_theirs(x)
    if type(x) is Tensor or not is_data or isinstance(x, KerasVariable):
        return x
    try:
        return tensor(x)
    except (NotReal, engine.TraceError):
        return any_tensor(x) if is_complex(x) or pipelines.holds_text(x) else x


def _alias_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """To a tape in an inlined function, a parameter is distinct from the caller's tensor."""
    leaves, structure = flatten_whole((args, kwargs))
    return structure.unflatten(
        tapes.make_alias(x) if type(x) is Tensor and x.dtype in FLOATS else x for x in leaves
    )


def _as_result(result: Any, arguments: Sequence[Any] = ()) -> Any:
    """One of `arguments` that is returned becomes a new tensor, which has its own gradient."""
    leaves, structure = flatten_whole(result)
    argument_ids = {id(x) for x in arguments if type(x) is Tensor}
    leaves = [tapes.make_alias(x) if id(x) in argument_ids else x for x in leaves]
    return structure.unflatten(
        _as_argument(tensor(x) if isinstance(x, (int, float, KerasVariable)) else x) for x in leaves
    )


def function(
    func: Op | None = None,
    input_signature: Any = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
) -> Any:
    """The unused arguments tell TensorFlow how to trace and compile, and change no result."""
    signatures.check_input_signature(input_signature)
    decorate = functools.partial(
        Function,
        input_signature=input_signature,
        reduce_retracing=bool(reduce_retracing or experimental_relax_shapes),
    )
    return decorate if func is None else decorate(func)


NAMES: dict[str, Any] = {
    "function": function,
    "config.functions_run_eagerly config.experimental_functions_run_eagerly": (
        eager_functions.are_enabled
    ),
    "config.run_functions_eagerly config.experimental_run_functions_eagerly": (
        eager_functions.set_enabled
    ),
}

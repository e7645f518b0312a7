"""Who computes a call of `tf`: the engine, Keras's graph of layers, or TensorFlow itself."""

import functools
import importlib
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

import keras

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import host, pipelines, tapes
from keras_demitasse.src.compat import scopes
from keras_demitasse.src.compat.names import KerasTensor, KerasVariable
from keras_demitasse.src.complex_tensor import ComplexTensor
from keras_demitasse.src.convert import FLOATS, NotReal, convert_to_numpy, is_complex
from keras_demitasse.src.structure import flatten_whole
from keras_demitasse.tf.table import COMPLEX_OPS, Lacking, Op
from keras_demitasse.tf.types import DType
from keras_demitasse.tf.values import convert_complex_arguments

# These compute on a model's tensors. The other modules serve input, output and bookkeeping.
_NUMERIC = ("", "linalg", "math", "nn", "signal")
_ANOTHER_STRING_FOLLOWS = (
    *("random.split", "scatter_nd"),
    *(f"tensor_scatter_nd_{name}" for name in ("add", "max", "min", "sub")),
)
_MAY_RETURN_OPERAND = ("cast", "convert_to_tensor", "math.add_n", "nn.dropout")
_WAY_ROUND = (
    "Write it with other `tf` ops or `keras.ops`, or move it into the `tf.data` pipeline. If no "
    "gradient needs to pass, `tf.numpy_function` can compute it."
)

# AutoGraph rewrites the functions that a pipeline calls, unless they are of this module.
LEFT_BY_AUTOGRAPH = "tensorflow"
# Each function that has been handed out, by its path.
FUNCTIONS: dict[str, Op] = {}
# Each is called with the path and the result of an op.
RESULT_HOOKS: list[Callable[[str, Any], None]] = []


def has_tensorflow() -> bool:
    return pipelines.tensorflow() is not None or importlib.util.find_spec("tensorflow") is not None


def real(path: str) -> Any:
    if not has_tensorflow():
        raise AttributeError(
            f"`tf.{path}` is not among the names that Demitasse has. If it reads or prepares data, "
            "run `pip install tensorflow-cpu`. If it is an op of the model, write it with other "
            "`tf` ops or `keras.ops`."
        )
    tf = importlib.import_module("tensorflow")
    return functools.reduce(getattr, path.split("."), tf) if path else tf


def for_tensorflow(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(for_tensorflow, x))
    if type(x) is dict:
        return {key: for_tensorflow(value) for key, value in x.items()}
    if type(x) is DType:
        return real("as_dtype")(x.name)
    if isinstance(
        x, KerasVariable
    ):  # An array adapts, as `iterations` must to be a summary's step.
        return real("convert_to_tensor")(x) if pipelines.is_traced() else convert_to_numpy(x)
    is_ours = isinstance(x, (Tensor, ComplexTensor))
    return real("convert_to_tensor")(convert_to_numpy(x)) if is_ours else x


def call_real(path: str, *args: Any, **kwargs: Any) -> Any:
    return real(path)(*for_tensorflow(args), **for_tensorflow(kwargs))


@keras.saving.register_keras_serializable("demitasse")
class TFOp(keras.Operation):
    """An op that was applied to a `keras.Input`, or to what a layer made of one."""

    def __init__(self, path: str, name: str | None = None) -> None:
        super().__init__(name=name)
        self.path = path

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return FUNCTIONS[self.path](*args, **kwargs)


def _is_symbolic(values: Any) -> bool:
    for x in values:
        if isinstance(x, KerasTensor):
            return True
        # A long list holds data.
        if isinstance(x, (list, tuple)) and len(x) < 1000 and _is_symbolic(x):
            return True
    return False


def _published(path: str, function: Op) -> Op:
    function.__name__ = function.__qualname__ = path.rpartition(".")[2]
    function.__module__ = LEFT_BY_AUTOGRAPH
    FUNCTIONS[path] = function
    return keras.saving.register_keras_serializable("tf", path)(function)


def _position_of_name(op: Op) -> int | None:
    """In TensorFlow, `name` follows the other parameters."""
    kinds = [x.kind for x in inspect.signature(op).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return None
    return sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)


def on_engine(path: str, op: Op) -> Op:
    name_at = None if path in _ANOTHER_STRING_FOLLOWS else _position_of_name(op)
    separating_op = tapes.returning_new_tensors(op)
    may_return_operand = path in _MAY_RETURN_OPERAND

    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> Any:
        if pipelines.is_traced():
            return call_real(path, *args, **kwargs)
        kwargs.pop("name", None)
        if len(args) - 1 == name_at and isinstance(args[-1], str):
            args = args[:-1]
        if _is_symbolic(args) or _is_symbolic(kwargs.values()):
            return TFOp(path).symbolic_call(*args, **kwargs)
        try:
            is_plain = may_return_operand and not (args and isinstance(args[0], KerasVariable))
            result = (op if is_plain else separating_op)(*args, **kwargs)
        except Lacking as lacking:
            label = f"`tf.{path}` with {lacking}"
        except NotReal:
            label = f"`tf.{path}` for anything but dense tensors of real numbers"
            if path in COMPLEX_OPS and any(map(is_complex, (*args, *kwargs.values()))):
                args, kwargs = convert_complex_arguments((args, kwargs))
                return COMPLEX_OPS[path](*args, **kwargs)
        except (TypeError, ValueError) as error:
            error.add_note(f"It was raised by `tf.{path}`.")
            raise
        else:
            for hook in RESULT_HOOKS:
                hook(path, result)
            return result
        if not has_tensorflow():
            raise NotImplementedError(f"Demitasse lacks {label}. {_WAY_ROUND}")
        return _call_outside(path, label, args, kwargs)

    return _published(path, function)


def passed_through(path: str) -> Op:
    @functools.wraps(real(path), updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if pipelines.is_traced():
            return call_real(path, *args, **kwargs)
        if _is_symbolic(args) or _is_symbolic(kwargs.values()):
            return TFOp(path).symbolic_call(*args, **kwargs)
        return _call_outside(path, f"`tf.{path}`", args, kwargs)

    return _published(path, function)


def _call_outside(path: str, label: str, args: Any, kwargs: Any) -> Any:
    """TensorFlow may compute what is neither frozen into a step nor cut off from a gradient."""
    if not engine.is_recording():
        return call_real(path, *args, **kwargs)
    leaves = [
        part
        for x in flatten_whole((args, kwargs))[0]
        for part in ((x.real, x.imag) if type(x) is ComplexTensor else (x,))
    ]
    tensors = [x.value if isinstance(x, KerasVariable) else x for x in leaves]
    varies = any(type(x) is Tensor and x.dtype in FLOATS and engine.is_recorded(x) for x in tensors)
    lacking = NotImplementedError(f"Demitasse lacks {label}. {_WAY_ROUND}")
    if engine.is_tracing():
        if any(type(x) is host.Text for x in leaves) and not varies:
            return host.call(functools.partial(call_real, path), *args, **kwargs)
        if varies and path.rpartition(".")[0] in _NUMERIC and not scopes.infers_shapes():
            raise lacking
        if not scopes.infers_shapes() or any(map(host.is_unknown, tensors)):
            raise engine.TraceError(f"TensorFlow computes {label}, and needs values for that.")
    result = call_real(path, *args, **kwargs)
    dtypes = [x.dtype for x in flatten_whole(result)[0] if pipelines.is_theirs(x)]
    if varies and any(dtype.is_floating or dtype.is_complex for dtype in dtypes):
        raise lacking
    return result

"""The module `tf`. Importing this also gives tensors and Keras the habits that scripts expect."""

import contextlib
import functools
import inspect
import logging
import types
from typing import Any, NamedTuple, NoReturn

import keras

import demitasse._engine as engine
from keras_demitasse.src import foreign, pipelines
from keras_demitasse.src.compat import keras_2
from keras_demitasse.src.ops import core
from keras_demitasse.tf import (
    checkpoints,
    control,
    debugging,
    devices,
    dispatch,
    distribute,
    function,
    generator,
    legacy_backend,
    nest,
    saved_model,
    tape,
    tensors,
    variables,
)
from keras_demitasse.tf import types as tf_types
from keras_demitasse.tf.ops import (  # noqa: F401
    arrays,
    augmentation,
    casts,
    convolution,
    creation,
    elementwise,
    image,
    indexing,
    linalg,
    nn,
    norms,
    random,
    reductions,
    sampled,
    segments,
    signal,
    sorting,
)
from keras_demitasse.tf.table import OPS

# The release whose results the ops are held to.
VERSION = "2.22.1"
# TensorFlow's own would look for machines, or take over the model.
_CLOSED = ("distribute", "tpu", "experimental.dtensor", "compat.v1.distribute", "compat.v1.tpu")


class Namespace(types.ModuleType):
    """What it lacks is TensorFlow's."""

    def __init__(self, path: str) -> None:
        super().__init__(f"tensorflow.{path}" if path else "tensorflow")
        self._prefix = f"{path}." if path else ""

    def __getattr__(self, name: str) -> Any:
        path = self._prefix + name
        if name.startswith("__"):
            raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")
        if f"{path}.".startswith(tuple(f"{closed}." for closed in _CLOSED)):
            raise AttributeError(
                f"Demitasse has no `tf.{path}`. Use `tf.distribute.MirroredStrategy`, which shares "
                "each batch among the ranks or devices that there are."
            )
        found = dispatch.real(path)
        if inspect.ismodule(found):
            found = Namespace(path)
        elif inspect.isfunction(found):
            found = dispatch.passed_through(path)
        setattr(self, name, found)
        return found


class _Spec(NamedTuple):
    """Enough for an `input_signature`. Pipelines need TensorFlow's own."""

    shape: Any
    dtype: Any = tf_types.DTYPES["float32"]
    name: str | None = None


def _no_graph_gradients(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("Demitasse lacks `tf.gradients`. Use a `tf.GradientTape`.")


def _scope(path: str, ours: Any) -> Any:
    def enter(*args: Any, **kwargs: Any) -> Any:
        return dispatch.real(path)(*args, **kwargs) if pipelines.is_traced() else ours(*args)

    return enter


_NAMES: dict[str, Any] = {
    **{f"{name} dtypes.{name}": dtype for name, dtype in tf_types.NAMED.items()},
    **nest.NAMES,
    **{name: getattr(keras, name) for name in ("initializers", "losses", "metrics", "optimizers")},
    **devices.NAMES,
    **distribute.NAMES,
    "__version__ version.VERSION": VERSION,
    "keras compat.v1.keras": keras,
    "newaxis": None,
    "DType dtypes.DType": tf_types.DType,
    "as_dtype dtypes.as_dtype": tf_types.as_dtype,
    "Tensor": tensors.AnyTensor,
    "TensorShape": tf_types.AnyTensorShape,
    **({} if dispatch.has_tensorflow() else {"TensorSpec": _Spec}),
    **control.NAMES,
    "is_tensor": tensors.is_tensor,
    **variables.NAMES,
    **tape.NAMES,
    "recompute_grad": core.remat,
    "gradients compat.v1.gradients": _no_graph_gradients,
    **function.NAMES,
    "autograph.experimental.do_not_convert": lambda func=None: func or (lambda func: func),
    "executing_eagerly": lambda: not engine.is_tracing() and not pipelines.is_traced(),
    "inside_function": lambda: engine.is_tracing() or pipelines.is_traced(),
    "init_scope": _scope("init_scope", engine.EagerScope),
    "name_scope": _scope("name_scope", lambda name="": contextlib.nullcontext(name)),
    "control_dependencies": _scope("control_dependencies", contextlib.nullcontext),
    "get_logger": functools.partial(logging.getLogger, "tensorflow"),
    "image.ResizeMethod": image.ResizeMethod,
    **random.NAMES,
    **generator.NAMES,
    "saved_model.save": saved_model.save,
    **checkpoints.NAMES,
}


def _assemble() -> Any:
    root = Namespace("")
    functions = OPS | control.FUNCTIONS | debugging.FUNCTIONS
    on_engine = {names: dispatch.on_engine(names.split()[0], op) for names, op in functions.items()}
    for names, value in (on_engine | _NAMES | {"compat.v2": root}).items():
        for path in names.split():
            *modules, name = path.split(".")
            owner = root
            for depth, module in enumerate(modules, 1):
                owner = vars(owner).setdefault(module, Namespace(".".join(modules[:depth])))
            setattr(owner, name, value)
    return root


tf = _assemble()
foreign.is_replaced = True
tensors.install()
keras_2.install(legacy_backend.tensorflow_for(tf), legacy_backend.REPLACED, random.set_seed)

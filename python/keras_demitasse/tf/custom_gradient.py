"""`tf.custom_gradient` and `tf.grad_pass_through`."""

import functools
import inspect
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipelines, tapes
from keras_demitasse.src.compat.names import KerasVariable, tree
from keras_demitasse.src.convert import FLOATS
from keras_demitasse.src.structure import flatten
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.values import tensor


class _VariableReads(tapes.Listener):
    def __init__(self) -> None:
        self.variables_by_id: dict[int, Any] = {}

    def read(self, variable: Any, value: Tensor) -> Tensor:
        if variable.trainable and value.dtype in FLOATS:
            self.variables_by_id[id(variable)] = variable
        return value


def custom_gradient(f: Op | None = None) -> Any:
    if f is None:
        return custom_gradient
    name = getattr(f, "__name__", type(f).__name__)

    @functools.wraps(f)
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        if pipelines.is_traced():
            return f(*args, **kwargs)[0]
        leaves, structure = flatten(args)
        leaves = [_convert_argument(x) for x in leaves]
        with tapes.heard_by(reads := _VariableReads()):
            output, gradient_function = f(*structure.unflatten(leaves), **kwargs)
        argument_ids = {*map(id, leaves), *map(id, flatten(kwargs)[0])}
        variables = [x for key, x in reads.variables_by_id.items() if key not in argument_ids]
        if variables and not _takes_variables(gradient_function):
            raise TypeError(
                f"custom_gradient: '{name}' reads {[v.path for v in variables]}, so its "
                "gradient function must take the keyword argument `variables`."
            )
        is_input = [isinstance(x, (Tensor, KerasVariable)) for x in leaves] + [True] * len(
            variables
        )

        def backward(cotangents: list[Tensor]) -> list[Tensor | None]:
            options = {"variables": variables} if variables else {}
            gradients = tree.flatten(gradient_function(*cotangents, **options))
            if len(gradients) == len(is_input):  # TensorFlow counts arguments such as strings too.
                gradients = [x for x, keeps in zip(gradients, is_input, strict=True) if keeps]
            return [None if gradient is None else _densify(gradient) for gradient in gradients]

        inputs = [x for x, keeps in zip(leaves + variables, is_input, strict=True) if keeps]
        outputs, output_structure = flatten(output)
        if not engine.is_recording():  # A tape that is stopped may have recorded an output.
            return output_structure.unflatten([tapes.make_alias(tensor(x)) for x in outputs])
        return output_structure.unflatten(
            engine.with_deferred_gradient([*map(tensor, outputs)], [*map(tensor, inputs)], backward)
        )

    return with_gradient


def _convert_argument(x: Any) -> Any:
    is_data = hasattr(x, "__array__") or isinstance(x, (int, float))
    return tensor(x) if is_data and not isinstance(x, KerasVariable) else x


def _densify(gradient: Any) -> Tensor:
    if type(gradient).__name__ != "IndexedSlices":
        return tensor(gradient)
    indices = tensor(gradient.indices)[:, None]
    return dispatch.FUNCTIONS["scatter_nd"](indices, gradient.values, gradient.dense_shape)


def _takes_variables(function: Op) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(x.name == "variables" or x.kind is x.VAR_KEYWORD for x in parameters)


def grad_pass_through(f: Op) -> Op:
    def pass_gradients(*cotangents: Tensor, variables: Any = ()) -> Any:
        return cotangents, [None] * len(variables)

    @functools.wraps(f)
    def forward(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs), pass_gradients

    return custom_gradient(forward)

"""Keras 2 saved an operator or a `tf` op on a model's symbolic tensors as a layer."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import keras

RELIES_ON = {"layers.layer:Layer": ["_allow_non_tensor_positional_args"]}

# The names under which Keras 2 recorded operators and the functions that TensorFlow 1 also had.
_ALIASES = {
    "__operators__.add": "math.add",
    "compat.v1.floor_div": "math.floordiv",
    "__operators__.eq": "math.equal",
    "__operators__.ne": "math.not_equal",
}
# TensorFlow 1's parameters that later versions removed or renamed.
_REMOVED_PARAMETERS = {
    "dim": "axis",
    "dimension": "axis",
    "squeeze_dims": "axis",
    "keep_dims": "keepdims",
    "reduction_indices": "axis",
    "validate_indices": None,
    "optimize": None,
}


def _get_item(x: Any, slice_spec: Any, var: None = None) -> Any:
    def create_index(key: Any) -> Any:
        if not isinstance(key, dict):
            return key
        bounds = (key["start"], key["stop"], key["step"])
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))

    is_tuple = isinstance(slice_spec, list | tuple)
    return x[tuple(map(create_index, slice_spec)) if is_tuple else create_index(slice_spec)]


@functools.cache
def find_function(name: str) -> Callable[..., Any]:
    if name == "__operators__.getitem":
        return _get_item
    # Most programs never load such a file, so the table of `tf` ops is imported on demand.
    from keras_demitasse.tf.saved_ops import find_op

    function = find_op(_ALIASES.get(name, name).removeprefix("compat.v1."))
    if function is None:
        raise ValueError(
            f"The file applies `tf.{name}` between its layers, which cannot be loaded. "
            "Build the model with its script under `demitasse run`, and call `load_weights`."
        )
    return function


def _apply(name: str, operand: Any, options: dict[str, Any]) -> Any:
    if name.startswith("__operators__.") and "other" in options:
        options = {"y": options["other"]}
    for old_name, new_name in _REMOVED_PARAMETERS.items():
        if (value := options.pop(old_name, None)) is not None and new_name is not None:
            options[new_name] = value
    return find_function(name)(operand, **options)


def _evaluate(expression: Any, inputs: Any) -> Any:
    if isinstance(expression, list | tuple):
        return [_evaluate(item, inputs) for item in expression]
    if not isinstance(expression, dict):
        return expression
    if expression.get("class_name") == "__ellipsis__":
        return ...
    if "input_index" in expression:
        return inputs[expression["input_index"]]
    values = {key: _evaluate(item, inputs) for key, item in expression.items()}
    if "function" in values:
        return _apply(values["function"], values["operand"], values["options"])
    return values


@keras.saving.register_keras_serializable("demitasse")
class OldOp(keras.layers.Layer):
    """Computes `tf.<function>(operand, **options)`.

    In `operand` and `options`, `{"input_index": i}` is element `i` of the list `x`, and a dict with
    this layer's three keys is a nested op. Without `operand`, the operands are `x` and `y`.
    """

    def __init__(
        self, function: str, options: dict[str, Any], operand: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self._allow_non_tensor_positional_args = True
        # Untracked, because Keras would replace the containers.
        expression = {"function": function, "operand": operand, "options": options}
        self.__dict__.update(expression=expression)

    def call(self, x: Any, y: Any = None) -> Any:
        if self.expression["operand"] is not None:
            return _evaluate(self.expression, x)
        options = _evaluate(self.expression["options"], ()) | ({} if y is None else {"y": y})
        return _apply(self.expression["function"], x, options)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | copy.deepcopy(self.expression)

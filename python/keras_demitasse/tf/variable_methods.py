"""The methods of `tf.Variable` that every variable gains, a layer's weights too."""

from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Combine, Tensor
from keras_demitasse.src import tapes
from keras_demitasse.src.compat.names import KerasVariable
from keras_demitasse.src.complex_tensor import PARTS
from keras_demitasse.src.convert import FLOATS, Value, any_tensor
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.types import TensorShape
from keras_demitasse.tf.values import tensor

_get_item = KerasVariable.__getitem__


def convert_shape(shape: Any) -> TensorShape | None:
    """None if the rank is unknown."""
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    return TensorShape(
        [shape] if isinstance(shape, int) else [x if x is None else int(x) for x in shape]
    )


def check_shape(declared: TensorShape | None, actual: Any) -> None:
    if declared is not None:
        declared.assert_is_compatible_with(actual)


def convert_update(variable: Any, value: Value) -> Any:
    """`value` for an update of `variable`. A float tensor keeps its dtype, to be rounded once."""
    dtype = variable.dtype
    if dtype in tuple(PARTS):
        return any_tensor(value, dtype)
    if dtype in FLOATS:
        return value if type(value) is Tensor and value.dtype in FLOATS else tensor(value, dtype)
    return convert_exactly(value, dtype, f"Variable '{variable.path}'")


def convert_exactly(value: Value, dtype: Any, owner: str) -> Tensor:
    """As in TensorFlow, only a NumPy array of floats converts to integers implicitly."""
    result = tensor(value, dtype)
    if result.dtype in FLOATS or not result.size or isinstance(value, (np.ndarray, np.generic)):
        return result
    if (own_dtype := tensor(value).dtype) in FLOATS:
        raise TypeError(
            f"{owner} has dtype {result.dtype}, so it cannot take {own_dtype} values. Convert them "
            "with `tf.cast`."
        )
    return result


def _scatter(variable: Any, indices: list[Tensor], updates: Tensor, kind: str) -> Any:
    """`indices` has one tensor for each of the variable's leading axes."""
    value = tensor(variable)
    # The engine would count a negative index from the end.
    indices = [engine.where(x < 0, -1 - n, x) for x, n in zip(indices, value.shape, strict=False)]
    if kind == "div":
        divisors = engine.scatter(engine.ones_like(value), indices, updates, Combine.MULTIPLY, 0)
        if value.dtype in FLOATS:
            result = engine.divide(value, divisors)
        else:
            result = (
                engine.floor_divide(engine.abs(value), engine.abs(divisors))
                * engine.sign(value)
                * engine.sign(divisors)
            )
    else:
        result = engine.scatter(
            value, indices, -updates if kind == "sub" else updates, _COMBINES[kind], 0
        )
    variable.assign(result)
    return variable


_COMBINES = {
    "update": Combine.REPLACE,
    "add": Combine.ADD,
    "sub": Combine.ADD,
    "mul": Combine.MULTIPLY,
    "max": Combine.MAX,
    "min": Combine.MIN,
}


def _check_update_shape(variable: Any, updates: Tensor, expected: tuple[int, ...]) -> None:
    if tuple(updates.shape) != expected:
        raise ValueError(
            f"A scatter into variable '{variable.path}' of shape {tuple(variable.shape)} expects "
            f"updates of shape {expected}, got {tuple(updates.shape)}."
        )


def _make_scatter_nd(kind: str) -> Op:
    def scatter_nd(variable: Any, indices: Value, updates: Value, name: Any = None) -> Any:
        indices, updates = tensor(indices), convert_update(variable, updates)
        indices = indices[:, None] if indices.ndim == 1 else indices
        expected = (*indices.shape[:-1], *variable.shape[indices.shape[-1] :])
        _check_update_shape(variable, updates, expected)
        return _scatter(variable, engine.unstack(indices, -1), updates, kind)

    return scatter_nd


def _make_scatter(kind: str, is_batched: bool = False) -> Op:
    def scatter(
        variable: Any, sparse_delta: Any, use_locking: Any = False, name: Any = None
    ) -> Any:
        indices = tensor(sparse_delta.indices)
        updates = convert_update(variable, sparse_delta.values)
        batch_axes = range(indices.ndim - 1 if is_batched else 0)
        if updates.ndim:
            expected = (*indices.shape, *variable.shape[len(batch_axes) + 1 :])
            _check_update_shape(variable, updates, expected)
        batch_indices = [engine.iota(indices.shape, axis, "int32") for axis in batch_axes]
        return _scatter(variable, [*batch_indices, indices], updates, kind)

    return scatter


def _slice_variable(variable: Any, key: Any) -> Any:
    def assign(value: Value, name: Any = None) -> Any:
        flat = engine.ravel(tensor(variable))
        indices = engine.reshape(engine.iota([flat.size], 0, "int32"), variable.shape)[key]
        updates = convert_update(variable, value)
        result = engine.scatter(flat, [indices], updates, Combine.REPLACE, 0)
        variable.assign(engine.reshape(result, variable.shape))
        return variable

    part = _get_item(variable, key)
    if type(part) is Tensor:
        vars(part)["assign"] = assign
    return part


def _read_value(variable: Any) -> Any:
    value = variable.value
    return tapes.make_alias(value) if type(value) is Tensor else value


METHODS: dict[str, Any] = {
    "read_value": _read_value,
    "sparse_read": lambda x, indices, name=None: dispatch.FUNCTIONS["gather"](x, indices),
    "gather_nd": lambda x, indices, name=None: dispatch.FUNCTIONS["gather_nd"](x, indices),
    **{f"scatter_{kind}": _make_scatter(kind) for kind in (*_COMBINES, "div")},
    **{f"scatter_nd_{kind}": _make_scatter_nd(kind) for kind in _COMBINES if kind != "mul"},
    "batch_scatter_update": _make_scatter("update", is_batched=True),
    "__getitem__": _slice_variable,
    "__format__": lambda x, spec: format(x.value, spec) if spec else repr(x),
}

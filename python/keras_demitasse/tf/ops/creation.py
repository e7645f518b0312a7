"""Making tensors, and converting other values to them."""

import math
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import convert
from keras_demitasse.src.complex_tensor import PARTS
from keras_demitasse.src.convert import FLOATS, Ints, Value, widened
from keras_demitasse.src.host import Text
from keras_demitasse.src.ops import core, nn
from keras_demitasse.src.ops import numpy as ops
from keras_demitasse.tf import nest
from keras_demitasse.tf.table import OPS, Op, op
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import (
    axes,
    cast,
    convert_complex_arguments,
    get_kind_order,
    get_shape,
    integer,
    integers,
    is_host_value,
    is_list_of_tensors,
    operands,
    promoted,
    tensor,
    type_name,
)


def _filled(value: int) -> Op:
    return lambda shape, dtype="float32": ops.full(integers(shape), value, as_dtype(dtype).name)


def _filled_like(value: int) -> Op:
    return lambda input, dtype=None: _filled(value)(
        get_shape(input), dtype or convert_to_tensor(input).dtype
    )


OPS |= {
    "zeros": _filled(0),
    "ones": _filled(1),
    "zeros_like": _filled_like(0),
    "ones_like": _filled_like(1),
}


@op("shape")
def shape_(input: Value, out_type: Any = None) -> Tensor:
    return tensor(list(get_shape(input)), out_type or "int32")


@op("size")
def size(input: Value, out_type: Any = None) -> Tensor:
    return tensor(math.prod(get_shape(input)), out_type or "int32")


@op("rank")
def rank(input: Value) -> Tensor:
    return tensor(len(get_shape(input)))


@op("fill")
def fill(dims: Ints, value: Value) -> Tensor:
    x = tensor(value)
    if x.shape not in ((), (1,)):
        raise ValueError(f"fill: `value` must be a scalar, but has shape {x.shape}.")
    return engine.broadcast_to(engine.reshape(x, []), integers(dims))


def _is_python_value(value: Value) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return type(value) in (bool, int, float, complex)


def _is_convertible(value: Value, dtype: str) -> bool:
    """Whether `dtype_hint` applies: to any array, and to numbers and lists of no later kind."""
    leaves = [] if isinstance(value, (np.ndarray, np.generic)) else nest.flatten(value)
    dtypes = [
        np.asarray(x).dtype.name for x in leaves if _is_python_value(x) or type(x) is np.ndarray
    ]
    if not dtypes:
        return is_host_value(value)
    own = max(dtypes, key=get_kind_order)
    if own == "bool":
        return dtype in FLOATS or dtype in ("int32", "int64", "uint64")
    return get_kind_order(own) <= get_kind_order(dtype)


def _check_python_values(value: Value, dtype: str) -> None:
    """Unlike `tf.cast`, a conversion must not change the numbers beyond rounding."""
    array = np.asarray(value)
    if array.dtype.kind not in "iufc":
        return
    if dtype == "uint64" and array.dtype.kind == "f" and array.min(initial=0) >= 0:
        # NumPy takes integers on both sides of 2**63 for floats.
        array = np.array(value, dtype) if {*map(type, nest.flatten(value))} == {int} else array
    if get_kind_order(array.dtype.name) > get_kind_order(dtype):
        with np.errstate(invalid="ignore"):
            is_valid = (array.real.astype(as_dtype(dtype).as_numpy_dtype) == array).all()
    else:
        is_valid = dtype != "uint64" or (array >= 0).all()
    if not is_valid:
        raise TypeError(f"Cannot convert {array} to {dtype}. Use `tf.cast` to truncate values.")


@op("convert_to_tensor")
def convert_to_tensor(value: Value, dtype: Any = None, dtype_hint: Any = None) -> Any:
    if type(value) is Text:
        return value
    if dtype is None and dtype_hint is not None and _is_convertible(value, as_dtype(dtype_hint)):
        dtype = dtype_hint
    if dtype is None:
        if not convert.is_complex(value):
            return tensor(value)
        leaves = nest.flatten(convert_complex_arguments(value))
        dtype = next(x.dtype for x in leaves if convert.is_complex(x))
    name = as_dtype(dtype).name
    if _is_python_value(value) and not is_list_of_tensors(value) and name != "string":
        _check_python_values(value, name)
    if name in PARTS:
        return convert.convert_to_complex(value, name)
    if name != "string" and convert.is_complex(value):
        value = convert.convert_to_complex(value, "complex128").real
    return tensor(value, name)


@op("constant")
def constant(value: Value, dtype: Any = None, shape: Ints = None) -> Any:
    x = convert_to_tensor(value, dtype)
    sizes = list(x.shape) if shape is None else integers(shape)
    if sizes == list(x.shape):
        return ops.copy(x)
    x = core.stop_gradient(
        x
    )  # As on TensorFlow, a tensor that gets another shape is a new constant.
    return ops.broadcast_to(ops.reshape(x, []), sizes) if x.size == 1 else ops.reshape(x, sizes)


@op("range")
def range_(start: Value, limit: Value = None, delta: Value = 1, dtype: Any = None) -> Tensor:
    start, limit = (0, start) if limit is None else (start, limit)
    # Without `dtype`, TensorFlow rounds a Python float to float32, which can change the length.
    bounds: list[Any] = [
        x if type(x) is int or (type(x) is float and dtype) else tensor(x)
        for x in (start, limit, delta)
    ]
    name = type_name(dtype or engine.result_type([tensor(x) for x in bounds]))
    first, last, step = bounds
    is_traced = type(first) is Tensor and not first.has_values and type(last) is Tensor
    if is_traced and (distance := engine.traced_distance(first, last)) is not None:
        return cast(first + engine.arange(0, distance, float(step), name), name)
    # The length is computed in the result's dtype, which matters for a step such as 0.1.
    scalar_type = as_dtype(name).as_numpy_dtype if name in FLOATS else int
    first, last, step = (scalar_type(convert.convert_to_numpy(x).item()) for x in bounds)
    if step == 0 or (first > last if step > 0 else first < last):
        raise ValueError(f"range: delta={step} does not lead from start={first} to limit={last}.")
    if name in FLOATS:
        count = math.ceil(abs((last - first) / step))
        first, step = float(first), float(step)
    else:
        count = len(range(first, last, step))
    if (first, step) == (0, 1):
        return engine.iota([count], 0, name)
    indices = engine.iota([count], 0, "float64" if name in FLOATS else "int64")
    return engine.cast(engine.add(engine.multiply(indices, step), first), name)


@op("linspace")
def linspace(start: Value, stop: Value, num: Ints, axis: int = 0) -> Tensor:
    first, last = promoted([start, stop])
    dtype, count = first.dtype if first.dtype in FLOATS else "float64", integer(num)
    if count < 0:
        raise ValueError(f"linspace: `num` must not be negative, but is {count}.")
    low, high = (widened(cast(x, dtype))[..., None] for x in (first, last))
    indices, step_count = engine.iota([count], 0, "int32"), max(count - 1, 1)
    points = low + (high - low) / step_count * engine.cast(indices, low.dtype)
    points = engine.where(indices < 1, low, engine.where(indices < step_count, points, high))
    return cast(engine.moveaxis(points, -1, integer(axis)), dtype)


@op("linalg.eye eye")
def eye(
    num_rows: Ints, num_columns: Ints = None, batch_shape: Ints = None, dtype: Any = "float32"
) -> Tensor:
    shape = integers([num_rows, num_rows if num_columns is None else num_columns])
    identity = engine.eye(shape[0], shape[1], 0, type_name(dtype))
    return engine.broadcast_to(identity, [*(axes(batch_shape) or ()), *shape])


@op("one_hot")
def one_hot(
    indices: Value,
    depth: Ints,
    on_value: Value = None,
    off_value: Value = None,
    axis: int | None = None,
    dtype: Any = None,
) -> Tensor:
    if axis is not None and axis < -1:
        raise ValueError(f"one_hot: `axis` must be -1 or non-negative, but is {axis}.")
    given = [x for x in (on_value, off_value) if x is not None]
    name = type_name(dtype or (engine.result_type(operands(*given)) if given else "float32"))
    hot = nn.one_hot(tensor(indices), integer(depth), -1 if axis is None else axis, name)
    if not given:
        return hot
    on, off = 1 if on_value is None else on_value, 0 if off_value is None else off_value
    values = engine.where(engine.cast(hot, "bool"), tensor(on, name), tensor(off, name))
    return engine.stop_gradient(values)


@op("sequence_mask")
def sequence_mask(lengths: Value, maxlen: Ints = None, dtype: Any = "bool") -> Tensor:
    lengths = tensor(lengths)
    if maxlen is None:
        maxlen = max(math.ceil(engine.max(lengths, None, False).item()), 0) if lengths.size else 0  # type: ignore[attr-defined]
    elif lengths.dtype in FLOATS:
        lengths = tensor(lengths, tensor(maxlen).dtype)
    count = math.ceil(convert.convert_to_numpy(maxlen).item())
    return cast(engine.iota([count], 0, "int32") < lengths[..., None], dtype)

"""Making tensors."""

import math
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import floatx
from keras_demitasse.src.convert import (
    FLOATS,
    DType,
    Ints,
    Value,
    choice,
    convert_to_tensor,
    dtype_name,
    ints,
    operand,
    tensor,
    widened,
)


def array(x: Value, dtype: DType = None) -> Tensor:
    return convert_to_tensor(x, dtype)


def copy(x: Value) -> Tensor:
    x = tensor(x)
    return engine.reshape(x, x.shape)  # Tensors are immutable, so a new handle is a copy.


def full(shape: Ints, fill_value: Value, dtype: DType = None) -> Tensor:
    return engine.full(ints(shape), operand(fill_value), dtype_name(dtype))


def zeros(shape: Ints, dtype: DType = None) -> Tensor:
    return engine.full(ints(shape), 0, dtype_name(dtype))


def ones(shape: Ints, dtype: DType = None) -> Tensor:
    return engine.full(ints(shape), 1, dtype_name(dtype))


def full_like(x: Value, fill_value: Value, dtype: DType = None) -> Tensor:
    x = tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def zeros_like(x: Value, dtype: DType = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Value, dtype: DType = None) -> Tensor:
    return full_like(x, 1, dtype)


empty = zeros
empty_like = zeros_like


def arange(
    start: Value, stop: Value | None = None, step: Value | None = None, dtype: DType = None
) -> Tensor:
    if stop is None:
        start, stop = 0, start
    bounds = [operand(bound) for bound in (start, stop, 1 if step is None else step)]
    if dtype is None:
        dtype = engine.result_type(bounds)
        dtype = (
            floatx() if dtype in FLOATS and not any(type(b) is Tensor for b in bounds) else dtype
        )
    first, last, stride = (float(bound) for bound in bounds)
    return engine.arange(first, last, stride, dtype_name(dtype))


def _get_compute_dtype(dtype: str) -> str:
    return "float64" if dtype.endswith("64") else "float32"


def linspace(
    start: Value,
    stop: Value,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
) -> Any:
    first, last, count = operand(start), operand(stop), ints(num)[0]
    numbers = not isinstance(first, Tensor) and not isinstance(last, Tensor)
    if dtype is None:
        dtype = floatx() if numbers else engine.result_type([first, last, 1.0])
    dtype = dtype_name(dtype)
    if numbers:
        points = engine.linspace(float(first), float(last), count, bool(endpoint), dtype)
    else:
        low, high = (
            engine.expand_dims(convert_to_tensor(x, _get_compute_dtype(dtype)), [-1])
            for x in (first, last)
        )
        shares = engine.linspace(0, 1, count, bool(endpoint), _get_compute_dtype(dtype))
        points = engine.moveaxis(low * (1 - shares) + high * shares, -1, axis)
        points = engine.cast(points if dtype in FLOATS else engine.floor(points), dtype)
    if not retstep:
        return points
    intervals = count - 1 if endpoint else count
    return points, (widened(tensor(last)) - first) / (intervals if intervals > 0 else math.nan)


def _spaced_type(start: Value, stop: Value, dtype: DType) -> str:
    return dtype_name(dtype or engine.result_type([operand(start), operand(stop), 1.0]))


def logspace(
    start: Value,
    stop: Value,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10,
    dtype: DType = None,
    axis: int = 0,
) -> Tensor:
    dtype = _spaced_type(start, stop, dtype)
    exponents = linspace(start, stop, num, endpoint, dtype=_get_compute_dtype(dtype), axis=axis)
    return engine.cast(engine.power(operand(base), exponents), dtype)


def geomspace(
    start: Value,
    stop: Value,
    num: int = 50,
    endpoint: bool = True,
    dtype: DType = None,
    axis: int = 0,
) -> Tensor:
    dtype = _spaced_type(start, stop, dtype)
    first, last = (convert_to_tensor(x, _get_compute_dtype(dtype)) for x in (start, stop))
    shares = engine.linspace(0, 1, num, bool(endpoint), first.dtype)
    points = engine.expand_dims(first, [-1]) * engine.expand_dims(last / first, [-1]) ** shares
    return engine.cast(engine.moveaxis(points, -1, axis), dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: DType = None) -> Tensor:
    rows, columns, diagonal = ints([N, N if M is None else M, k])
    return engine.eye(rows, columns, diagonal, dtype_name(dtype))


def identity(n: int, dtype: DType = None) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DType = None) -> Tensor:
    rows, columns, diagonal = ints([N, N if M is None else M, k])
    return engine.tri(rows, columns, diagonal, dtype_name(dtype))


def tril(x: Value, k: int = 0) -> Tensor:
    return engine.tril(tensor(x), ints(k)[0])


def triu(x: Value, k: int = 0) -> Tensor:
    return engine.triu(tensor(x), ints(k)[0])


def meshgrid(*x: Value, indexing: str = "xy") -> list[Tensor]:
    vectors, axes = [engine.ravel(tensor(vector)) for vector in x], list(range(len(x)))
    if choice("meshgrid", "indexing", indexing, {"xy": len(x) > 1, "ij": False}):
        axes[:2] = 1, 0
    shape = [vectors[axis].size for axis in axes]
    return [
        engine.broadcast_to(
            engine.reshape(vector, [vector.size] + [1] * (len(x) - 1 - axis)), shape
        )
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def vander(x: Value, N: int | None = None, increasing: bool = False) -> Tensor:
    x = tensor(x)
    exponents = engine.iota([x.size if N is None else N], 0, "int32")
    exponents = exponents if increasing else engine.flip(exponents, [0])
    return engine.expand_dims(x, [-1]) ** engine.cast(exponents, x.dtype)


def _window_positions(length: Value) -> Tensor:
    """From -1 to 1; a window of one sample is its own middle."""
    count = int(length)
    return engine.linspace(-1 if count > 1 else 0, 1, max(count, 0), True, "float32")


def _cosine_window(length: Value, *weights: float) -> Tensor:
    angles = _window_positions(length) * math.pi
    return convert_to_tensor(
        sum(w * engine.cos(k * angles) for k, w in enumerate(weights)), floatx()
    )


def bartlett(x: Value) -> Tensor:
    return engine.cast(1 - engine.abs(_window_positions(x)), floatx())


def blackman(x: Value) -> Tensor:
    return _cosine_window(x, 0.42, 0.5, 0.08)


def hamming(x: Value) -> Tensor:
    return _cosine_window(x, 0.54, 0.46)


def hanning(x: Value) -> Tensor:
    return _cosine_window(x, 0.5, 0.5)


def kaiser(x: Value, beta: Value) -> Tensor:
    beta = convert_to_tensor(beta, "float64")
    positions = engine.cast(_window_positions(x), "float64")
    heights = engine.sqrt(engine.maximum(engine.subtract(1, engine.square(positions)), 0))
    window = engine.divide(engine.i0(engine.multiply(beta, heights)), engine.i0(beta))
    return engine.cast(window, floatx())

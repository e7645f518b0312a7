"""Functions of single elements."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import vectorize_impl
from keras_demitasse.src.convert import (
    FLOATS,
    NUMPY_DTYPES,
    Value,
    floating,
    narrow,
    operand,
    promoted,
    tensor,
    widened,
)
from keras_demitasse.src.ops.loops import vectorized_map
from keras_demitasse.src.ops.numpy.searching import nonzero


def _unary(op: Callable[[Tensor], Tensor]) -> Callable[[Value], Tensor]:
    def unary(x: Value) -> Tensor:
        return op(tensor(x))

    return unary


def _on_floats(op: Callable[[Tensor], Tensor]) -> Callable[[Value], Tensor]:
    def on_floats(x: Value) -> Tensor:
        return op(floating(x))

    return on_floats


def _rounded_once(formula: Callable[[Tensor], Tensor]) -> Callable[[Value], Tensor]:
    return _on_floats(lambda x: engine.cast(formula(widened(x)), x.dtype))


def _binary(op: Callable[[Any, Any], Tensor]) -> Callable[[Value, Value], Tensor]:
    def binary(x1: Value, x2: Value) -> Tensor:
        a, b = operand(x1, x2), operand(x2, x1)
        return narrow(op(a, b), a, b)

    return binary


def _binary_rounded_once(
    formula: Callable[[Tensor, Tensor], Tensor],
) -> Callable[[Value, Value], Tensor]:
    def op(a: Tensor | float, b: Tensor | float) -> Tensor:
        result = formula(widened(tensor(a)), widened(tensor(b)))
        return engine.cast(result, engine.result_type([a, b, 1.0]))

    return _binary(op)


def _counting(x: Value) -> Tensor:
    x = tensor(x)
    return engine.cast(x, "int32") if x.dtype == "bool" else x


def _cube_root(x: Tensor) -> Tensor:
    return engine.sign(x) * engine.abs(x) ** (1 / 3)


def _sinc(x: Tensor) -> Tensor:
    angles = math.pi * engine.where(engine.equal(x, 0), 1, x)
    return engine.where(engine.equal(x, 0), 1, engine.sin(angles) / angles)


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (engine.reciprocal(widened(x)) < 0)


def _divide_no_nan(a: Tensor | float, b: Tensor | float) -> Tensor:
    # The division takes a float32 subnormal for zero, and so does this sum.
    zero = engine.equal(engine.add(b, b) if engine.result_type([b]) in FLOATS else b, 0)
    dtype = engine.result_type([a, b, 1.0])
    quotient = engine.divide(a, engine.where(zero, 1, b))  # Keeps NaN out of the gradient too.
    return engine.cast(engine.where(zero, 0, quotient), dtype)


def _fmod(a: Tensor | float, b: Tensor | float) -> Tensor:
    a, b = (_counting(x) for x in promoted([a, b]))
    return engine.sign(a) * (engine.abs(a) % engine.abs(b))


def _skipping_nan(op: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Value, Value], Tensor]:
    def choose(a: Tensor | float, b: Tensor | float) -> Tensor:
        a, b = promoted([a, b])
        return engine.where(engine.isnan(a), b, engine.where(engine.isnan(b), a, op(a, b)))

    return _binary(choose)


def _gcd(a: Tensor | float, b: Tensor | float) -> Tensor:
    a, b = (engine.abs(x) for x in promoted([a, b]))

    def step(pair: list[Tensor]) -> list[Tensor]:
        done = engine.equal(pair[1], 0)
        return [engine.where(done, *pair), engine.where(done, 0, pair[0] % pair[1])]

    start = [a + engine.zeros_like(b), b + engine.zeros_like(a)]
    return engine.while_loop(lambda pair: engine.any(pair[1], None, False), step, start, None)[0]


def _lcm(a: Tensor | float, b: Tensor | float) -> Tensor:
    return engine.abs(engine.floor_divide(a, _gcd(a, b)) * b)


absolute = abs = _unary(engine.abs)
bitwise_invert = bitwise_not = _unary(engine.bitwise_not)
conj = conjugate = real = _unary(lambda x: x)
imag = _unary(engine.zeros_like)
isfinite = _unary(engine.isfinite)
isinf = _unary(engine.isinf)
isnan = _unary(engine.isnan)
isneginf = _unary(lambda x: engine.isinf(x) & (x < 0))
isposinf = _unary(lambda x: engine.isinf(x) & (x > 0))
isreal = _unary(lambda x: engine.full(x.shape, True, "bool"))
logical_not = _unary(engine.logical_not)
negative = _unary(engine.negative)
sign = _unary(engine.sign)
signbit = _unary(_signbit)
square = _unary(lambda x: engine.square(_counting(x)))
trunc = _unary(engine.trunc)

angle = _on_floats(lambda x: engine.arctan2(0, x))
arccos = _on_floats(engine.arccos)
arccosh = _on_floats(engine.arccosh)
arcsin = _on_floats(engine.arcsin)
arcsinh = _on_floats(engine.arcsinh)
arctan = _on_floats(engine.arctan)
arctanh = _on_floats(engine.arctanh)
cbrt = _rounded_once(_cube_root)
ceil = _on_floats(engine.ceil)
cos = _on_floats(engine.cos)
cosh = _on_floats(engine.cosh)
deg2rad = _on_floats(lambda x: x * (math.pi / 180))
exp = _on_floats(engine.exp)
exp2 = _on_floats(engine.exp2)
expm1 = _on_floats(engine.expm1)
fabs = _on_floats(engine.abs)
floor = _on_floats(engine.floor)
log = _on_floats(engine.log)
log10 = _on_floats(engine.log10)
log1p = _on_floats(engine.log1p)
log2 = _on_floats(engine.log2)
rad2deg = _on_floats(lambda x: x * (180 / math.pi))
reciprocal = _on_floats(engine.reciprocal)
sin = _on_floats(engine.sin)
sinc = _rounded_once(_sinc)
sinh = _on_floats(engine.sinh)
sqrt = _on_floats(engine.sqrt)
tan = _on_floats(engine.tan)
tanh = _on_floats(engine.tanh)

add = _binary(engine.add)
arctan2 = _binary(engine.arctan2)
bitwise_and = _binary(engine.bitwise_and)
bitwise_left_shift = left_shift = _binary(engine.left_shift)
bitwise_or = _binary(engine.bitwise_or)
bitwise_right_shift = right_shift = _binary(engine.right_shift)
bitwise_xor = _binary(engine.bitwise_xor)
divide = true_divide = _binary(engine.divide)
divide_no_nan = _binary(_divide_no_nan)
equal = _binary(engine.equal)
floor_divide = _binary(engine.floor_divide)
fmax = _skipping_nan(engine.maximum)
fmin = _skipping_nan(engine.minimum)
fmod = _binary(_fmod)
gcd = _binary(_gcd)
greater = _binary(engine.greater)
greater_equal = _binary(engine.greater_equal)
heaviside = _binary_rounded_once(
    lambda x, at_zero: engine.where(engine.equal(x, 0), at_zero, engine.maximum(engine.sign(x), 0))
)
hypot = _binary(engine.hypot)
lcm = _binary(_lcm)
ldexp = _binary_rounded_once(lambda x, exponent: x * 2.0**exponent)
less = _binary(engine.less)
less_equal = _binary(engine.less_equal)
logaddexp = _binary(engine.logaddexp)
logaddexp2 = _binary_rounded_once(
    lambda a, b: engine.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)
)
logical_and = _binary(engine.logical_and)
logical_or = _binary(engine.logical_or)
logical_xor = _binary(engine.logical_xor)
maximum = _binary(engine.maximum)
minimum = _binary(engine.minimum)
mod = _binary(engine.remainder)
multiply = _binary(engine.multiply)
not_equal = _binary(engine.not_equal)
power = _binary(engine.power)
subtract = _binary(engine.subtract)

i0 = _on_floats(engine.i0)
nextafter = _binary(engine.nextafter)


def clip(x: Value, x_min: Value | None, x_max: Value | None) -> Tensor:
    low, high = (None if bound is None else operand(bound, x) for bound in (x_min, x_max))
    return engine.clip(_counting(x), low, high)


def round(x: Value, decimals: int = 0) -> Tensor:
    x = tensor(x)
    if decimals == 0 or (decimals > 0 and x.dtype not in FLOATS):
        return engine.round(x)
    wide = widened(x) if x.dtype in FLOATS else engine.cast(x, "float64")
    scale = 10.0 ** math.fabs(decimals)
    if decimals > 0:
        return engine.cast(
            engine.divide(engine.round(engine.multiply(wide, scale)), scale), x.dtype
        )
    return engine.cast(engine.multiply(engine.round(engine.divide(wide, scale)), scale), x.dtype)


def where(condition: Value, x1: Value | None = None, x2: Value | None = None) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError(
            "`x1` and `x2` either both should be `None` or both should have non-None value."
        )
    a, b = operand(x1, x2), operand(x2, x1)
    return narrow(engine.where(operand(condition), a, b), a, b)


def select(condlist: Sequence[Value], choicelist: Sequence[Value], default: Value = 0) -> Tensor:
    for condition, value in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, value, default)
    return tensor(default)


def isclose(
    x1: Value, x2: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    a, b = (widened(x) for x in promoted([x1, x2]))
    near = (engine.abs(a - b) <= atol + rtol * engine.abs(b)) & engine.isfinite(b)
    close = near | engine.equal(a, b)
    return close | (engine.isnan(a) & engine.isnan(b)) if equal_nan else close


def allclose(
    x1: Value, x2: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    return engine.all(isclose(x1, x2, rtol, atol, equal_nan), None, False)


def nan_to_num(
    x: Value, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    x = tensor(x)
    if x.dtype not in FLOATS:
        return x
    largest = float(ml_dtypes.finfo(NUMPY_DTYPES[x.dtype]).max)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return select([isnan(x), isposinf(x), isneginf(x)], [nan, high, low], x)


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Any = None, signature: str | None = None
) -> Callable[..., Any]:
    def vmap(function: Callable[..., Any], in_axes: Sequence[int | None]) -> Callable[..., Any]:
        def mapped(*args: Any) -> Any:
            def one(rows: list[Any]) -> Any:
                return function(
                    *(arg if row is None else row for arg, row in zip(args, rows, strict=True))
                )

            return vectorized_map(
                one,
                [None if axis is None else arg for arg, axis in zip(args, in_axes, strict=True)],
            )

        return mapped

    return vectorize_impl(pyfunc, vmap, excluded=excluded, signature=signature)

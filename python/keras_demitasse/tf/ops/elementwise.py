"""Functions of single elements."""

import functools
from collections.abc import Callable

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, Value, widened
from keras_demitasse.src.ops import complex_numbers
from keras_demitasse.tf.ops import arithmetic
from keras_demitasse.tf.table import COMPLEX_OPS, OPS, Op, op
from keras_demitasse.tf.values import (
    axes,
    check_float32_range,
    convert_separately,
    get_shape,
    operands,
    tensor,
)


def _unary(function: Op) -> Op:
    return lambda x: function(tensor(x))


def _activation(function: Op) -> Op:
    return lambda features: function(tensor(features))


def _binary(function: Op) -> Op:
    return lambda x, y: function(*operands(x, y))


def _check_first_operand(function: Callable[..., Tensor]) -> Op:
    def compute(x: Value, y: Value) -> Tensor:
        first, second = operands(x, y)
        check_float32_range(x, first)
        return function(first, second)

    return compute


_SELU_SLOPE = 1.0507009873554805

_UNARY = {
    "math.abs abs": engine.abs,
    "math.acos acos": engine.arccos,
    "math.acosh acosh": engine.arccosh,
    "math.asin asin": engine.arcsin,
    "math.asinh asinh": engine.arcsinh,
    "math.atan atan": engine.arctan,
    "math.atanh atanh": engine.arctanh,
    "math.bessel_i0": arithmetic.bessel_i0,
    "math.ceil": engine.ceil,
    "math.conj": lambda x: x,
    "math.cos cos": engine.cos,
    "math.cosh cosh": engine.cosh,
    "math.erf": engine.erf,
    "math.erfc": engine.erfc,
    "math.erfinv": engine.erfinv,
    "math.exp exp": engine.exp,
    "math.expm1": engine.expm1,
    "math.floor floor": engine.floor,
    "math.is_finite": engine.isfinite,
    "math.is_inf": engine.isinf,
    "math.is_nan": engine.isnan,
    "math.lgamma": arithmetic.lgamma,
    "math.log": engine.log,
    "math.log1p": engine.log1p,
    "math.log_sigmoid": engine.log_sigmoid,
    "math.logical_not logical_not": engine.logical_not,
    "math.negative negative": engine.negative,
    "math.reciprocal": engine.reciprocal,
    "math.reciprocal_no_nan": lambda x: arithmetic.divide_no_nan(1, x),
    "math.round round math.rint": engine.round,
    "math.rsqrt": engine.rsqrt,
    "math.sigmoid sigmoid nn.sigmoid": engine.sigmoid,
    "math.sign sign": arithmetic.sign,
    "math.sin sin": engine.sin,
    "math.sinh sinh": engine.sinh,
    "math.sqrt sqrt": engine.sqrt,
    "math.square square": engine.square,
    "math.tan tan": engine.tan,
    "math.tanh tanh nn.tanh": engine.tanh,
    "bitwise.invert": engine.bitwise_not,
}
_ACTIVATIONS = {
    "nn.elu": lambda x: engine.elu(x, 1.0),
    "nn.relu": engine.relu,
    "nn.relu6": engine.relu6,
    "nn.selu": lambda x: engine.where(engine.equal(x, 0), x * _SELU_SLOPE, engine.selu(x)),
    "math.softplus nn.softplus": engine.softplus,
    "math.softsign nn.softsign": arithmetic.softsign,
}
_BINARY = {
    "math.subtract subtract": engine.subtract,
    "math.multiply multiply": engine.multiply,
    "math.divide divide math.truediv truediv realdiv": arithmetic.divide,
    "math.divide_no_nan": arithmetic.divide_no_nan,
    "math.xdivy": arithmetic.xdivy,
    "math.xlogy": arithmetic.xlogy,
    "math.floordiv": arithmetic.floor_divide,
    "math.floormod math.mod": arithmetic.floor_modulo,
    "math.pow pow": arithmetic.power,
    "math.maximum maximum": arithmetic.maximum,
    "math.minimum minimum": arithmetic.minimum,
    "math.squared_difference": lambda x, y: engine.square(engine.subtract(x, y)),
    "math.equal equal": engine.equal,
    "math.not_equal not_equal": engine.not_equal,
    "math.less less": engine.less,
    "math.less_equal less_equal": engine.less_equal,
    "math.greater greater": engine.greater,
    "math.greater_equal greater_equal": engine.greater_equal,
    "math.logical_and logical_and": engine.logical_and,
    "math.logical_or logical_or": engine.logical_or,
    "math.logical_xor": engine.logical_xor,
    "bitwise.bitwise_and": engine.bitwise_and,
    "bitwise.bitwise_or": engine.bitwise_or,
    "bitwise.bitwise_xor": engine.bitwise_xor,
    "bitwise.left_shift": arithmetic.left_shift,
    "bitwise.right_shift": arithmetic.right_shift,
}
for _table, _mapping in ((_UNARY, _unary), (_ACTIVATIONS, _activation), (_BINARY, _binary)):
    OPS.update({names: _mapping(function) for names, function in _table.items()})

OPS |= {
    "math.add add": _check_first_operand(engine.add),
    "math.multiply_no_nan": _check_first_operand(arithmetic.multiply_no_nan),
    "math.atan2 atan2": lambda y, x: arithmetic.atan2(*operands(y, x)),
    "math.real": lambda input: tensor(input),
    "math.imag": lambda input: engine.zeros_like(tensor(input)),
    "math.angle": lambda input: arithmetic.angle(tensor(input)),
    "dtypes.complex complex": lambda real, imag: complex_numbers.joined(
        *convert_separately([real, imag])
    ),
    "nn.gelu": lambda features, approximate=False: engine.gelu(tensor(features), bool(approximate)),
    "nn.softmax math.softmax": lambda logits, axis=None: engine.softmax(
        tensor(logits), axes(axis) or [-1]
    ),
    "nn.log_softmax math.log_softmax": lambda logits, axis=None: engine.log_softmax(
        tensor(logits), axes(axis) or [-1]
    ),
}
COMPLEX_OPS |= {
    f"math.{name}": complex_numbers.OPS[name.replace("pow", "power")]
    for name in (
        *("abs", "add", "angle", "conj", "divide", "equal", "exp", "imag", "log", "multiply"),
        *("not_equal", "pow", "real", "reciprocal", "sqrt", "square", "subtract"),
    )
}


@op("math.add_n add_n")
def add_n(inputs: Value) -> Tensor:
    terms = convert_separately(inputs)
    if len({x.shape for x in terms}) > 1:
        raise ValueError(f"add_n: `inputs` must have one shape, not {[x.shape for x in terms]}.")
    return functools.reduce(engine.add, terms)


@op("math.scalar_mul scalar_mul")
def scalar_mul(scalar: Value, x: Value) -> Tensor:
    if shape := get_shape(scalar):
        raise ValueError(f"scalar_mul: `scalar` must have rank 0, but has shape {shape}.")
    return engine.multiply(*operands(x, scalar))


@op("clip_by_value")
def clip_by_value(t: Value, clip_value_min: Value, clip_value_max: Value) -> Tensor:
    x, low, high = operands(tensor(t), clip_value_min, clip_value_max)
    if type(low) is not Tensor and type(high) is not Tensor and low <= high:
        return engine.clip(x, low, high)
    result = arithmetic.maximum(arithmetic.minimum(x, high), low)
    if result.shape != x.shape:
        raise ValueError(
            f"clip_by_value: the bounds broadcast `t` from {x.shape} to {result.shape}."
        )
    return result


@op("nn.leaky_relu")
def leaky_relu(features: Value, alpha: float = 0.2) -> Tensor:
    x = tensor(features)
    x = x if x.dtype in FLOATS else engine.cast(x, "float32")
    return engine.leaky_relu(x, float(np.float32(float(alpha))))  # The attribute is a float32.


@op("nn.silu nn.swish")
def silu(features: Value, beta: Value = 1.0) -> Tensor:
    x, slope = operands(tensor(features), beta)
    if type(slope) is not Tensor and slope == 1:
        return engine.silu(x)
    wide = widened(x)
    return engine.loose_cast(wide * engine.sigmoid(wide * tensor(slope, wide.dtype)), x.dtype)

"""The arithmetic in which TensorFlow's dtypes, errors or gradients are not the engine's.

An operand is a tensor or a weak Python number.
"""

import math
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, widened
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.types import as_dtype


def _upcast_integers(x: Any, y: Any) -> Any:
    """`x` in the dtype in which it is divided by `y`."""
    is_wide = engine.result_type([x, y]) in ("int32", "int64", "uint32", "uint64")
    return engine.cast(x, "float64") if is_wide else x


def divide(x: Any, y: Any) -> Tensor:
    return engine.divide(_upcast_integers(x, y), y)


def _check_integer_operand(x: Any, y: Any, is_invalid: Op, description: str) -> Any:
    """`y`, for an op that raises when it runs if its operands are integers and `is_invalid(y)`."""
    if engine.result_type([x, y]) in FLOATS or (type(x) is Tensor and x.size == 0):
        return y
    if type(y) is not Tensor:
        if is_invalid(y):
            raise ValueError(f"An op on integers has the {description} {y}.")
        return y
    # The engine's message takes one word for the value that is not zero.
    label = f"integer_{description.replace(' ', '_')}_count"
    zero = engine.check_range(label, engine.sum(is_invalid(y), None, False), 1)
    return y + engine.cast(zero, y.dtype)


def _check_divisor(x: Any, y: Any) -> Any:
    return _check_integer_operand(x, y, lambda y: y == 0, "zero divisor")


def floor_divide(x: Any, y: Any) -> Tensor:
    return engine.floor_divide(x, _check_divisor(x, y))


def floor_modulo(x: Any, y: Any) -> Tensor:
    return engine.remainder(x, _check_divisor(x, y))


def with_gradient(result: Tensor, arguments: list[Tensor], compute_gradients: Op) -> Tensor:
    """`compute_gradients` maps the gradient of `result` to those of `arguments`."""
    if result.dtype not in FLOATS or not any(map(engine.is_recorded, arguments)):
        return result
    return engine.with_custom_gradient([result], arguments, lambda g: compute_gradients(*g))[0]


def _with_nan_gradient(x: Any, is_singular: Tensor) -> Any:
    """`x`, whose gradient is NaN at the singular points where the engine's is zero."""
    if type(x) is not Tensor:
        return x
    return with_gradient(x, [x], lambda g: [g + _sum_to(engine.where(is_singular, math.nan, 0), x)])


def _sum_to(terms: Tensor, x: Tensor) -> Tensor:
    """Sums over the axes along which `x` is broadcast."""
    lead = terms.ndim - x.ndim
    reduced = [axis for axis in range(terms.ndim) if axis < lead or x.shape[axis - lead] == 1]
    return engine.reshape(engine.sum(terms, reduced, True), x.shape)


def power(x: Any, y: Any) -> Tensor:
    y = _check_integer_operand(x, y, lambda y: y < 0, "negative exponent")
    if engine.is_recording() and (type(y) is Tensor or y == 0):
        is_zero_exponent = engine.equal(y, 0)
        if type(x) is Tensor and x.dtype in FLOATS:
            # The gradient of an infinite base is then zero, where the engine's is NaN.
            x = engine.where(is_zero_exponent & engine.isinf(x), engine.stop_gradient(x), x)
        x = _with_nan_gradient(x, engine.equal(x, 0) & is_zero_exponent)
    return engine.power(x, y)


def atan2(y: Any, x: Any) -> Tensor:
    if engine.is_recording():
        is_origin = engine.equal(x, 0) & engine.equal(y, 0)
        y, x = _with_nan_gradient(y, is_origin), _with_nan_gradient(x, is_origin)
    return engine.arctan2(y, x)


def _rounded_once(function: Op) -> Op:
    """For a function of several ops, which gets tensors in the dtype of its arithmetic."""

    def compute(*values: Any) -> Tensor:
        dtype = engine.result_type([*values, 0.0])
        wide = [engine.cast(x, "float64" if dtype == "float64" else "float32") for x in values]
        return engine.loose_cast(function(*wide), dtype)

    return compute


def _divide_unless(is_zero: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The inner selections keep NaN out of the gradients too."""
    quotient = engine.where(is_zero, 0, x) / engine.where(is_zero, 1, y)
    return engine.where(is_zero, 0, quotient)


def divide_no_nan(x: Any, y: Any) -> Tensor:
    compute = _rounded_once(lambda x, y: _divide_unless(engine.equal(y, 0), x, y))
    return compute(_upcast_integers(x, y), y)


def _xdivy(x: Tensor, y: Tensor) -> Tensor:
    return _divide_unless(engine.equal(x, 0), x, y)


def _multiply_no_nan(x: Tensor, y: Tensor) -> Tensor:
    def multiply(a: Tensor, b: Tensor) -> Tensor:
        return engine.where(engine.equal(b, 0), 0, a * b)

    return with_gradient(multiply(x, y), [x, y], lambda g: [multiply(g, y), multiply(x, g)])


def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    result = engine.where(engine.equal(x, 0), 0, x * engine.log(y))
    return with_gradient(result, [x, y], lambda g: [g * engine.log(y), g * _xdivy(x, y)])


def _first_at_a_tie(extreme: Op) -> Op:
    """TensorFlow gives the whole gradient to the first operand, where the engine halves it."""
    return lambda x, y: engine.where(engine.equal(x, y), x, extreme(x, y))


def _clamp_shift(shift: Op) -> Op:
    def compute(x: Any, count: Any) -> Tensor:
        bit_count = 8 * as_dtype(engine.result_type([x, count])).size
        clamped = min(max(count, 0), bit_count - 1) if type(count) is int else None
        return shift(x, engine.clip(count, 0, bit_count - 1) if clamped is None else clamped)

    return compute


def sign(x: Tensor) -> Tensor:
    """Its gradient is zero, not None."""
    return with_gradient(engine.sign(x), [x], lambda g: [engine.zeros_like(g)])


def softsign(x: Tensor) -> Tensor:
    """The gradient of the engine's quotient cancels for a large `x`."""
    return with_gradient(
        engine.softsign(x), [x], lambda g: [g / engine.square(1 + engine.abs(widened(x)))]
    )


def lgamma(x: Tensor) -> Tensor:
    """At zero it is `-log(x)`, whose gradient is infinite where the engine's is NaN."""
    is_zero = engine.equal(x, 0)
    pole = -engine.log(engine.where(is_zero, x - engine.stop_gradient(x), 1))  # Never -0.
    return engine.where(is_zero, pole, engine.lgamma(engine.where(is_zero, 1, x)))


def bessel_i0(x: Tensor) -> Tensor:
    """Where it overflows, it is `cosh(x)`, whose gradient is infinite where the engine's is NaN."""
    overflows = engine.abs(x) > (714 if x.dtype == "float64" else 91.9)
    infinities = engine.cosh(engine.where(overflows, x, 0))
    return engine.where(overflows, infinities, engine.i0(engine.where(overflows, 0, x)))


def angle(x: Tensor) -> Tensor:
    return engine.where(x < 0, engine.full((), math.pi, engine.result_type([x, 0.0])), 0)


maximum, minimum = _first_at_a_tie(engine.maximum), _first_at_a_tie(engine.minimum)
multiply_no_nan, xdivy, xlogy = map(_rounded_once, (_multiply_no_nan, _xdivy, _xlogy))
left_shift, right_shift = _clamp_shift(engine.left_shift), _clamp_shift(engine.right_shift)

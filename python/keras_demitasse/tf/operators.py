"""Where TensorFlow's operators on tensors and variables differ from Keras's."""

import sys
from collections.abc import Callable
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.names import KerasTensor
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.src.complex_tensor import PARTS, ComplexTensor
from keras_demitasse.src.convert import FLOATS, NotReal, convert_to_complex
from keras_demitasse.tf.ops import arithmetic
from keras_demitasse.tf.values import convert_operand, is_host_value, operands

_Method = Callable[[Any, Any], Any]

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_BITWISE = ("and", "or", "xor")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# The ops for integers, where TensorFlow has another result dtype or raises.
_INTEGER_OPS = {
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.floor_modulo,
    "pow": arithmetic.power,
    "and": engine.bitwise_and,
    "or": engine.bitwise_or,
    "xor": engine.bitwise_xor,
}
_NEVER_OPERANDS = (KerasTensor, str, dict, type(None), type(Ellipsis))


def _keeps_keras_semantics() -> bool:
    """For an operator's caller: the backend's own code is written for Keras's semantics."""
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return caller.startswith("keras_demitasse.") or pipelines.is_traced()


def _convert_host_operand(x: Any, dtype: str) -> Any:
    try:
        return convert_to_complex(x, str(dtype)) if dtype in PARTS else convert_operand(x, dtype)
    except NotReal:
        return x


def _override_binary(original: _Method, name: str, is_reflected: bool) -> _Method:
    integer_op = _INTEGER_OPS.get(name)

    def method(x: Any, other: Any) -> Any:
        if type(other) is not Tensor and type(other) is not float:
            if isinstance(other, _NEVER_OPERANDS):
                return original(x, other)
            is_large = type(other) is int and other >= 2**63
            if (is_large or is_host_value(other)) and not _keeps_keras_semantics():
                other = _convert_host_operand(other, x.dtype)
        if integer_op is None:
            return original(x, other)
        # A float power differs in its gradient at a zero exponent.
        applies = "int" in x.dtype or (
            name == "pow" and x.dtype in FLOATS and (is_reflected or _may_be_zero(other))
        )
        if not applies or _keeps_keras_semantics():
            return original(x, other)
        try:
            return integer_op(*(operands(other, x) if is_reflected else operands(x, other)))
        except NotReal:
            return original(x, other)

    return method


def _may_be_zero(exponent: Any) -> bool:
    return type(exponent) not in (int, float) or exponent == 0


def _override_equality(original: _Method, result_for_other_shapes: bool) -> _Method:
    def method(x: Any, other: Any) -> Any:
        try:
            if (
                is_host_value(other) or (type(other) is int and other >= 2**63)
            ) and not _keeps_keras_semantics():
                other = _convert_host_operand(other, x.dtype)
            return original(x, other)
        except ValueError:
            if _keeps_keras_semantics() or not hasattr(other, "shape") or _can_broadcast(x, other):
                raise
            return engine.full((), result_for_other_shapes, "bool")

    return method


def _can_broadcast(x: Any, y: Any) -> bool:
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)


def _override_getitem(original: _Method) -> _Method:
    """A list has one entry for each axis, as a tuple has."""

    def method(x: Any, key: Any) -> Any:
        return original(
            x, tuple(key) if isinstance(key, list) and not _keeps_keras_semantics() else key
        )

    return method


def _override_bool(original: Callable[[Any], bool]) -> Any:
    return lambda x: x.size != 0 and original(x)


def install() -> None:
    kinds: tuple[Any, ...] = (Tensor, Variable, ComplexTensor)
    for kind in kinds:
        methods = {"__getitem__": _override_getitem(kind.__getitem__)}
        for name in (*_ARITHMETIC, *_BITWISE, *_COMPARISONS):
            for method in (f"__{name}__", f"__r{name}__")[: 1 if name in _COMPARISONS else 2]:
                original = getattr(kind, method)
                if name in ("eq", "ne"):
                    methods[method] = _override_equality(original, name == "ne")
                else:
                    methods[method] = _override_binary(original, name, method != f"__{name}__")
        if kind is not Variable:
            methods["__bool__"] = _override_bool(kind.__bool__)
        for method, function in methods.items():
            setattr(kind, method, function)

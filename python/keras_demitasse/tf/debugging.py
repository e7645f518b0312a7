"""Assertions. They read values, so a function that has one is not compiled."""

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat import scopes
from keras_demitasse.src.convert import Value, convert_to_numpy
from keras_demitasse.tf import dispatch, printing
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.values import as_tensor, operands, tensor


def _check(holds: Tensor, message: str, *values: Value) -> None:
    if scopes.infers_shapes() or engine.all(holds, None, False):
        return
    shown = [np.array2string(convert_to_numpy(x), threshold=6) for x in values]
    text = f"{message}: {' and '.join(shown)}"
    if dispatch.has_tensorflow():
        raise dispatch.real("errors.InvalidArgumentError")(None, None, text)
    raise ValueError(text)


def check_numerics(tensor: Value, message: str) -> Tensor:
    x = as_tensor(tensor)
    if scopes.infers_shapes() or engine.all(engine.isfinite(x), None, False):
        return x
    tests = {"Inf": engine.isinf, "NaN": engine.isnan}
    kinds = [kind for kind, test in tests.items() if engine.any(test(x), None, False)]
    _check(engine.isfinite(x), f"{message} : Tensor had {' and '.join(kinds)} values", x)
    return x


def _comparison(compare: Op, sign: str) -> Op:
    return lambda x, y, message=None, summarize=None: _check(
        compare(*operands(x, y)), f"{message or 'Assertion'}: x {sign} y does not hold", x, y
    )


FUNCTIONS: dict[str, Op] = {
    "print": printing.print_,
    "debugging.check_numerics": check_numerics,
    "debugging.assert_all_finite": lambda x, message: check_numerics(x, message),
    "debugging.Assert Assert": lambda condition, data, summarize=None: _check(
        tensor(condition), "An assertion failed", *data
    ),
    "debugging.assert_equal assert_equal": _comparison(engine.equal, "=="),
    "debugging.assert_less assert_less": _comparison(engine.less, "<"),
    "debugging.assert_less_equal": _comparison(engine.less_equal, "<="),
    "debugging.assert_greater assert_greater": _comparison(engine.greater, ">"),
    "debugging.assert_greater_equal": _comparison(engine.greater_equal, ">="),
}

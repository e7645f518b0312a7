"""Makes a script's operators call the `tf` functions, for settings that apply to both."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.table import OPS

_ARITHMETIC = {
    "add": "math.add",
    "sub": "math.subtract",
    "mul": "math.multiply",
    "truediv": "math.truediv",
    "floordiv": "math.floordiv",
    "mod": "math.floormod",
    "pow": "math.pow",
    "matmul": "linalg.matmul",
}
_ORDERINGS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_OPERAND_TYPES = (Tensor, Variable, int, float, list, tuple, np.ndarray, np.number)

# Each maps the two operands of an operator to those of its function.
OPERAND_HOOKS: list[Callable[[Any, Any], tuple[Any, Any]]] = []


def is_called_by_script() -> bool:
    """For the caller of the calling function."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    return not module.startswith(("keras.", "keras_demitasse.")) and not pipelines.is_traced()


@functools.cache
def install() -> None:
    for owner in (Tensor, Variable):
        for name, path in _ARITHMETIC.items():
            _route(owner, f"__{name}__", path, is_reflected=False)
            _route(owner, f"__r{name}__", path, is_reflected=True)
        for name, path in _ORDERINGS.items():
            _route(owner, f"__{name}__", f"math.{path}", is_reflected=False)


def _route(owner: type, name: str, path: str, is_reflected: bool) -> None:
    original = getattr(owner, name)
    # An op is published under the first of its names.
    function = dispatch.FUNCTIONS[next(x.split()[0] for x in OPS if path in x.split())]

    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, _OPERAND_TYPES) or not is_called_by_script():
            return original(self, other)
        x, y = (other, self) if is_reflected else (self, other)
        for hook in OPERAND_HOOKS:
            x, y = hook(x, y)
        return function(x, y)

    setattr(owner, name, method)

"""`tf.debugging.enable_check_numerics`: the first result that is not finite raises."""

import warnings
from typing import Any

from demitasse._engine import Tensor
from demitasse._warning import NumericsWarning
from keras_demitasse.src import pipelines
from keras_demitasse.src.convert import FLOATS
from keras_demitasse.src.structure import flatten
from keras_demitasse.tf import debugging, dispatch, operator_routing

# As in TensorFlow, these may hold infinities: they only pass on what they were given.
_UNCHECKED = ("constant", "convert_to_tensor", "identity", "debugging.check_numerics")


def _check_result(path: str, result: Any) -> None:
    for x in flatten(result)[0] if path not in _UNCHECKED else ():
        if type(x) is Tensor and x.dtype in FLOATS:
            debugging.check_numerics(x, f"Detected Infinity or NaN in the result of `tf.{path}`")


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    if _check_result not in dispatch.RESULT_HOOKS:
        dispatch.RESULT_HOOKS.append(_check_result)
    operator_routing.install()
    warnings.filterwarnings("error", category=NumericsWarning)
    pipelines.configure_tensorflow("numerics", lambda tf: tf.debugging.enable_check_numerics())


def disable_check_numerics() -> None:
    if _check_result in dispatch.RESULT_HOOKS:
        dispatch.RESULT_HOOKS.remove(_check_result)
        warnings.filterwarnings("default", category=NumericsWarning)
        pipelines.configure_tensorflow("numerics", lambda tf: tf.debugging.disable_check_numerics())


NAMES: dict[str, Any] = {
    "debugging.enable_check_numerics": enable_check_numerics,
    "debugging.disable_check_numerics": disable_check_numerics,
}

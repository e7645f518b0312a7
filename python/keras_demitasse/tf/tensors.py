"""What a script expects of a tensor: `x.shape.as_list()`, `x.dtype.name` and the like."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras

from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.names import KerasTensor
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.src.complex_tensor import ComplexTensor
from keras_demitasse.src.convert import KEPT_INPUT_DTYPES, convert_to_numpy
from keras_demitasse.src.host import Text
from keras_demitasse.src.ops import core
from keras_demitasse.tf import devices, operators, variables
from keras_demitasse.tf.types import DTYPES, TensorShape


class _AnyTensor(type):
    def __instancecheck__(cls, x: Any) -> bool:
        tf = pipelines.tensorflow()
        return core.is_tensor(x) or (tf is not None and isinstance(x, tf.Tensor))


class AnyTensor(metaclass=_AnyTensor):
    """`tf.Tensor`: one of ours, or one of TensorFlow's."""


def is_tensor(x: Any) -> bool:
    return core.is_tensor(x) or isinstance(x, (Variable, KerasTensor)) or pipelines.is_theirs(x)


@dataclasses.dataclass(frozen=True, eq=False)
class _Reference:
    target: Any

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Reference) and other.target is self.target

    def deref(self) -> Any:
        return self.target


def _dressed(plain: Any, dress: Callable[[Any], Any]) -> property:
    get = plain.fget
    return property(lambda x: dress(get(x)), plain.fset)


def _format(x: Tensor, spec: str) -> str:
    return format(x.item(), spec) if x.has_values and (spec or x.ndim == 0) else repr(x)  # type: ignore[attr-defined]


def install() -> None:
    keras.config.set_x64_mode("explicit_x64")  # TensorFlow has no other mode.
    KEPT_INPUT_DTYPES.update(("int64", "uint64"))
    operators.install()
    common = {
        "get_shape": lambda x: TensorShape(x.shape),
        "set_shape": lambda x, shape: TensorShape(x.shape).assert_is_compatible_with(shape),
        "ref": lambda x: _Reference(x),
        "device": property(lambda x: devices.list_logical_devices()[-1].name),
    }
    for kind in (Tensor, Variable, KerasTensor):
        shape, dtype = (
            next(vars(k)[n] for k in kind.__mro__ if n in vars(k)) for n in ("shape", "dtype")
        )
        members = {
            "shape": _dressed(shape, TensorShape),
            "dtype": _dressed(dtype, lambda name: DTYPES.get(name, name)),
        }
        _add(kind, common | members)
    _add(Tensor, {"numpy": lambda x: convert_to_numpy(x)[()], "__format__": _format})
    _add(Variable, variables.METHODS | {"numpy": lambda x: convert_to_numpy(x)[()]})
    _add(ComplexTensor, common | {"dtype": _dressed(vars(ComplexTensor)["dtype"], DTYPES.get)})
    _add(Text, common | {"dtype": DTYPES["string"]})


def _add(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(kind, name, member)

"""`tf.Variable` is a Keras variable, so layers track it and optimizers update it."""

import contextlib
import enum
import re
from collections.abc import Iterator
from typing import Any

import keras

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.checkpoints.deferral import AutoTrackable
from keras_demitasse.src.compat.names import KerasVariable, tree
from keras_demitasse.src.complex_tensor import ComplexTensor
from keras_demitasse.src.convert import NotReal, Value, any_tensor
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.ops.creation import convert_to_tensor
from keras_demitasse.tf.table import OPS, Op
from keras_demitasse.tf.types import TensorShape
from keras_demitasse.tf.variable_methods import METHODS as METHODS
from keras_demitasse.tf.variable_methods import check_shape, convert_shape, convert_update

Aggregation = enum.Enum("Aggregation", "NONE SUM MEAN ONLY_FIRST_REPLICA")
Synchronization = enum.Enum("Synchronization", "AUTO NONE ON_WRITE ON_READ")


class MadeInTrace(engine.TraceError):
    """A variable is to start from a traced value. The function's next call may well make none."""


class _AnyVariable(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, KerasVariable) if cls is Variable else super().__instancecheck__(x)


class Variable(keras.Variable, metaclass=_AnyVariable):
    upcasts_gradient = False
    # An assignment may change the dimensions that it leaves unknown. None is an unknown rank.
    _declared_shape: TensorShape | None

    def __init__(
        self,
        initial_value: Value = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: Any = None,
        constraint: Op | None = None,
        synchronization: Any = Synchronization.AUTO,
        aggregation: Any = Aggregation.NONE,
        shape: Any = None,
    ) -> None:
        with engine.EagerScope(), pipelines.set_aside():
            value = initial_value() if callable(initial_value) else initial_value
            if isinstance(value, Tensor) and not value.has_values:
                raise MadeInTrace("A `tf.Variable` needs its initial value at once.")
            try:
                value = convert_to_tensor(value, dtype)
            except NotReal as error:
                raise TypeError(f"A `tf.Variable` must hold numbers or bools. {error}") from None
        self._declared_shape = convert_shape(value.shape if shape is None else shape)
        check_shape(self._declared_shape, value.shape)
        if trainable is None:
            trainable = synchronization is not Synchronization.ON_READ
        # With a function for its value, Keras lets it be made while shapes are inferred.
        super().__init__(
            lambda shape, dtype: value,
            value.shape,
            value.dtype,
            trainable,
            autocast=False,
            aggregation=_get_option_name(aggregation or Aggregation.NONE),
            synchronization=_get_option_name(synchronization or Synchronization.AUTO),
            name=name and name.replace("/", "_"),
        )
        if constraint is not None:
            self.constraint = _Constraint(constraint)

    def assign(
        self, value: Value, use_locking: Any = None, name: Any = None, read_value: bool = True
    ) -> Any:
        """Returns the variable, so no gradient reaches `value` through the result."""
        value = convert_update(self, value)
        if value.shape == self.shape:
            super().assign(value)
        elif self._declared_shape is None or self._declared_shape.is_compatible_with(value.shape):
            self.resize(any_tensor(value, self.dtype))
        else:
            raise ValueError(
                f"Variable '{self.path}' has shape {tuple(self._declared_shape)}, so it cannot be "
                f"assigned a value of shape {tuple(value.shape)}."
            )
        return self if read_value else None

    def assign_add(self, delta: Value, *args: Any, **kwargs: Any) -> Any:
        return self.assign(self._combine(engine.add, delta), *args, **kwargs)

    def assign_sub(self, delta: Value, *args: Any, **kwargs: Any) -> Any:
        return self.assign(self._combine(engine.subtract, delta), *args, **kwargs)

    def _combine(self, op: Op, delta: Value) -> Any:
        delta = convert_update(self, delta)
        if delta.shape != self.shape:
            raise ValueError(
                f"Variable '{self.path}' has shape {tuple(self.shape)}, so it cannot be updated "
                f"by a delta of shape {tuple(delta.shape)}."
            )
        value: Any = self.value
        if type(value) is Tensor:
            return op(value, delta)
        return ComplexTensor(op(value.real, delta.real), op(value.imag, delta.imag))

    def __bool__(self) -> bool:
        return bool(self.value)


def _get_option_name(option: Any) -> str:
    """Keras's spelling of an aggregation or a synchronization."""
    return str(getattr(option, "name", option)).lower()


class _Constraint(keras.constraints.Constraint):
    def __init__(self, function: Op) -> None:
        self._function = function

    def __call__(self, w: Any) -> Any:
        return self._function(w)


class Module(AutoTrackable):
    """It finds the variables among its attributes, those of layers and other modules too."""

    def __init__(self, name: str | None = None) -> None:
        if name is not None and not re.fullmatch(r"[a-zA-Z_]\w*", name, re.ASCII):
            raise ValueError(f"A module's name must be a Python identifier, got name={name!r}.")
        self._name = name

    @property
    def name(self) -> str:
        return getattr(self, "_name", None) or _WORD_START.sub("_", type(self).__name__).lower()

    @property
    def name_scope(self) -> contextlib.AbstractContextManager[str]:
        return contextlib.nullcontext(f"{self.name}/")

    @classmethod
    def with_name_scope(cls, method: Op) -> Op:
        return method

    @property
    def variables(self) -> tuple[Any, ...]:
        return tuple(x for x in _walk_members(self, {id(self)}) if isinstance(x, KerasVariable))

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(x for x in self.variables if x.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Any, ...]:
        return tuple(x for x in self.variables if not x.trainable)

    @property
    def submodules(self) -> tuple[Any, ...]:
        return tuple(x for x in _walk_members(self, {id(self)}) if isinstance(x, _CONTAINERS))


# Keras 2's layers, metrics and optimizers were modules.
_CONTAINERS = (Module, keras.Layer, keras.Metric, keras.Optimizer)
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<!^)(?=[A-Z][a-z])")


def _walk_members(owner: Any, seen_ids: set[int]) -> Iterator[Any]:
    """In TensorFlow's order: the attributes sorted by name, and then the members of each."""
    if isinstance(owner, Module):
        members = [x for _, value in sorted(vars(owner).items()) for x in tree.flatten(value)]
    else:
        members = owner.variables
    children = []
    for member in members:
        if id(member) not in seen_ids:
            seen_ids.add(id(member))
            yield member
            if isinstance(member, _CONTAINERS):
                children.append(member)
    for child in children:
        yield from _walk_members(child, seen_ids)


class _Initializer(keras.Initializer):
    """TensorFlow's own draw from `tf.random`, so afresh at each call, unlike Keras's."""

    draw: str

    def __init__(self, **options: Any) -> None:
        self._options = options

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        return OPS[self.draw](shape, dtype=dtype or "float32", **self._options)

    def get_config(self) -> dict[str, Any]:
        return self._options


@keras.saving.register_keras_serializable("demitasse")
class RandomNormal(_Initializer):
    draw = "random.normal"

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        super().__init__(mean=mean, stddev=stddev, seed=seed)


@keras.saving.register_keras_serializable("demitasse")
class RandomUniform(_Initializer):
    draw = "random.uniform"

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        super().__init__(minval=minval, maxval=maxval, seed=seed)


def constant_initializer(value: Value = 0) -> Op:
    if isinstance(value, (int, float)):
        return keras.initializers.Constant(value)
    return lambda shape, dtype=None: dispatch.FUNCTIONS["constant"](value, dtype, shape)


NAMES: dict[str, Any] = {
    "Variable": Variable,
    "VariableAggregation": Aggregation,
    "VariableSynchronization": Synchronization,
    "Module": Module,
    "constant_initializer": constant_initializer,
    "ones_initializer": keras.initializers.Ones,
    "zeros_initializer": keras.initializers.Zeros,
    "random_normal_initializer": RandomNormal,
    "random_uniform_initializer": RandomUniform,
}

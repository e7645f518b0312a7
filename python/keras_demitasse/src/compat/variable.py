"""Keras variables, each over one engine variable. A backend does that through private methods."""

import contextvars
import sys
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import cells, distribution_lib, foreign, pipelines, tapes
from keras_demitasse.src.compat.names import KerasVariable, get_stateless_scope, standardize_dtype
from keras_demitasse.src.complex_tensor import PARTS, ComplexTensor
from keras_demitasse.src.convert import (
    HALVES,
    DType,
    Value,
    any_tensor,
    convert_to_numpy,
    convert_to_tensor,
    is_complex,
    widened,
)

RELIES_ON = {
    "backend.common.variables:Variable": [
        *("_convert_to_tensor", "_direct_assign", "_dtype", "_initialize"),
        *("_initialize_with_initializer", "_initializer", "_layout", "_maybe_autocast", "_shape"),
        *("_ndim", "_value"),
    ]
}


class Widening:
    """While one is entered, this thread sees 16-bit variables as float32."""

    def __enter__(self) -> None:
        self._token = _widening.set(self)

    def __exit__(self, *error: object) -> None:
        _widening.reset(self._token)

    def widen(self, variable: "Variable", stored: Tensor) -> Tensor:
        return widened(stored)

    def narrow(self, variable: "Variable", value: Tensor) -> Tensor:
        """What to store, rounded to nearest if need be, when the float32 `value` is assigned."""
        return value


_widening: contextvars.ContextVar[Widening | None] = contextvars.ContextVar(
    "widening", default=None
)
current_widening = _widening.get


def _numbers(value: Value, dtype: DType) -> Any:
    is_pair = is_complex(value) if dtype is None else standardize_dtype(dtype) in PARTS
    return (any_tensor if is_pair else convert_to_tensor)(value, dtype)


def _packed(value: Any) -> Tensor:
    """A complex variable is a real one with a last axis for the two parts."""
    return engine.stack([value.real, value.imag], -1) if type(value) is ComplexTensor else value


class Variable(KerasVariable):
    """Reading or assigning one while a step is traced makes it part of the program's state."""

    # None until the variable is initialised, which a stateless scope defers.
    _cell: engine.Variable | None = None
    # For a 16-bit moving statistic, the float32 value that it was rounded from. No file holds it.
    _unrounded: "Variable | None" = None
    # How it is divided among several devices, if it is.
    division: distribution_lib.Division | None = None
    # For a loss scale, the number of its optimizer.
    scaler_number = 0
    # Whether a `LossScaleOptimizer` trains it. It is then no gradient, whatever it is assigned.
    has_scaler = False
    # Whether its gradient is float32 if it is float16, since no loss scale guards such a weight.
    upcasts_gradient = True

    @property
    def _value(self) -> Tensor | None:
        return None if self._cell is None else self._unpacked(self._cell.read())

    @_value.setter
    def _value(self, value: Value | None) -> None:
        if value is None:
            self._cell = None
        elif self._cell is None:
            self._initialize(value)
        else:
            self._direct_assign(_numbers(value, self._dtype))

    @property
    def value(self) -> Tensor:
        if self._cell is None or get_stateless_scope() is not None:
            value: Tensor = super().value
        else:
            value = self._maybe_autocast(self._unpacked(cells.read(self._cell)))
        if self.scaler_number:
            return engine.mark_loss_scale(value, self.scaler_number, False)
        widening = self._widening()
        return value if widening is None else widening.widen(self, value)

    @property
    def dtype(self) -> str:
        return super().dtype if self._widening() is None else "float32"

    @property
    def stored_value(self) -> Tensor | None:
        """Whatever scope is open."""
        return self._value

    @property
    def stored_dtype(self) -> str:
        return self._dtype

    def assign(self, value: Value) -> Tensor:
        foreign.refuse_assignment(self.path)
        if (widening := self._widening()) is not None:
            value = widening.narrow(self, convert_to_tensor(value, "float32"))
        return super().assign(value)

    def restore(self, value: Value) -> None:
        """Sets it at once and for good, even while a step is traced or shapes are inferred."""
        with engine.EagerScope():
            stored = _numbers(value, self._dtype)
            if self._cell is None:
                self._initializer = lambda shape, dtype: stored
            else:
                self._cell.assign(_packed(stored))
                self._share_out()

    def resize(self, value: Tensor) -> None:
        """Assigns a value of another shape. Programs that read the variable are traced again."""
        if engine.is_tracing() or get_stateless_scope() is not None:
            raise engine.TraceError(f"Variable '{self.path}' changes its shape to {value.shape}.")
        self._shape, self._ndim = tuple(value.shape), len(value.shape)
        self._initialize(value)

    def _maybe_autocast(self, value: Tensor) -> Tensor:
        return super()._maybe_autocast(tapes.note_read(self, value))

    def _unpacked(self, stored: Tensor) -> Any:
        return ComplexTensor(*engine.unstack(stored, -1)) if self._dtype in PARTS else stored

    def _widening(self) -> Widening | None:
        return _widening.get() if self._dtype in HALVES else None

    def _initialize(self, value: Value) -> None:
        foreign.refuse_strategy()
        with engine.EagerScope(), engine.HostScope():
            initial = _numbers(value, self._dtype)
            if self._shape is not None and initial.shape != self._shape:
                raise ValueError(
                    f"Variable '{self.path}' has shape {self._shape}, but its initial value has "
                    f"shape {initial.shape}."
                )
            self._cell = engine.Variable(_packed(initial))
            self._choose_division(initial.shape)
            self._share_out()

    def _choose_division(self, shape: tuple[int, ...]) -> None:
        """Keras passes a weight's `_layout` on to the optimizer's state for it."""
        if (distribution := distribution_lib.model_parallel()) is not None:
            self._shape = shape
            layout = distribution.get_variable_layout(self)
            self._layout = layout if any(getattr(layout, "axes", [layout])) else None
        division = distribution_lib.division_of(self._layout, shape, f"Variable '{self.path}'")
        if division is not None and self._dtype in PARTS:
            division = division._replace(axes=(*division.axes, distribution_lib.UNDIVIDED))
        self.division = division

    def _share_out(self) -> None:
        """At once, so that neither the host nor one device has to hold all of a large model."""
        if self.division is not None and self._cell is not None and not engine.is_recording():
            engine.place(self._cell, self.division)

    def _initialize_with_initializer(self, initializer: Any) -> None:
        # On the host, weights start the same for any device, and no op has to be compiled for it.
        with engine.EagerScope(), engine.HostScope(), pipelines.set_aside():
            self._initialize(initializer(self._shape, dtype=self._dtype))

    def _direct_assign(self, value: Tensor) -> None:
        if self._cell is None:
            self._initialize(value)
        else:
            stored = _packed(value)
            if self.has_scaler:
                stored = engine.mark_loss_scale(stored, 0, False)
            cells.assign(self._cell, stored)
            self._share_out()

    def _convert_to_tensor(self, value: Value, dtype: DType = None) -> Tensor:
        if self._cell is not None or get_stateless_scope() is not None:
            return _numbers(value, dtype)
        with engine.EagerScope():  # An initial value is needed now, even inside a trace.
            return _numbers(value, dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        foreign.refuse_raw_op(sys._getframe(1))
        return np.asarray(convert_to_numpy(self), dtype)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        """An input pipeline reads the present value for each element."""
        foreign.refuse_raw_op(sys._getframe(1))
        tf = pipelines.tensorflow()
        if not pipelines.is_traced():
            return tf.convert_to_tensor(convert_to_numpy(self), dtype)
        value = tf.numpy_function(lambda: convert_to_numpy(self.stored_value), [], self._dtype)
        return tf.cast(tf.ensure_shape(value, self.shape), dtype or self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        # It may be restored where there are other devices.
        return vars(self) | {"_cell": self._value, "_layout": None, "division": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        value = state["_cell"]
        self.__dict__.update(
            state, _cell=None if value is None else engine.Variable(_packed(value))
        )

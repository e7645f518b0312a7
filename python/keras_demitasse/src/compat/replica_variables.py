"""A variable's `aggregation` and `synchronization`, where a replica reads or assigns it."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import KerasVariable, get_stateless_scope
from keras_demitasse.src.convert import FLOATS, convert_to_tensor
from keras_demitasse.src.replicas import collectives, context, operations, variables
from keras_demitasse.src.replicas.context import Frame, Phase

_Method = Callable[..., Any]

# The assigned value is the variable's own with a change, and only the change is aggregated.
_is_incremental = contextvars.ContextVar("is_incremental", default=False)


def mark_incremental(original: _Method) -> _Method:
    """For a method such as `scatter_add`, which assigns the whole variable to change a part."""

    @functools.wraps(original)
    def update(*args: Any, **kwargs: Any) -> Any:
        token = _is_incremental.set(True)
        try:
            return original(*args, **kwargs)
        finally:
            _is_incremental.reset(token)

    return update


def _get_active_frame(variable: Any) -> Frame | None:
    """None where the variable is read and assigned as it is stored."""
    frame = context.get_frame()
    if frame is None or frame.execution is None or frame.phase is Phase.UPDATE:
        return None
    is_suspended = frame.execution.is_traced and not engine.is_tracing()
    return None if is_suspended or variable._cell is None or get_stateless_scope() else frame


def _add_registration(original: _Method) -> _Method:
    @functools.wraps(original)
    def initialize(variable: Any, *args: Any, **kwargs: Any) -> None:
        frame = context.get_frame()
        with context.enter(frame and frame._replace(phase=Phase.UPDATE)):
            original(variable, *args, **kwargs)
        record = variables.get_record(variable, is_mirrored=frame is not None)
        if frame is not None and frame.execution is not None and not frame.execution.is_traced:
            variables.broadcast_new_variables(frame.replicas, [record])

    return initialize


def _add_read_aggregation(original: _Method) -> _Method:
    """In a trace, a variable stands for the replica's copy, even in cross-replica code."""

    @functools.wraps(original)
    def read(variable: Any, value: Any) -> Any:
        frame = _get_active_frame(variable)
        if frame is None or frame.execution is None or frame.phase is not Phase.CROSS_REPLICA:
            return original(variable, value)
        if type(value) is Tensor and frame.execution.has_copies(variable):
            aggregation = variables.get_record(variable).get_read_aggregation()
            [value] = collectives.aggregate_tensors(frame, [value], [aggregation])
        return original(variable, value)

    return read


def _aggregate(frame: Frame, variable: Any, value: Tensor, aggregation: str) -> Tensor:
    if aggregation == "mean" and value.dtype not in FLOATS:
        raise ValueError(
            f"Variable '{variable.path}' is {value.dtype}, so a replica cannot update it with the "
            "aggregation MEAN. Use a float dtype, or update it in cross-replica context."
        )
    return collectives.aggregate_tensors(frame, [value], [aggregation])[0]


def _add_write_aggregation(original: _Method) -> _Method:
    @functools.wraps(original)
    def assign(variable: Any, value: Any) -> Any:
        frame = _get_active_frame(variable)
        if frame is None or frame.execution is None:
            return original(variable, value)
        record = variables.get_record(variable)
        if variable.stored_dtype.startswith("complex"):
            frame.execution.note_write(variable)
            return original(variable, value)
        value = convert_to_tensor(value, variable.stored_dtype)
        if frame.phase is Phase.CROSS_REPLICA:
            replica_id, count = frame.execution.get_replica_id(), frame.replicas.count
            original(variable, variables.distribute_value(record, value, replica_id, count))
            return value
        previous = variable.stored_value
        if frame.has_empty_batch and value.shape == previous.shape:
            value = collectives.replace_nan(value, previous)
        if record.is_on_read or record.aggregation == "none":
            frame.execution.note_write(variable)
            return original(variable, value)
        if _is_incremental.get():
            value = previous + _aggregate(frame, variable, value - previous, record.aggregation)
        else:
            value = _aggregate(frame, variable, value, record.aggregation)
        return operations.update_copies(original, variable, value)

    return assign


def add_increment_aggregation(original: _Method) -> _Method:
    @functools.wraps(original)
    def update(variable: Any, delta: Any, *args: Any, **kwargs: Any) -> Any:
        frame = _get_active_frame(variable)
        if frame is None or frame.phase is not Phase.REPLICA:
            return original(variable, delta, *args, **kwargs)
        record = variables.get_record(variable)
        # All replicas update the one instance of a variable that was created outside the scope.
        is_single = not (record.is_mirrored or frame.replicas.is_multi_worker)
        aggregation = "sum" if is_single else record.aggregation
        if record.is_on_read or aggregation == "none":
            return original(variable, delta, *args, **kwargs)
        delta = _aggregate(frame, variable, convert_to_tensor(delta, variable.dtype), aggregation)
        return operations.update_copies(original, variable, delta, *args, **kwargs)

    return update


PATCHES: list[tuple[Any, ...]] = [
    (KerasVariable, "__init__", _add_registration),
    (KerasVariable, "_maybe_autocast", _add_read_aggregation),
    (KerasVariable, "assign", _add_write_aggregation),
    (KerasVariable, "assign_add", add_increment_aggregation),
    (KerasVariable, "assign_sub", add_increment_aggregation),
]

"""`strategy.extended`, for code that updates variables in cross-replica context."""

import contextlib
from collections.abc import Sequence
from typing import Any

import demitasse._engine as engine
from keras_demitasse.src.replicas import context
from keras_demitasse.src.replicas.context import Phase
from keras_demitasse.tf.table import Op


class Extended:
    def __init__(self, strategy: Any, devices: Sequence[str]) -> None:
        self._strategy = strategy
        self.worker_devices = self.parameter_devices = tuple(devices)
        self.should_checkpoint = self.should_save_summary = engine.rank() == 0

    def call_for_each_replica(self, fn: Op, args: Any = (), kwargs: Any = None) -> Any:
        return self._strategy.run(fn, args, kwargs)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        return self._strategy.reduce(getattr(reduce_op, "name", reduce_op), value)

    def batch_reduce_to(
        self, reduce_op: Any, value_destination_pairs: Any, options: Any = None
    ) -> Any:
        return self.reduce_to(reduce_op, [value for value, _ in value_destination_pairs], None)

    def update(
        self, var: Any, fn: Op, args: Any = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        frame = context.get_frame()
        with context.enter(frame and frame._replace(phase=Phase.UPDATE)):
            result = fn(var, *args, **(kwargs or {}))
        return result if group else [result]

    def colocate_vars_with(self, colocate_with_variable: Any) -> Any:
        return contextlib.nullcontext()

    def value_container(self, value: Any) -> Any:
        return value

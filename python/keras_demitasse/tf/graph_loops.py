"""Reports the reads by which a loop statement is recognized as one that AutoGraph converts."""

import functools
import importlib
from collections.abc import Iterator
from typing import Any

from demitasse._engine import Tensor
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.src.random_streams import note_iteration


def install() -> None:
    for owner in (Tensor, Variable):
        for name, is_first in ("__bool__", False), ("__index__", True), ("__int__", True):
            if hasattr(owner, name):
                _report_calls(owner, name, is_first)
    _report_rows(Tensor)
    pipelines.configure_tensorflow("loops", _report_dataset_elements)


def _report_dataset_elements(tf: Any) -> None:
    iterators = importlib.import_module("tensorflow.python.data.ops.iterator_ops")
    _report_calls(iterators.OwnedIterator, "__next__", is_first=False)


def _report_calls(owner: Any, name: str, is_first: bool) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(self: Any) -> Any:
        note_iteration(is_first)
        return original(self)

    setattr(owner, name, method)


def _report_rows(owner: Any) -> None:
    iterate = owner.__iter__

    def report_row(index: int, row: Tensor) -> Tensor:
        note_iteration(is_first=index == 0)
        return row

    def iterate_and_report(self: Tensor) -> Iterator[Tensor]:
        return (report_row(index, row) for index, row in enumerate(iterate(self)))

    owner.__iter__ = iterate_and_report

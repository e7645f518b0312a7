"""Errors that scripts can catch by their built-in class, and by the one in `tf.errors`."""

import functools
import importlib
import importlib.util
from typing import Any


def create_not_found_error(message: str, base: Any = FileNotFoundError) -> Exception:
    return _create_error_class("NotFoundError", base)(message)


def create_data_loss_error(path: Any, reason: object) -> Exception:
    message = f"The checkpoint file '{path}' is corrupt or truncated: {reason}"
    return _create_error_class("DataLossError", ValueError)(message)


@functools.cache
def _create_error_class(name: str, base: type[Exception]) -> Any:
    if importlib.util.find_spec("tensorflow") is None:
        return base
    tensorflow_class = getattr(importlib.import_module("tensorflow").errors, name)

    def initialize(self: Any, message: str) -> None:
        tensorflow_class.__init__(self, None, None, message)

    methods = {"__init__": initialize, "__reduce__": lambda self: (base, (self.message,))}
    return type(name, (tensorflow_class, base), methods)

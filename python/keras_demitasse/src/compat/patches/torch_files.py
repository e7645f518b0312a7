"""A file that Keras wrote under torch names an optimizer that is made of torch's ops."""

import functools
from collections.abc import Callable
from typing import Any

from keras.src.saving import serialization_lib

from keras_demitasse.src.compat.patching import patch


def install() -> None:
    patch(serialization_lib, "_retrieve_class_or_fn", _retrieving_portable_optimizers)


def _retrieving_portable_optimizers(retrieve: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(retrieve)
    def function(name: str, registered_name: str, module: Any, *args: Any, **kwargs: Any) -> Any:
        if str(module).startswith("keras.src.backend.torch.optimizers."):
            module = "keras.optimizers"
        return retrieve(name, registered_name, module, *args, **kwargs)

    return function

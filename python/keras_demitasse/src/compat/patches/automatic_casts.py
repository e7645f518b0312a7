"""Marks the casts that Keras makes for a dtype policy, which a compiled step may skip."""

import functools
from collections.abc import Callable
from typing import Any

from keras import dtype_policies, layers

from keras_demitasse.src.casts import is_automatic
from keras_demitasse.src.compat.names import AutocastScope
from keras_demitasse.src.compat.patching import patch


def install() -> None:
    patch(dtype_policies.DTypePolicy, "convert_input", _automatic)
    patch(AutocastScope, "maybe_cast", _automatic)
    for name in ("BatchNormalization", "GroupNormalization", "LayerNormalization"):
        patch(getattr(layers, name), "call", _automatic)


def _automatic(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def method(*args: Any, **kwargs: Any) -> Any:
        token = is_automatic.set(True)
        try:
            return theirs(*args, **kwargs)
        finally:
            is_automatic.reset(token)

    return method

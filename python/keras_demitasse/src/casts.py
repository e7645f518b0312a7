"""Telling the casts that Keras makes for a dtype policy from those that a script asks for.

The script's always round. Keras's only choose how a value is stored, so a compiled step may skip
them.
"""

import contextvars

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import get_keras_mask, set_keras_mask

is_automatic = contextvars.ContextVar("automatic", default=False)


def cast(x: Tensor, dtype: str) -> Tensor:
    return (engine.loose_cast if is_automatic.get() else engine.cast)(x, dtype)


def rounded(x: Tensor) -> Tensor:
    """A 16-bit tensor cast to its own type. A compiled step may have held it in float32 so far."""
    if is_automatic.get() or not engine.is_tracing():
        return x
    result = engine.cast(engine.cast(x, "float32"), x.dtype)
    if (mask := get_keras_mask(x)) is not None:
        set_keras_mask(result, mask)
    return result

"""Keras keeps its policy, scopes and seeds for each thread. A replica's thread inherits them."""

from collections.abc import Callable
from typing import Any

from keras.src.backend.common import global_state

RELIES_ON = {"backend.common.global_state": ["GLOBAL_STATE_TRACKER"]}


def inherit_keras_state(function: Callable[[], Any]) -> Callable[[], Any]:
    """`function`, for another thread to call with this thread's state."""
    state = {
        name: value.copy() if type(value) is list else value
        for name, value in vars(global_state.GLOBAL_STATE_TRACKER).items()
    }

    def call() -> Any:
        vars(global_state.GLOBAL_STATE_TRACKER).update(state)
        return function()

    return call

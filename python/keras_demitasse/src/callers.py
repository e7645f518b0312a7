"""Pointing a warning at the user's line."""

import sys


def user_level() -> int:
    """The `stacklevel` of the first frame outside Keras and its backend."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("keras.", "keras_demitasse.")
    ):
        frame, level = frame.f_back, level + 1
    return level

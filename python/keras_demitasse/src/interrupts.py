"""Ctrl-C while a model's Python runs.

Keras checks the inputs of every functional model under a bare `except`, which turns a
KeyboardInterrupt into a false warning or error. Python itself drops one in a finaliser.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_pressed = False


def _note_and_interrupt(_signal: int, _frame: FrameType | None) -> None:
    global _pressed
    _pressed = True
    # Here too, as the exception may strike before the block's own clean-up can.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    raise KeyboardInterrupt


@contextlib.contextmanager
def never_swallowed() -> Iterator[None]:
    """A block in which Ctrl-C is pressed ends with KeyboardInterrupt. Users' handlers stay."""
    global _pressed
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    _pressed = False
    try:
        signal.signal(signal.SIGINT, _note_and_interrupt)
        yield
    except Exception:
        if not _pressed:
            raise
    finally:
        if signal.getsignal(signal.SIGINT) is _note_and_interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if _pressed:
        raise KeyboardInterrupt

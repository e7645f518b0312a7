"""Handing a step's loss and gradients to whoever is checking the step."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence

from demitasse._engine import Tensor

Check = Callable[[Tensor, Sequence[Tensor]], None]

_current: contextvars.ContextVar[Check | None] = contextvars.ContextVar("check", default=None)


@contextlib.contextmanager
def checked_by(check: Check | None) -> Iterator[None]:
    token = _current.set(check)
    try:
        yield
    finally:
        _current.reset(token)


def submit(loss: Tensor, gradients: Sequence[Tensor | None] = ()) -> None:
    if (check := _current.get()) is not None:
        check(loss, [gradient for gradient in gradients if gradient is not None])

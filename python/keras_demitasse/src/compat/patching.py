"""The one way in which Keras is changed, so that a test knows every place."""

from collections.abc import Callable
from typing import Any

# Each class or module that has been patched, with the name of the attribute.
PATCHED: list[tuple[Any, str]] = []


def patch(owner: Any, name: str, replacement: Callable[..., Any], *options: Any) -> None:
    """Puts `replacement(theirs, *options)` in the place of an attribute, which must exist."""
    put(owner, name, replacement(getattr(owner, name), *options))


def put(owner: Any, name: str, value: Any) -> None:
    """For an attribute that Keras inherits from Python, or sets only on objects."""
    setattr(owner, name, value)
    PATCHED.append((owner, name))

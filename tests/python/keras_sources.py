"""Digests of the code in Keras that `compat` replaces or relies on.

When test_compat.py names a change, compare that code in the two releases and adapt its user. Then
run this file under the new Keras, to record the digests in keras_sources.json.
"""

import ast
import functools
import hashlib
import importlib
import json
import pkgutil
import re
import sys
from pathlib import Path

import demitasse  # noqa: F401

# isort: split
import keras

from keras_demitasse.src import compat
from keras_demitasse.src.compat import patching

RECORD = Path(__file__).with_suffix(".json")
MODULES = [
    importlib.import_module(found.name)
    for found in pkgutil.walk_packages(compat.__path__, f"{compat.__name__}.")
]
_SCOPES = (ast.ClassDef, ast.FunctionDef)


def places():
    """Each class or module of Keras, with a name in it that is patched or used."""
    yield from patching.PATCHED
    for module in MODULES:
        yield from (row[:2] for row in getattr(module, "PATCHES", ()))
        for path, names in getattr(module, "RELIES_ON", {}).items():
            home, _, class_name = path.partition(":")
            owner = importlib.import_module(f"keras.src.{home}")
            yield from ((getattr(owner, class_name) if class_name else owner, x) for x in names)


def label(owner, name):
    return f"{owner.__name__.removeprefix('keras.src.')}.{name}"


def digest(code):
    return hashlib.sha256(code.encode()).hexdigest()[:12] if code else "absent"


def digests():
    return {label(*place): digest(code_of(*place)) for place in places()}


def code_of(owner, name):
    """The name's definition in the files, or else the lines that mention it."""
    scopes = list(_scopes_of(owner))
    for lines, scope in scopes:
        if found := [x for x in scope.body if isinstance(x, _SCOPES) and x.name == name]:
            return "\n".join(line for node in found for line in _code(lines, node))
    mention = re.compile(rf"\b{name}\b")
    found = [line for lines, scope in scopes for line in _code(lines, scope)]
    return "\n".join(filter(mention.search, found))


def _scopes_of(owner):
    if not isinstance(owner, type):
        yield parse(Path(owner.__file__).read_text())
        return
    for base in owner.__mro__:
        if base.__module__.startswith("keras."):
            lines, module = parse(Path(sys.modules[base.__module__].__file__).read_text())
            classes = [x for x in module.body if isinstance(x, ast.ClassDef)]
            yield from ((lines, x) for x in classes if x.name == base.__name__)


@functools.cache
def parse(text):
    """Docstrings and comments become empty lines. Unlike a syntax tree, lines suit any Python."""
    lines, module = text.splitlines(), ast.parse(text)
    for node in ast.walk(module):
        if isinstance(node, (ast.Module, *_SCOPES)) and ast.get_docstring(node) is not None:
            first, last = node.body[0].lineno - 1, node.body[0].end_lineno
            lines[first:last] = [""] * (last - first)
    return ["" if line.lstrip().startswith("#") else line for line in lines], module


def _code(lines, node):
    if not isinstance(node, ast.Module):
        lines = lines[min(x.lineno for x in (node, *node.decorator_list)) - 1 : node.end_lineno]
    return [line for line in lines if line.strip()]


if __name__ == "__main__":
    record = digests()
    RECORD.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
    print(f"Recorded {len(record)} digests for Keras {keras.__version__}.")

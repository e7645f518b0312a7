"""`demitasse run`: a script's own modules get our `tf`, and installed libraries the real one.

It imports neither Keras nor TensorFlow, so the script's first lines can still configure them.
"""

import builtins
import functools
import importlib
import os
import pkgutil
import runpy
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_BACKEND = "demitasse"
_TENSORFLOW = ("tensorflow", "tf_keras")
_LIBRARIES = ("demitasse", "keras", "keras_demitasse", *_TENSORFLOW)
# These packages hold TensorFlow's insides, which none of its public names leads to.
_INSIDES = tuple(f"tensorflow.{name}." for name in ("compiler", "core", "python", "tools"))
_INSTALLED = {"site-packages", "dist-packages"}

_python_import = builtins.__import__
_python_import_module = importlib.import_module


def run(script: str, arguments: Sequence[str], is_module: bool = False) -> None:
    os.environ["KERAS_BACKEND"] = _BACKEND
    sys.meta_path.insert(0, _BackendKeeper())
    builtins.__import__ = _import
    importlib.import_module = _import_module
    sys.argv = [script, *arguments]
    folder = Path.cwd() if is_module else Path(script).resolve().parent
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(folder)]
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    elif pkgutil.get_importer(script) is not None or script.endswith(".pyc"):
        runpy.run_path(script, run_name="__main__")
    else:
        _run_source(os.path.abspath(script))


def _run_source(path: str) -> None:
    """Unlike `runpy`'s, this `__main__` lasts for the script's threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(main))


def load_tf() -> ModuleType:
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = _BACKEND
    elif (backend := sys.modules["keras"].backend.backend()) != _BACKEND:
        raise ImportError(
            f"Demitasse's `tf` needs its Keras backend, but Keras was imported with {backend}. "
            "Restart, and put `from demitasse import tf` before the other imports."
        )
    return _python_import_module("keras_demitasse.tf.namespace").tf


class _BackendKeeper:
    """Keras reads its variable when it is first imported, which a library may do too."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == "keras":
            _keep_backend()


def _keep_backend() -> None:
    if (asked := os.environ.get("KERAS_BACKEND", _BACKEND)).strip().lower() != _BACKEND:
        print(f"demitasse: the script's KERAS_BACKEND={asked} is overridden.", file=sys.stderr)
    os.environ["KERAS_BACKEND"] = _BACKEND


def _is_for_user(name: str, importer: Mapping[str, Any]) -> bool:
    return name.partition(".")[0] in ("keras", *_TENSORFLOW) and _is_users(
        importer.get("__name__") or "__main__", importer.get("__file__")
    )


@functools.cache
def _is_users(module: str, file: str | None) -> bool:
    if module == "__main__" or file is None:
        return module == "__main__"
    path = Path(file).resolve()
    is_installed = _INSTALLED & {*path.parts} or path.is_relative_to(sysconfig.get_path("stdlib"))
    return not is_installed and module.partition(".")[0] not in _LIBRARIES


def _is_inside(name: str) -> bool:
    return f"{name}.".startswith(_INSIDES) and not name.startswith("tensorflow.python.keras")


def _ours(name: str) -> Any:
    _keep_backend()
    tf = load_tf()
    first, *rest = name.split(".")
    if first == "tf_keras" or rest[:2] == ["python", "keras"]:
        _python_import_module("keras_demitasse.src.compat.keras_2.dialect").select_keras_2()
    if first == "keras" and name.startswith("keras.src"):
        return _python_import_module(name)
    # Many scripts reach for Keras by the private path that editors once suggested.
    rest = rest[1:] if rest[:2] == ["python", "keras"] else rest
    try:
        return functools.reduce(getattr, rest, tf if first == "tensorflow" else tf.keras)
    except AttributeError as error:
        raise ModuleNotFoundError(f"No module named {name!r}: {error}", name=name) from None


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    # Only C code, such as pickle's, passes a list, and it takes the module from `sys.modules`.
    if level or fromlist == [] or not _is_for_user(name, globals or sys._getframe(1).f_globals):
        return _python_import(name, globals, locals, fromlist, level)
    if _is_inside(name):
        if tuple(fromlist or ()) != ("keras",):
            real = _python_import(name, globals, locals, fromlist, level)
            return real if fromlist else _ours("tensorflow")
        name = "tensorflow"
    module = _ours(name)
    return module if fromlist else _ours(name.partition(".")[0])


def _import_module(name: str, package: str | None = None) -> ModuleType:
    if _is_for_user(name, sys._getframe(1).f_globals) and not _is_inside(name):
        return _ours(name)
    return _python_import_module(name, package)

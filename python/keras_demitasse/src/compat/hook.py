"""Follows `import keras`, to register the backend at its start and to patch Keras at its end.

Keras loads only the plug-ins that it lists, unless KERAS_ALLOW_UNOFFICIAL_BACKEND is set, and it
tells none of them when it is complete. The hook does nothing unless Keras is asked for "demitasse".

`keras.config.set_backend` reloads Keras and this package, but the hook stays. So it imports what it
calls afresh each time.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

RELIES_ON = {"backend.config": ["_BACKEND", "PLUGGABLE_BACKENDS"]}

_BACKEND = "demitasse"
_CONFIG = "keras.src.backend.config"
_LAST_OF_KERAS = "keras.wrappers"
_TENSORFLOW = "tensorflow"


def install() -> None:
    if not any(type(finder).__module__ == __name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        self._chosen = self._patched = False
        self._actions: dict[str, Callable[[Any], None]] = {
            "keras": self._finish,
            _CONFIG: self._start,
        }
        # Keras is loading the plug-in with no help from the hook, which has missed its start.
        config = sys.modules.get(_CONFIG)
        if getattr(config, "_BACKEND", None) == _BACKEND and _LAST_OF_KERAS not in sys.modules:
            self._start(config)
            self._actions[_LAST_OF_KERAS] = self._finish

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "keras":
            self._actions.pop(_LAST_OF_KERAS, None)
        if action := self._actions.get(name):
            return self._followed_by(action, name, path)
        if self._patched and name == _TENSORFLOW:
            return self._followed_by(_meet_tensorflow, name, path)
        return None

    def _followed_by(
        self, action: Callable[[Any], None], name: str, path: Any
    ) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec: Any = finder.find_spec(name, path)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _FollowedLoader(spec.loader, action)
                return spec
        return None

    def _start(self, config: Any) -> None:
        self._chosen, self._patched = config.backend() == _BACKEND, False
        if not self._chosen:
            return
        from keras_demitasse.src.compat import versions

        versions.check_keras_version()
        config.PLUGGABLE_BACKENDS |= {_BACKEND}

    def _finish(self, module: Any) -> None:
        if not self._chosen:
            return
        from keras_demitasse.src.compat import install

        install.patch_keras()
        self._patched = True
        _meet_tensorflow(sys.modules.get(_TENSORFLOW))


class _FollowedLoader:
    """Runs a module with its own loader, then calls `action` on it."""

    def __init__(self, loader: Any, action: Callable[[Any], None]) -> None:
        self._loader = loader
        self._action = action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)


def _meet_tensorflow(tf: Any) -> None:
    if not hasattr(tf, "GradientTape"):
        return
    from keras_demitasse.src import foreign
    from keras_demitasse.src.compat import pipeline_ops

    foreign.guard(tf)
    pipeline_ops.install()

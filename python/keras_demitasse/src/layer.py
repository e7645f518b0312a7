"""What the backend adds to every layer."""

from typing import Any

import keras

import demitasse._engine as engine
from keras_demitasse.src.compat import names, scopes


class BackendLayer:
    """Keras's layers derive from it."""


class name_scope(names.name_scope):
    """Keras opens one around each layer, loss and optimizer; errors and profiles use its name."""

    def __enter__(self) -> Any:
        self._label = self._label_within(scopes.innermost_name_scope())
        self._layer_scope = engine.LayerScope(self._label)
        self._layer_scope.__enter__()
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._layer_scope.__exit__(*error)

    def _label_within(self, outer: Any) -> str:
        """A sublayer's name says little alone, so it follows its parent's: "attention/query"."""
        if not isinstance(outer, name_scope) or not isinstance(outer.caller, BackendLayer):
            return self.name
        if outer.caller is self.caller:
            return outer._label
        is_model = isinstance(outer.caller, keras.Model)
        return self.name if is_model else f"{outer._label}/{self.name}"

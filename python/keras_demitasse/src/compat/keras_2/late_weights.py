"""A model of Keras 2 could load a checkpoint before it had weights, and got them once it had."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras.src.backend.common import global_state, variables
from keras.src.utils import tracking

import demitasse._engine as engine
from keras_demitasse.src.checkpoints import children, deferral
from keras_demitasse.src.compat.layers import with_descendants
from keras_demitasse.src.compat.names import get_stateless_scope
from keras_demitasse.src.ops import core

RELIES_ON = {
    "backend.common.variables": ["initialize_all_variables"],
    "layers.layer:Layer": ["_maybe_build"],
}

_Method = Callable[..., Any]


def _wrap_setattr(original: _Method) -> _Method:
    @functools.wraps(original)
    def set_attribute(owner: Any, name: str, value: Any) -> None:
        original(owner, name, value)
        if deferral.get_callbacks(owner) and (name == "built" or children.is_trackable(value)):
            deferral.run_callbacks(owner)

    return set_attribute


@contextlib.contextmanager
def _assign_eagerly() -> Iterator[None]:
    """A model may be built in a trace, or in a scope that discards what is assigned."""
    scope = get_stateless_scope()
    global_state.set_global_attribute("stateless_scope", None)
    try:
        with engine.EagerScope():
            variables.initialize_all_variables()
            yield
    finally:
        global_state.set_global_attribute("stateless_scope", scope)


class _DeferredLoad:
    """Keras loads a `.weights.h5` file all at once, so every layer must be built first."""

    def __init__(self, model: Any, load: Callable[[], Any]) -> None:
        self._model, self._load = model, load

    def load_if_built(self) -> None:
        unbuilt_layers = [layer for layer in with_descendants(self._model) if not layer.built]
        for layer in unbuilt_layers:
            deferral.add_callback(layer, _DeferredLoad, self.load_if_built)
        if not unbuilt_layers:
            self._finish()

    def __call__(self, call_spec: Any) -> None:
        """The model's `_maybe_build`. An explicit `build` may leave layers to the first call."""
        model = self._model
        type(model)._maybe_build(model, call_spec)
        if "_maybe_build" in vars(model):
            core.compute_output_spec(model.call, **call_spec.arguments_dict)
        if "_maybe_build" in vars(model):
            self._finish()

    def _finish(self) -> None:
        cancel_deferred_load(self._model)
        try:
            with _assign_eagerly():
                self._load()
        except BaseException:
            vars(self._model)["_maybe_build"] = self  # The next call must fail too.
            raise


def load_once_built(model: Any, load: Callable[[], Any]) -> None:
    """`load` assigns to the model's variables. It is called before any of them is used."""
    deferred_load = vars(model)["_maybe_build"] = _DeferredLoad(model, load)
    deferred_load.load_if_built()


def cancel_deferred_load(model: Any) -> None:
    if vars(model).pop("_maybe_build", None):
        for layer in with_descendants(model):
            deferral.remove_callback(layer, _DeferredLoad)


PATCHES: list[tuple[Any, ...]] = [
    *((owner, "__setattr__", _wrap_setattr) for owner in (keras.Layer, keras.Metric)),
    *((tracking.TrackedList, name, deferral.then_run_callbacks) for name in deferral.LIST_MUTATORS),
    *(
        (owner, name, deferral.then_run_callbacks)
        for owner in (tracking.TrackedDict, tracking.TrackedOrderedDict)
        for name in deferral.DICT_MUTATORS
    ),
]

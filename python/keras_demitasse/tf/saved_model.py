"""`tf.saved_model.save`, by way of Keras's `ExportArchive`."""

import functools
import inspect
import os
from typing import Any

import keras

from keras_demitasse.export.subject import signature_of
from keras_demitasse.src.compat.patches.once_per_job import saving_once
from keras_demitasse.src.parallel import ranks
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.function import Concrete, Function


class _NoFunctionError(NotImplementedError, ValueError):
    """TensorFlow would save the variables alone."""


def save(obj: Any, export_dir: Any, signatures: Any = None, options: Any = None) -> None:
    named = signatures if isinstance(signatures, dict) else {"serving_default": signatures}
    endpoints = {name: [_concrete(name, x)] for name, x in named.items() if x is not None}
    _write(obj, os.fspath(export_dir), endpoints | _find_functions(obj, bool(endpoints)), options)


def _concrete(name: str, function: Any) -> Concrete:
    found = [function] if isinstance(function, Concrete) else _versions(function, False)
    if len(found) != 1:
        raise ValueError(
            f"saved_model.save: the signature '{name}' must be a `tf.function` with an "
            "`input_signature`, or the result of its `get_concrete_function`."
        )
    return found[0]


def _versions(function: Any, with_calls: bool) -> list[Concrete]:
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, Function):
        return []
    return plain.versions(getattr(function, "__self__", None), with_calls)


def _find_functions(obj: Any, has_signatures: bool) -> dict[str, list[Concrete]]:
    is_model = isinstance(obj, keras.Model)  # Its steps have been called too, but serve nothing.
    names = [x for x in dir(obj) if isinstance(inspect.getattr_static(obj, x, None), Function)]
    found = {name: x for name in names if (x := _versions(getattr(obj, name), not is_model))}
    if is_model and "__call__" not in found and (obj.built or not (found or has_signatures)):
        call = Concrete(functools.partial(obj, training=False), signature_of(obj))
        return {"__call__": [call]} | found
    return found


@saving_once
def _write(obj: Any, path: str, endpoints: dict[str, list[Concrete]], options: Any) -> None:
    if not endpoints:
        raise _NoFunctionError(
            f"Demitasse lacks SavedModels without functions, and the {type(obj).__name__} has no "
            "function to save. Give a `tf.function` an `input_signature`, or call it on tensors "
            "first, or save the variables with `tf.train.Checkpoint`."
        )
    archive = keras.export.ExportArchive()
    for kind in ("variables", "trainable_variables", "non_trainable_variables"):
        archive.add_variable_collection(kind, list(getattr(obj, kind, ())))
    with ranks.alone():
        for name, versions in endpoints.items():
            if len(versions) == 1:
                _add(archive, name, versions[0])
            else:
                added = [_add(archive, f"{name}_{i}", x) for i, x in enumerate(versions)]
                archive.add_endpoint(name, _choosing_among(added))
        archive.write_out(path, options, verbose=False)


def _add(archive: Any, name: str, version: Concrete) -> Any:
    for spec in keras.tree.flatten(version.signature):
        if not hasattr(spec, "shape") or getattr(spec.shape, "rank", 0) is None:
            raise NotImplementedError(
                f"saved_model.save: '{name}' takes {spec}. Each argument needs a spec with a "
                "shape, in which sizes may be None."
            )
    return archive.add_endpoint(name, version.function, list(version.signature))


def _choosing_among(functions: list[Any]) -> Any:
    """TensorFlow keeps a trace for each signature, and picks one when it is called."""

    def call(*args: Any) -> Any:
        specs = keras.tree.map_structure(dispatch.real("TensorSpec").from_tensor, args)
        wanted = [(x.dtype, x.shape.as_list()) for x in keras.tree.flatten(specs)]
        for function in functions:
            own = keras.tree.flatten(function.input_signature)
            if [(x.dtype, x.shape.as_list()) for x in own] == wanted:
                return function(*args)
        raise ValueError(f"saved_model.save: no version of the function takes {specs}.")

    choice = dispatch.real("function")(call, autograph=False)
    for function in functions:
        choice.get_concrete_function(*function.input_signature)
    return choice

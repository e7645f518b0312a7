"""The entry points through which a file or a config of Keras 2 reaches `compat/upgrade`."""

import functools
import importlib
import zipfile
from collections.abc import Callable
from typing import Any

import h5py
import keras
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_api, saving_lib, serialization_lib

from keras_demitasse.src.compat.patching import patch, put
from keras_demitasse.src.compat.upgrade import configs, files, layer_rules
from keras_demitasse.src.compat.upgrade.origin import (
    Origin,
    has_keras_3_keys,
    is_before_keras_3,
    is_keras_2_model_config,
    read_origin,
)

RELIES_ON = {"saving.saving_lib": ["_load_model_from_fileobj"]}

_Function = Callable[..., Any]


def install() -> None:
    for name in layer_rules.INHERITING_LAYERS:
        patch(getattr(keras.layers, name), "from_config", _accept_inherited_arguments)
    patch(keras.models.Model, "from_config", _upgrade_model_config, "Functional")
    patch(keras.models.Sequential, "from_config", _upgrade_model_config, "Sequential")
    patch(legacy_h5_format, "load_model_from_hdf5", _upgrade_h5_model)
    patch(saving_lib, "_load_model_from_fileobj", _upgrade_archive)
    patch(saving_api, "load_weights", _upgrade_weights)
    patch(serialization_lib, "deserialize_keras_object", _upgrade_entry)
    patch(saving_api, "load_model", _accept_any_extension)
    # Keras's public modules hold their own references to these functions.
    tf_keras = importlib.import_module("keras._tf_keras.keras")
    for module in (keras.saving, keras.utils, tf_keras.utils):
        put(module, "deserialize_keras_object", serialization_lib.deserialize_keras_object)
    for module in (keras.saving, keras.models, tf_keras.models):
        put(module, "load_model", saving_api.load_model)


def _accept_any_extension(original: _Function) -> _Function:
    """Keras 2 wrote HDF5 under any name, and up to 2.12 under `.keras` too."""

    @functools.wraps(original)
    def load_model(
        filepath: Any, custom_objects: Any = None, compile: bool = True, safe_mode: bool = True
    ) -> Any:
        is_h5 = isinstance(filepath, h5py.File) or files.is_h5(filepath)
        load = legacy_h5_format.load_model_from_hdf5 if is_h5 else original
        return load(filepath, custom_objects=custom_objects, compile=compile, safe_mode=safe_mode)

    return load_model


def _upgrade_h5_model(original: _Function) -> _Function:
    @functools.wraps(original)
    def load_model_from_hdf5(
        filepath: Any, custom_objects: Any = None, compile: bool = True, safe_mode: bool = True
    ) -> Any:
        if not isinstance(filepath, h5py.File):
            with h5py.File(filepath, "r") as file:
                return load_model_from_hdf5(file, custom_objects, compile, safe_mode)
        load = files.load_h5_model if is_before_keras_3(filepath.attrs) else original
        return load(filepath, custom_objects, compile, safe_mode)

    return load_model_from_hdf5


def _upgrade_archive(original: _Function) -> _Function:
    @functools.wraps(original)
    def load_model_from_fileobj(fileobj: Any, *args: Any, **kwargs: Any) -> Any:
        with zipfile.ZipFile(fileobj) as archive:
            if origin := files.read_archive_origin(archive):
                return files.load_archived_model(archive, origin, *args, **kwargs)
        return original(fileobj, *args, **kwargs)

    return load_model_from_fileobj


def _upgrade_weights(original: _Function) -> _Function:
    @functools.wraps(original)
    def load_weights(model: Any, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> Any:
        if not files.load_weights(model, filepath, skip_mismatch, **kwargs):
            original(model, filepath, skip_mismatch=skip_mismatch, **kwargs)

    return load_weights


def _is_keras_2_entry(entry: Any) -> bool:
    if not isinstance(entry, dict) or "config" not in entry or "class_name" not in entry:
        return False
    if "keras_version" in entry:
        return is_before_keras_3(entry)
    if entry["class_name"] in ("Functional", "Model", "Sequential"):
        return is_keras_2_model_config(entry["config"])
    # Keras 3 always records the module of a layer, and cannot find its class without that.
    return (
        "module" not in entry
        and layer_rules.find_layer_class(str(entry["class_name"])) is not None
        and configs.find_custom_object(entry) is None
        and not has_keras_3_keys(entry["config"])
    )


def _upgrade_entry(original: _Function) -> _Function:
    @functools.wraps(original)
    def deserialize_keras_object(
        config: Any, custom_objects: Any = None, safe_mode: bool = True, **kwargs: Any
    ) -> Any:
        if kwargs.get("module_objects") or not _is_keras_2_entry(config):
            return original(config, custom_objects, safe_mode, **kwargs)
        return files.create_model(config, read_origin(config), custom_objects, safe_mode)

    return deserialize_keras_object


def _upgrade_model_config(original: Any, class_name: str) -> Any:
    @functools.wraps(original.__func__)
    def from_config(cls: Any, config: Any, custom_objects: Any = None) -> Any:
        is_graph = isinstance(config, dict) and "input_layers" in config
        if (is_graph or class_name == "Sequential") and is_keras_2_model_config(config):
            with keras.saving.custom_object_scope(custom_objects or {}):
                entry = {"class_name": class_name, "config": config}
                config = configs.upgrade_model(entry, Origin())["config"]
        model = original.__func__(cls, config, custom_objects)
        if class_name == "Sequential" and config.get("build_input_shape") and not model.built:
            model.build(config["build_input_shape"])
        return model

    return classmethod(from_config)


def _accept_inherited_arguments(original: Any) -> Any:
    @functools.wraps(original.__func__)
    def from_config(cls: Any, config: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if cls.__module__.startswith("keras."):
            config = layer_rules.remove_inherited_arguments(cls, config)
        return original.__func__(cls, config, *args, **kwargs)

    return classmethod(from_config)

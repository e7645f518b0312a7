"""Loads a model or its weights from any file of Keras 2, which is recognized by its content."""

import contextlib
import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_lib, serialization_lib

from keras_demitasse.src.compat import layers
from keras_demitasse.src.compat.upgrade import archives, configs, optimizers, training, weights
from keras_demitasse.src.compat.upgrade.origin import (
    Origin,
    decode_text,
    is_before_keras_3,
    read_origin,
)

RELIES_ON = {"saving.saving_lib": ["_reject_zip_archive_bomb", "_safe_zip_read"]}

Config = dict[str, Any]


def _is_local_file(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and os.path.isfile(path)


def is_h5(path: Any) -> bool:
    """`h5py.is_hdf5` also accepts a zip archive with an HDF5 file at an aligned offset."""
    if not _is_local_file(path):
        return False
    with open(path, "rb") as file:
        return file.read(2) != b"PK" and h5py.is_hdf5(path)


def create_model(entry: Config, origin: Origin, custom_objects: Any, safe_mode: bool) -> Any:
    if serialization_lib.in_safe_mode() is not None:
        safe_mode = serialization_lib.in_safe_mode()
    is_nested = global_state.get_global_attribute("shared_objects/id_to_obj_map") is not None
    with (
        keras.saving.custom_object_scope(custom_objects or {}),
        serialization_lib.SafeModeScope(safe_mode),
        contextlib.nullcontext() if is_nested else serialization_lib.ObjectSharingScope(),
    ):
        model = serialization_lib.deserialize_keras_object(configs.upgrade_model(entry, origin))
    for layer in layers.with_descendants(model):
        # Keras 3 builds a layer that serves as an activation only when it first computes.
        activation = vars(layer).get("activation")
        if isinstance(activation, keras.layers.PReLU) and layer.built and not activation.built:
            activation.build(layer.compute_output_shape(layer.get_build_config()["input_shape"]))
        # In Keras 2 a frozen layer's children are never trained, whatever their own flags are.
        if not layer.trainable:
            layer.trainable = False
    return model


def load_h5_model(file: h5py.File, custom_objects: Any, compile: bool, safe_mode: bool) -> Any:
    if "model_config" not in file.attrs:
        raise ValueError(
            f"'{file.filename}' has no model config. If it holds only weights, build the model "
            "and call `load_weights`."
        )
    origin, entry = read_origin(file.attrs), json.loads(decode_text(file.attrs["model_config"]))
    model = create_model(entry, origin, custom_objects, safe_mode)
    group = saving_lib.safe_get_h5_group(file, "model_weights")
    saved_names = weights.load_weights(group, model, match="both")
    if not compile or "training_config" not in file.attrs:
        return model
    training_config = json.loads(decode_text(file.attrs["training_config"]))
    with keras.saving.custom_object_scope(custom_objects or {}):
        training.compile_model(model, training_config, origin)
    if "optimizer_weights" in file:
        values = map(np.asarray, legacy_h5_format.load_optimizer_weights_from_hdf5_group(file))
        is_legacy = optimizers.is_legacy(training.get_optimizer_entry(training_config))
        optimizers.restore_state(model, list(values), origin, is_legacy, saved_names)
    return model


def load_weights(
    model: Any, path: Any, skip_mismatch: bool, by_name: Any = False, **options: Any
) -> bool:
    """Returns False, and loads nothing, unless Keras 2 wrote the file."""
    if options or not _is_local_file(path):
        return False
    if is_h5(path):
        with h5py.File(path, "r") as file:
            return _load_h5_weights(file, model, skip_mismatch, by_name)
    if by_name or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        if read_archive_origin(archive) is None:
            return False
        load_archived_weights(archive, model, skip_mismatch)
    return True


def _load_h5_weights(file: h5py.File, model: Any, skip_mismatch: bool, by_name: Any) -> bool:
    group = file
    if "layer_names" not in file.attrs and "model_weights" in file:
        group = saving_lib.safe_get_h5_group(file, "model_weights")
    if "layer_names" in group.attrs or "layer_names0" in group.attrs:
        if not is_before_keras_3(group.attrs):
            return False
        weights.load_weights(group, model, skip_mismatch, "name" if by_name else "position")
        return True
    if by_name or not model.built or not archives.is_keras_2_layout(file, model):
        return False
    load_attribute_tree(file, model, skip_mismatch)
    return True


def read_archive_json(archive: zipfile.ZipFile, name: str) -> Any:
    return json.loads(saving_lib._safe_zip_read(archive, name))


def read_archive_origin(archive: zipfile.ZipFile) -> Origin | None:
    """Returns None unless Keras 2 wrote the archive."""
    if "metadata.json" not in archive.namelist():
        return None
    metadata = read_archive_json(archive, "metadata.json")
    origin = read_origin(metadata)
    return origin if "keras_version" in metadata and origin.version < (3,) else None


def load_archived_model(
    archive: zipfile.ZipFile, origin: Origin, custom_objects: Any, compile: bool, safe_mode: bool
) -> Any:
    entry = read_archive_json(archive, "config.json")
    model = create_model(entry, origin, custom_objects, safe_mode)
    compile_config = entry.get("compile_config") if compile else None
    if compile_config and "optimizer" in compile_config:
        with keras.saving.custom_object_scope(custom_objects or {}):
            training.compile_model(model, compile_config, origin)
    load_archived_weights(archive, model)
    return model


def load_archived_weights(
    archive: zipfile.ZipFile, model: Any, skip_mismatch: bool = False
) -> None:
    saving_lib._reject_zip_archive_bomb(archive)
    with tempfile.TemporaryDirectory() as directory:
        archive.extractall(directory)
        with h5py.File(Path(directory, "model.weights.h5"), "r") as file:
            load_attribute_tree(file, model, skip_mismatch, Path(directory, "assets"))


def load_attribute_tree(
    file: h5py.File, model: Any, skip_mismatch: bool, assets_directory: Any = None
) -> None:
    root = archives.read_tree(file)
    archives.load_state(model, root, assets_directory, skip_mismatch)
    values = root.children["optimizer"].read_values()
    if values and getattr(model, "optimizer", None) is not None:
        optimizers.restore_state(model, values, Origin(), has_legacy_order=False)

"""Keras 2 saved under any name: `x.h5` in its HDF5 layout, and others in TensorFlow's formats."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_api

from keras_demitasse.src.callers import user_level
from keras_demitasse.src.checkpoints import saved_graph, state_file
from keras_demitasse.src.checkpoints.bundle import INDEX_SUFFIX
from keras_demitasse.src.checkpoints.legacy_files import WEIGHTS_SUFFIX
from keras_demitasse.src.checkpoints.paths import to_local_path
from keras_demitasse.src.checkpoints.status import LoadStatus, restore_checkpoint
from keras_demitasse.src.checkpoints.writer import write_checkpoint
from keras_demitasse.src.compat.keras_2 import late_weights
from keras_demitasse.src.compat.patches import once_per_job, saves

_Function = Callable[..., Any]
_KERAS_3_SUFFIXES = (WEIGHTS_SUFFIX, ".weights.json")
_HDF5 = (".h5", ".hdf5")
_KERAS_SUFFIXES = (*_KERAS_3_SUFFIXES, *_HDF5, ".keras")
# Whether each `save_format` of Keras 2 means HDF5.
_IS_HDF5 = {"h5": True, "hdf5": True, "keras": True, "tf": False, "tensorflow": False}


def _without_hints(kwargs: dict[str, Any]) -> dict[str, Any]:
    """They chose among TensorFlow's formats, and tuned those."""
    return {k: x for k, x in kwargs.items() if k not in ("options", "save_format", "save_traces")}


def _create_parent_directory(filepath: Any) -> None:
    if "://" not in str(filepath):
        Path(filepath).parent.mkdir(parents=True, exist_ok=True)


@once_per_job.saving_once
@saves.make_atomic
def _write_hdf5_weights(model: Any, path: str) -> None:
    with h5py.File(path, "w") as file:
        legacy_h5_format.save_weights_to_hdf5_group(file, model)


@once_per_job.saving_once
def _write_checkpoint_weights(model: Any, prefix: str) -> None:
    write_checkpoint(prefix, model, {}, is_weights_only=True)
    state_file.record_checkpoint(prefix)


def _wrap_save_weights(original: _Function) -> _Function:
    @functools.wraps(original)
    def save_weights(
        model: Any,
        filepath: Any,
        overwrite: bool = True,
        max_shard_size: Any = None,
        *,
        save_format: str | None = None,
        options: Any = None,
        **kwargs: Any,
    ) -> Any:
        if isinstance(max_shard_size, str):  # Keras 2's third parameter.
            save_format, max_shard_size = max_shard_size, None
        if str(filepath).endswith(_KERAS_3_SUFFIXES) or max_shard_size is not None or kwargs:
            _create_parent_directory(filepath)
            with _count_as_built(model):
                return original(model, filepath, overwrite, max_shard_size, **kwargs)
        path = to_local_path(filepath)
        if (is_hdf5 := _IS_HDF5.get((save_format or "tf").strip().lower())) is None:
            raise ValueError(f"`save_format` must be 'tf' or 'h5', got {save_format!r}.")
        is_hdf5 = is_hdf5 or path.endswith(_KERAS_SUFFIXES)
        if not overwrite and os.path.exists(path if is_hdf5 else path + INDEX_SUFFIX):
            raise FileExistsError(f"'{filepath}' exists, and `overwrite` is False.")
        if not model.weights and not model.built:
            raise ValueError(f"Model '{model.name}' has no weights to save. Build it first.")
        _create_parent_directory(path)
        return (_write_hdf5_weights if is_hdf5 else _write_checkpoint_weights)(model, path)

    return save_weights


def _redirect_to_saving_api(original: _Function) -> _Function:
    """The method would reject Keras 2's arguments."""

    @functools.wraps(original)
    def save_weights(model: Any, *args: Any, **kwargs: Any) -> Any:
        return saving_api.save_weights(model, *args, **kwargs)

    return save_weights


@contextlib.contextmanager
def _count_as_built(model: Any) -> Iterator[None]:
    """A GAN, say, is never called itself, though its parts are built."""
    was_built = model.built
    vars(model)["built"] = was_built or bool(model.weights)
    try:
        yield
    finally:
        vars(model)["built"] = was_built


def _wrap_load_weights(original: _Function) -> _Function:
    @functools.wraps(original)
    def load_weights(model: Any, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> Any:
        kwargs = {k: x for k, x in _without_hints(kwargs).items() if k != "by_name" or x}
        late_weights.cancel_deferred_load(model)

        def load(path: Any) -> None:
            with _count_as_built(model):
                original(model, path, skip_mismatch, **kwargs)

        if filepath is None:
            raise ValueError("load_weights: `filepath` is None. Did `latest_checkpoint` find none?")
        if "://" in str(filepath) and str(filepath).endswith((*_KERAS_3_SUFFIXES, ".keras")):
            return load(filepath)
        path = to_local_path(filepath)
        if not path.endswith(_HDF5) and os.path.isfile(path) and h5py.is_hdf5(path):
            return _load_hdf5_weights(model, path, skip_mismatch, **kwargs)
        if saved_graph.find_bundle(path):
            return _load_checkpoint_weights(model, path, skip_mismatch, kwargs)
        # Version 0.1 added the suffix to a checkpoint's name. The other is in a saved directory.
        names = (path + WEIGHTS_SUFFIX, os.path.join(path, f"model{WEIGHTS_SUFFIX}"))
        if (weights_path := next(filter(os.path.isfile, names), None)) is None:
            if not os.path.exists(path) and not path.endswith(_KERAS_SUFFIXES):
                return _load_checkpoint_weights(model, path, skip_mismatch, kwargs)
            return load(path)
        if model.built or model.weights:
            load(weights_path)
        else:
            late_weights.load_once_built(
                model, functools.partial(load, os.path.abspath(weights_path))
            )
        return LoadStatus()

    return load_weights


def _load_hdf5_weights(model: Any, path: str, skip_mismatch: bool, by_name: bool = False) -> None:
    """Keras 3 would choose the format by the file's suffix."""
    with h5py.File(path, "r") as file:
        group = file if "layer_names" in file.attrs else file["model_weights"]
        if by_name:
            legacy_h5_format.load_weights_from_hdf5_group_by_name(group, model, skip_mismatch)
        else:
            legacy_h5_format.load_weights_from_hdf5_group(group, model)


def _load_checkpoint_weights(
    model: Any, prefix: str, skip_mismatch: bool, kwargs: dict[str, Any]
) -> LoadStatus:
    if kwargs:
        raise ValueError(
            f"load_weights: the checkpoint '{prefix}' is matched by attribute names, so "
            f"{sorted(kwargs)} cannot be passed."
        )
    graph = saved_graph.open_graph(prefix)
    return restore_checkpoint(graph, [model], skips_mismatches=skip_mismatch, requires_match=True)


def _wrap_save_model(original: _Function) -> _Function:
    @functools.wraps(original)
    def save_model(model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(filepath, (str, os.PathLike)) or "://" in str(filepath):
            return original(model, filepath, *args, **kwargs)
        _create_parent_directory(filepath)
        kwargs = _without_hints(kwargs)
        if not str(filepath).endswith((".keras", *_HDF5)) and kwargs.get("zipped") is None:
            kwargs["zipped"] = False
            warnings.warn(
                "Demitasse writes no SavedModel, so the directory has Keras 3's format.",
                stacklevel=user_level(),
            )
        return original(model, filepath, *args, **kwargs)

    return save_model


def _wrap_load_model(original: _Function) -> _Function:
    @functools.wraps(original)
    def load_model(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **_without_hints(kwargs))

    return load_model


def _allow_any_name(original: _Function) -> _Function:
    @functools.wraps(original)
    def initialize(callback: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
        weights_only = args[3] if len(args) > 3 else kwargs.get("save_weights_only")
        kwargs.pop("options", None)
        original(callback, WEIGHTS_SUFFIX if weights_only else ".keras", *args, **kwargs)
        callback.filepath = os.fspath(filepath)

    return initialize


PATCHES: list[tuple[Any, ...]] = [
    *late_weights.PATCHES,
    (saving_api, "save_weights", _wrap_save_weights),
    (saving_api, "save_model", _wrap_save_model),
    (keras.Model, "save_weights", _redirect_to_saving_api),
    (keras.Model, "load_weights", _wrap_load_weights),
    (keras.callbacks.ModelCheckpoint, "__init__", _allow_any_name),
]
ADDITIONS: list[tuple[Any, str, Any]] = [
    (module, "save_model", lambda *args, **kwargs: saving_api.save_model(*args, **kwargs))
    for module in (keras.models, keras.saving)
]
ADDITIONS += [
    (x, "load_model", _wrap_load_model(x.load_model)) for x in (keras.models, keras.saving)
]

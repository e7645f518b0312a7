"""The checkpoints of version 0.1: `NAME-N.npz` and `NAME.weights.h5`, with no state file."""

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from keras_demitasse.src.checkpoints.errors import create_data_loss_error
from keras_demitasse.src.checkpoints.paths import to_local_path

NPZ_SUFFIX = ".npz"
WEIGHTS_SUFFIX = ".weights.h5"
_ALIASES_KEY = "/aliases"
_NUMBER = re.compile(r"\d+")


class NpzReader:
    """A key has the indices of layers and variables. `aliases` maps attribute paths to keys."""

    def __init__(self, prefix: str) -> None:
        self._path = prefix + NPZ_SUFFIX
        try:
            with np.load(self._path) as archive:
                self._arrays = dict(archive)
        except (zipfile.BadZipFile, EOFError, ValueError) as error:
            raise create_data_loss_error(self._path, error) from None
        self.aliases: dict[str, str] = json.loads(str(self._arrays.pop(_ALIASES_KEY, "{}")))
        self.shapes = {key: array.shape for key, array in self._arrays.items()}
        self.dtypes = {key: self.read_tensor(key).dtype.name for key in self._arrays}

    def read_tensor(self, name: str) -> np.ndarray:
        array = self._arrays[name]
        return array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array


def list_npz_checkpoints(directory: Any, name_pattern: str = r".*") -> list[str]:
    """The prefixes in the order of their final numbers."""
    names = [
        name
        for name in _list_names(directory, NPZ_SUFFIX)
        if re.fullmatch(name_pattern, name) and _is_npz_checkpoint(directory, name)
    ]
    names.sort(key=lambda name: (_get_numbers(name)[-1:], _get_numbers(name), name))
    return [os.path.join(os.fsdecode(directory), name) for name in names]


def find_latest_checkpoint(directory: Any) -> str | None:
    if prefixes := list_npz_checkpoints(directory, r".*-\d+") or list_npz_checkpoints(directory):
        return prefixes[-1]
    names = _list_names(directory, WEIGHTS_SUFFIX)
    names = [name for name in names if "ckpt" in name] or names
    if len({_NUMBER.sub("", name) for name in names}) > 1:
        raise ValueError(
            f"'{directory}' has no `checkpoint` state file, and the names of its weight files do "
            f"not give their order: {names}. Pass one of them to `load_weights`."
        )
    return os.path.join(os.fsdecode(directory), max(names, key=_get_numbers)) if names else None


def _list_names(directory: Any, suffix: str) -> list[str]:
    paths = Path(to_local_path(directory)).glob(f"*{suffix}")
    return sorted(path.name.removesuffix(suffix) for path in paths)


def _get_numbers(name: str) -> list[int]:
    return [int(digits) for digits in _NUMBER.findall(name)]


def _is_npz_checkpoint(directory: Any, name: str) -> bool:
    """A corrupt file counts if its name is a checkpoint's, so that restoring it raises."""
    try:
        with zipfile.ZipFile(Path(to_local_path(directory), name + NPZ_SUFFIX)) as archive:
            return "save_counter.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return re.fullmatch(r".*-\d+", name) is not None

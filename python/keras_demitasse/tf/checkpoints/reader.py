"""Reading a checkpoint's tensors by their keys."""

import functools
import os
from typing import Any

from keras_demitasse.src.checkpoints import saved_graph, state_file
from keras_demitasse.src.checkpoints.errors import create_not_found_error
from keras_demitasse.src.checkpoints.foreign_objects import VARIABLE_VALUE
from keras_demitasse.src.checkpoints.legacy_files import NpzReader
from keras_demitasse.src.checkpoints.paths import to_local_path
from keras_demitasse.src.checkpoints.restoration import describe_paths
from keras_demitasse.tf import dispatch, types


class CheckpointReader:
    """`tf.train.load_checkpoint`. A value can also be read by any other path that leads to it."""

    def __init__(self, ckpt_dir_or_file: Any) -> None:
        is_directory = os.path.isdir(to_local_path(ckpt_dir_or_file))
        path = (
            state_file.find_latest_checkpoint(ckpt_dir_or_file)
            if is_directory
            else ckpt_dir_or_file
        )
        if path is None:
            raise ValueError(f"There is no `checkpoint` state file in '{ckpt_dir_or_file}'.")
        self._prefix, self._reader = os.fsdecode(path), saved_graph.open_reader(path)
        # The stored key for each key that is listed.
        self._keys = {key: key for key in self._reader.shapes}
        if isinstance(self._reader, NpzReader):
            aliased_keys = set(self._reader.aliases.values())
            keys = {
                key: key for key in self._keys if key not in aliased_keys
            } | self._reader.aliases
            self._keys = {
                x + saved_graph.ATTRIBUTES + VARIABLE_VALUE: key for x, key in keys.items()
            }

    def has_tensor(self, name: str | bytes) -> bool:
        return self._find_key(os.fsdecode(name)) is not None

    def get_tensor(self, name: str | bytes) -> Any:
        if (key := self._find_key(os.fsdecode(name))) is None:
            raise create_not_found_error(
                f"The checkpoint '{self._prefix}' has no '{os.fsdecode(name)}'. Its keys are "
                f"{describe_paths(sorted(self._keys))}.",
                KeyError,
            )
        return self._reader.read_tensor(key)[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(self._reader.shapes[key]) for name, key in self._keys.items()}

    def get_variable_to_dtype_map(self) -> dict[str, Any]:
        return {name: _to_dtype(self._reader.dtypes[key]) for name, key in self._keys.items()}

    def debug_string(self) -> bytes:
        lines = (
            f"{name} ({self._reader.dtypes[key]}) {list(self._reader.shapes[key])}\n"
            for name, key in sorted(self._keys.items())
        )
        return "".join(lines).encode()

    @functools.cached_property
    def _graph(self) -> saved_graph.SavedGraph:
        return saved_graph.SavedGraph(self._prefix, self._reader)

    def _find_key(self, name: str) -> str | None:
        if name in self._keys or saved_graph.OBJECT_GRAPH_KEY not in self._keys:
            return self._keys.get(name)
        return self._keys.get(self._graph.resolve_key(name) or "")


def list_variables(ckpt_dir_or_file: Any) -> list[tuple[str, list[int]]]:
    return sorted(CheckpointReader(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: Any, name: str) -> Any:
    return CheckpointReader(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


def _to_dtype(name: str) -> Any:
    return types.DTYPES[name] if name in types.DTYPES else dispatch.real("as_dtype")(name)

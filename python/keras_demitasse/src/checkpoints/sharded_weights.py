"""Keras's sharded weights: the index `NAME.weights.json` and the shards `NAME_00000.weights.h5`."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from keras_demitasse.src import drafts

_INDEX_SUFFIX = "weights.json"
# The index and every shard have it. Keras ignores it.
_SAVE_ID = "demitasse_save_id"


def publish_weights(temporary_directory: Path, output_directory: Path) -> None:
    """At every moment, the index names the shards of one complete save."""
    temporary_index = next(temporary_directory.glob(f"*{_INDEX_SUFFIX}"), None)
    if temporary_index is None:
        drafts.publish_files(temporary_directory, output_directory)
        return
    index, save_id = json.loads(temporary_index.read_text()), uuid.uuid4().hex
    index["metadata"][_SAVE_ID] = save_id
    shards = sorted(temporary_directory.glob("*.h5"))
    for shard in shards:
        with h5py.File(shard, "r+") as file:
            file.attrs[_SAVE_ID] = save_id
    index_path = output_directory / temporary_index.name

    def publish_index(contents: dict[str, Any]) -> None:
        temporary_index.write_text(json.dumps(contents, indent=4))
        drafts.replace_file(temporary_index, index_path)

    with drafts.lock_directory(output_directory):
        stale_names = _list_earlier_shards(index_path)
        if stale_names:
            # The shards cannot be replaced all at once, so they first appear under other names.
            interim_names = {shard.name: f"{save_id[:8]}.{shard.name}" for shard in shards}
            for shard in shards:
                drafts.link_file(shard, output_directory / interim_names[shard.name])
            publish_index(_rename_shards(index, interim_names))
            stale_names |= {*interim_names.values()}
        for shard in shards:
            drafts.replace_file(shard, output_directory / shard.name)
        publish_index(index)
        for name in stale_names - {shard.name for shard in shards}:
            (output_directory / name).unlink(missing_ok=True)


@contextlib.contextmanager
def open_shards(filepath: Any) -> Iterator[None]:
    """For an index, raises unless its shards are of its save, and excludes saves meanwhile."""
    if not str(filepath).endswith(_INDEX_SUFFIX) or not os.path.isfile(filepath):
        yield
        return
    index_path = Path(filepath)
    with drafts.lock_directory(index_path.parent):
        index = json.loads(index_path.read_text())
        expected_id = index.get("metadata", {}).get(_SAVE_ID)
        for name in sorted(_list_shards(index)):
            with h5py.File(index_path.with_name(name), "r") as file:
                if (actual_id := file.attrs.get(_SAVE_ID)) != expected_id:
                    raise ValueError(
                        f"The shard '{name}' is from another save than '{index_path}': its save id "
                        f"is {actual_id}, expected {expected_id}."
                    )
        yield


def _list_shards(index: dict[str, Any]) -> set[str]:
    values = index["weight_map"].values()
    return {name for value in values for name in ([value] if isinstance(value, str) else value)}


def _list_earlier_shards(index_path: Path) -> set[str]:
    """Only shards of this name, since the index may be a copy of another's."""
    try:
        names = _list_shards(json.loads(index_path.read_text()))
    except (FileNotFoundError, KeyError, ValueError):
        return set()
    stem = index_path.stem.replace(".weights", "")
    pattern = re.compile(rf"([0-9a-f]{{8}}\.)?{re.escape(stem)}_\d{{5}}\.weights\.h5")
    return set(filter(pattern.fullmatch, names))


def _rename_shards(index: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    weight_map = {
        path: names[value] if isinstance(value, str) else [names[name] for name in value]
        for path, value in index["weight_map"].items()
    }
    return index | {"weight_map": weight_map}

"""The file `checkpoint`, which records the checkpoints of a directory in the order of saving."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from keras_demitasse.src import drafts
from keras_demitasse.src.callers import user_level
from keras_demitasse.src.checkpoints import legacy_files, protos
from keras_demitasse.src.checkpoints.bundle import INDEX_SUFFIX
from keras_demitasse.src.checkpoints.errors import create_data_loss_error
from keras_demitasse.src.checkpoints.paths import to_local_path

_FILE_NAME = "checkpoint"


def get_checkpoint_state(checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
    """The `CheckpointState`, with relative paths joined to `checkpoint_dir`, or None."""
    path = Path(to_local_path(checkpoint_dir), latest_filename or _FILE_NAME)
    if not path.is_file():
        return None
    try:
        state = text_format.Merge(path.read_text("utf-8"), protos.CheckpointState())
        if not state.model_checkpoint_path:
            raise ValueError("it has no `model_checkpoint_path`.")
    except (text_format.ParseError, ValueError) as error:
        raise create_data_loss_error(path, error) from None

    def join(prefix: str) -> str:
        return prefix if "://" in prefix else os.path.join(os.fsdecode(checkpoint_dir), prefix)

    state.model_checkpoint_path = join(state.model_checkpoint_path)
    state.all_model_checkpoint_paths[:] = [join(x) for x in state.all_model_checkpoint_paths]
    return state


def find_latest_checkpoint(checkpoint_dir: Any, latest_filename: str | None = None) -> str | None:
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    if state is None:
        return None if latest_filename else legacy_files.find_latest_checkpoint(checkpoint_dir)
    prefix = state.model_checkpoint_path
    if os.path.exists(to_local_path(prefix) + INDEX_SUFFIX) or os.path.isfile(
        to_local_path(prefix)
    ):
        return prefix
    warnings.warn(
        f"The state file in '{checkpoint_dir}' names '{prefix}', which does not exist.",
        stacklevel=user_level(),
    )
    return None


def write_checkpoint_state(
    directory: str,
    prefixes: Sequence[str],
    timestamps: Sequence[float] = (),
    last_preserved_timestamp: float | None = None,
) -> None:
    """The last prefix is the latest. All are stored relative, so the directory can be moved."""
    path = Path(to_local_path(directory), _FILE_NAME)
    relative_prefixes = [_make_relative(to_local_path(x), path.parent) for x in prefixes]
    state = protos.CheckpointState(
        model_checkpoint_path=relative_prefixes[-1],
        all_model_checkpoint_paths=relative_prefixes,
        all_model_checkpoint_timestamps=timestamps,
        last_preserved_timestamp=last_preserved_timestamp,
    )
    with drafts.draft_of(path) as temporary_path:
        Path(temporary_path).write_text(text_format.MessageToString(state), "utf-8")


def record_checkpoint(prefix: str) -> None:
    """Makes it the only checkpoint in the state file, which no manager will then delete."""
    directory = os.path.dirname(to_local_path(prefix))
    if not os.path.isdir(os.path.join(directory, _FILE_NAME)):  # Scripts often name one so.
        write_checkpoint_state(directory, [prefix])


def _make_relative(prefix: str, directory: Path) -> str:
    """A prefix may end with a slash, and then its files are `.index` and `.data-*`."""
    return os.path.relpath(prefix + INDEX_SUFFIX, directory).removesuffix(INDEX_SUFFIX) or "./"

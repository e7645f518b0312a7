"""A save that fails or is killed leaves the earlier one loadable.

Keras truncates the file and then writes it. Here it writes into a temporary directory beside the
file, from which the result is renamed.
"""

import functools
from collections.abc import Callable
from typing import Any

from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_lib

from keras_demitasse.src.checkpoints import sharded_weights
from keras_demitasse.src.compat.patching import patch
from keras_demitasse.src.drafts import draft_of, publish_files

_Function = Callable[..., Any]


def install() -> None:
    # Keras's tests expect a first save that fails to leave its file.
    patch(saving_lib, "save_model", make_atomic, False)
    patch(saving_lib, "save_weights_only", make_atomic, True, sharded_weights.publish_weights)
    patch(saving_lib, "load_weights_only", _check_shards_first)
    patch(legacy_h5_format, "save_model_to_hdf5", make_atomic)


def make_atomic(
    original: _Function, new_files_too: bool = True, publish: _Function = publish_files
) -> _Function:
    @functools.wraps(original)
    def save(model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        with draft_of(filepath, new_files_too, publish) as temporary_path:
            return original(model, temporary_path, *args, **kwargs)

    return save


def _check_shards_first(original: _Function) -> _Function:
    @functools.wraps(original)
    def load_weights_only(model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        with sharded_weights.open_shards(filepath):
            return original(model, filepath, *args, **kwargs)

    return load_weights_only

"""`tf.train`'s checkpoints. `src.checkpoints` has the file format and the object graph."""

from typing import Any

from keras_demitasse.src.checkpoints import state_file
from keras_demitasse.tf.checkpoints import checkpoint, manager, reader

NAMES: dict[str, Any] = {
    "train.Checkpoint": checkpoint.Checkpoint,
    "train.CheckpointManager": manager.CheckpointManager,
    "train.CheckpointOptions": checkpoint.CheckpointOptions,
    "train.get_checkpoint_state": state_file.get_checkpoint_state,
    "train.latest_checkpoint": state_file.find_latest_checkpoint,
    "train.list_variables": reader.list_variables,
    "train.load_checkpoint": reader.CheckpointReader,
    "train.load_variable": reader.load_variable,
}

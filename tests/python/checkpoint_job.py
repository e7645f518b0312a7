"""Two ranks save checkpoints: each its own, and then one together."""

import os
import sys
from pathlib import Path

from demitasse import tf

directory, rank = Path(sys.argv[1]), int(os.environ["PMI_RANK"])
tf.distribute.get_strategy()
tf.train.Checkpoint(weight=tf.Variable(rank)).save(directory / f"own-{rank}" / "ckpt")

with tf.distribute.MirroredStrategy().scope():
    step = tf.Variable(0)
checkpoint = tf.train.Checkpoint(step=step)
manager = tf.train.CheckpointManager(checkpoint, directory / "shared", max_to_keep=2)
for _ in range(3):
    step.assign_add(1)
    manager.save()
checkpoint.restore(manager.checkpoints[0]).assert_consumed()
assert int(step) == 2
try:
    checkpoint.write(directory / "shared" / "checkpoint" / "ckpt")
except OSError:
    (directory / f"raised-{rank}").touch()

"""`tf.train.CheckpointManager`. It orders and deletes checkpoints by the state file alone."""

import os
import re
import time
from collections.abc import Callable
from typing import Any

from keras_demitasse.src.checkpoints import bundle, legacy_files, state_file
from keras_demitasse.src.checkpoints.paths import to_local_path
from keras_demitasse.src.parallel import ranks
from keras_demitasse.tf.checkpoints.checkpoint import Checkpoint, write_and_record

_SECONDS_PER_HOUR = 3600.0


class CheckpointManager:
    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Any,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"`max_to_keep` must be positive or None, got {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError(f"`checkpoint_interval={checkpoint_interval}` needs a `step_counter`.")
        self.checkpoint, self.directory = checkpoint, os.fsdecode(directory)
        self.checkpoint_interval = checkpoint_interval
        self._max_to_keep, self._preservation_hours = max_to_keep, keep_checkpoint_every_n_hours
        self._prefix, self._init_fn = os.path.join(self.directory, checkpoint_name), init_fn
        self._step_counter, self._last_step = step_counter, last_checkpoint_step
        # The time of each checkpoint that may be deleted, oldest first.
        self._timestamps: dict[str, float] = {}
        self._npz_checkpoints: list[str] = []
        self._last_preserved_timestamp = time.time() - 1
        self.latest_checkpoint: str | None = None
        if (state := state_file.get_checkpoint_state(directory)) is not None:
            self._recover_state(state)
        else:
            pattern = rf"{re.escape(checkpoint_name)}-\d+"
            self._npz_checkpoints = legacy_files.list_npz_checkpoints(directory, pattern)
            self.latest_checkpoint = self._npz_checkpoints[-1] if self._npz_checkpoints else None

    @property
    def checkpoints(self) -> list[str]:
        return list(self._timestamps or self._npz_checkpoints)

    def save(
        self, checkpoint_number: Any = None, check_interval: bool = True, options: Any = None
    ) -> str | None:
        if self.checkpoint_interval is not None:
            step, interval = int(self._step_counter), self.checkpoint_interval
            if self._last_step is not None and (
                step == self._last_step or (check_interval and step < self._last_step + interval)
            ):
                return None
            self._last_step = step
        self.checkpoint.save_counter.assign_add(1)
        number = self.checkpoint.save_counter if checkpoint_number is None else checkpoint_number
        prefix = f"{self._prefix}-{int(number)}"
        prefix = write_and_record(self.checkpoint, prefix, options, self._record_and_prune)
        self._timestamps = ranks.follow("a manager's checkpoints", self._timestamps)
        self.latest_checkpoint = prefix
        return prefix

    def restore_or_initialize(self) -> str | None:
        if self.latest_checkpoint is not None:
            self.checkpoint.restore(self.latest_checkpoint)
            if self.checkpoint_interval is not None:
                self._last_step = int(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self.latest_checkpoint

    def sync(self) -> None:
        """Every save is complete when it returns."""

    def _recover_state(self, state: Any) -> None:
        """`Checkpoint.save` records no timestamp, so its checkpoints are never deleted."""
        now = time.time()
        self.latest_checkpoint = state.model_checkpoint_path
        self._last_preserved_timestamp = min(state.last_preserved_timestamp, now)
        paths, timestamps = state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps
        for prefix, timestamp in zip(paths, timestamps, strict=False):
            if min(timestamp, now) > self._last_preserved_timestamp:
                self._timestamps[prefix] = min(timestamp, now)

    def _record_and_prune(self, prefix: str) -> None:
        """The state file never names a checkpoint that has been deleted as the latest."""
        real_path = os.path.realpath(to_local_path(prefix))
        self._timestamps = {
            other: timestamp
            for other, timestamp in self._timestamps.items()
            if os.path.realpath(to_local_path(other)) != real_path
        } | {prefix: time.time()}
        self._write_state()
        expired_prefixes = self.checkpoints[: -self._max_to_keep] if self._max_to_keep else []
        for expired_prefix in expired_prefixes:
            timestamp, hours = self._timestamps.pop(expired_prefix), self._preservation_hours
            if hours and timestamp - hours * _SECONDS_PER_HOUR >= self._last_preserved_timestamp:
                self._last_preserved_timestamp = timestamp
            else:
                bundle.delete_bundle(to_local_path(expired_prefix))
        if expired_prefixes:
            self._write_state()

    def _write_state(self) -> None:
        state_file.write_checkpoint_state(
            self.directory,
            list(self._timestamps),
            list(self._timestamps.values()),
            self._last_preserved_timestamp,
        )

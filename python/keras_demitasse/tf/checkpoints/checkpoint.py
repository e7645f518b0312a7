"""`tf.train.Checkpoint`."""

import dataclasses
import inspect
import os
import weakref
from collections.abc import Callable
from typing import Any

import demitasse._engine as engine
from keras_demitasse.src.checkpoints import children, saved_graph, state_file
from keras_demitasse.src.checkpoints.deferral import AutoTrackable
from keras_demitasse.src.checkpoints.paths import to_local_path
from keras_demitasse.src.checkpoints.status import EmptyStatus, LoadStatus, restore_checkpoint
from keras_demitasse.src.checkpoints.writer import write_checkpoint
from keras_demitasse.src.compat.keras_2 import dialect
from keras_demitasse.src.parallel import ranks
from keras_demitasse.tf.function import Function
from keras_demitasse.tf.variables import Variable


@dataclasses.dataclass
class CheckpointOptions:
    """A save is always synchronous and has one shard, so only two options have an effect."""

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    experimental_write_callbacks: list[Callable[..., Any]] | None = None
    enable_async: bool = False
    experimental_skip_slot_variables: bool = False
    experimental_sharding_callback: Any = None


class Checkpoint(AutoTrackable):
    root: Any  # Only if one was passed.

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        values = {name: _dereference(value) for name, value in ({"root": root} | kwargs).items()}
        if (root := values["root"]) is None:
            del values["root"]
        root_children = {} if root is None else children.get_children(root)
        for name, value in sorted(values.items()):
            _check_trackable(name, value)
            if root_children.get(name, value) is not value:
                raise ValueError(
                    f"Checkpoint: the argument `{name}` conflicts with the attribute `root.{name}`."
                )
            vars(self)[name] = value

    @property
    def save_counter(self) -> Any:
        """As in TensorFlow, it is created on first use, so `write` alone saves none."""
        if "save_counter" not in vars(self):
            root_children = children.get_children(self.root) if "root" in vars(self) else {}
            counter = root_children.get("save_counter")
            if counter is None:
                counter = Variable(0, trainable=False, dtype="int64", name="save_counter")
            self.save_counter = counter
        return vars(self)["save_counter"]

    @save_counter.setter
    def save_counter(self, value: Any) -> None:
        vars(self)["save_counter"] = value

    def write(self, file_prefix: Any, options: Any = None) -> str:
        return write_and_record(self, os.fsdecode(file_prefix), options, lambda prefix: None)

    def save(self, file_prefix: Any, options: Any = None) -> str:
        to_local_path(file_prefix)
        self.save_counter.assign_add(1)
        prefix = f"{os.fsdecode(file_prefix)}-{int(self.save_counter)}"
        return write_and_record(self, prefix, options, state_file.record_checkpoint)

    def read(self, save_path: Any, options: Any = None) -> LoadStatus:
        if save_path is None:
            return EmptyStatus()
        graph = saved_graph.open_graph(save_path)
        if "save_counter" in graph.root.children:
            _ = self.save_counter
        # Version 0.1 stored the root as a child.
        roots = [self.root, self] if "root" in vars(self) and not graph.is_npz else [self]
        skips_slots = getattr(options, "experimental_skip_slot_variables", False)
        # An exported SavedModel has only lists of variables, so nothing would be restored.
        is_saved_model = "_all_variables" in graph.root.children
        return restore_checkpoint(
            graph,
            roots,
            skips_slots,
            requires_match=is_saved_model,
            restores_optimized_variables=not dialect.is_keras_2(),
        )

    def restore(self, save_path: Any, options: Any = None) -> LoadStatus:
        _ = self.save_counter
        return self.read(save_path, options)

    def sync(self) -> None:
        """Every save is complete when it returns."""


def write_and_record(
    checkpoint: Checkpoint, prefix: str, options: Any, record: Callable[[str], None]
) -> str:
    """Under a distribution, rank 0 writes and records, and all ranks get its result or error."""
    outcome: str | Exception = prefix
    if is_distributed := ranks.are_several():
        ranks.agree("the start of a checkpoint", [])  # No rank is still reading the directory.
    try:
        if engine.rank() == 0 or not is_distributed:
            root = vars(checkpoint).get("root", checkpoint)
            write_checkpoint(prefix, root, children.get_children(checkpoint))
            record(prefix)
    except Exception as error:
        if not is_distributed:
            raise
        outcome = error
    if isinstance(outcome := ranks.follow("a checkpoint", outcome), Exception):
        raise outcome
    for callback in getattr(options, "experimental_write_callbacks", None) or ():
        callback(*[outcome][: len(inspect.signature(callback).parameters)])
    return outcome


def _dereference(value: Any) -> Any:
    return value() if isinstance(value, weakref.ref) else value


def _check_trackable(name: str, value: Any) -> None:
    is_function = isinstance(getattr(value, "__func__", value), Function)
    is_rejected = isinstance(value, children.CONTAINERS if name == "root" else (set, frozenset))
    if is_rejected or not (is_function or children.is_trackable(value)):
        raise ValueError(
            f"Checkpoint: cannot save `{name}`, of type {type(value).__name__}. Expected a "
            "trackable object: a variable, `tf.Module`, layer, optimizer, metric, lookup table or "
            "`tf.data` iterator, or a list or a dict of those."
        )

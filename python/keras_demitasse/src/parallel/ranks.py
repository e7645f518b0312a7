"""Keeping the ranks of a job in step: rank 0 decides, prints and writes, and the others follow."""

import contextlib
import contextvars
import hashlib
import pickle
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import keras

import demitasse._engine as engine
from keras_demitasse.src import distribution_lib
from keras_demitasse.src.compat import scopes
from keras_demitasse.src.compat.names import tree
from keras_demitasse.src.parallel import launchers

_Value = TypeVar("_Value")

# The callbacks that print or write files.
_RANK_0_CALLBACKS = (
    *("BackupAndRestore", "CSVLogger", "ModelCheckpoint", "OrbaxCheckpoint"),
    *("ProgbarLogger", "RemoteMonitor", "TensorBoard"),
)

_is_alone = contextvars.ContextVar("is_alone", default=False)


def is_parallel() -> bool:
    """Whether steps share out their batches."""
    distribution = scopes.distribution()
    if distribution is None or _is_alone.get():
        return False
    if not isinstance(distribution, keras.distribution.DataParallel):
        raise NotImplementedError(
            f"The demitasse backend has DataParallel, but not {type(distribution).__name__}."
        )
    launchers.check_environment()
    used, present = distribution.device_mesh.devices.size, distribution_lib.get_device_count()
    if used != present and (used != 1 or engine.rank_count() > 1):
        raise ValueError(f"DataParallel must use all {present} devices, but it lists {used}.")
    return used > 1


def are_several() -> bool:
    return engine.rank_count() > 1 and is_parallel()


def hold_shards() -> bool:
    """Whether the script gives each rank data of its own."""
    return are_several() and not scopes.distribution().auto_shard_dataset


def may_pass_different_batches() -> bool:
    """Whether to compare the ranks' arguments. A script with `DataParallel` passes equal ones."""
    return hold_shards() or (are_several() and hasattr(scopes.distribution(), "is_for_strategy"))


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Steps take all of this rank's batch, and wait for no other rank."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def warn_if_undistributed() -> None:
    if engine.launched_size() > 1 and scopes.distribution() is None:
        warnings.warn(
            "This is one of several processes, but no distribution is set, so each trains a model "
            "of its own. To train one together, call "
            "`keras.distribution.set_distribution(keras.distribution.DataParallel())`.",
            RuntimeWarning,
            stacklevel=4,
        )


def follow(topic: str, value: _Value) -> _Value:
    """Rank 0's value."""
    if not are_several():
        return value
    message = pickle.dumps(value) if engine.rank() == 0 else b""
    return pickle.loads(engine.announce(topic, message, False))


def gathered(topic: str, value: _Value) -> list[_Value]:
    """Each rank's value."""
    message = pickle.dumps(value)
    if agree(topic, [message]):  # That costs less than an exchange.
        return [value] * engine.rank_count()
    return [pickle.loads(x) for x in engine.send_to_each([message] * engine.rank_count())]


def agree(topic: str, contents: Iterable[bytes]) -> bool:
    """Whether all ranks have the same bytes."""
    digest = hashlib.sha256()
    for part in contents:
        digest.update(part)
    engine.announce(topic, b"", False)
    return len(set(engine.gather_numbers(int.from_bytes(digest.digest()[:7])))) == 1


def share_state(model: Any) -> None:
    """Gives every rank the weights, seeds and optimizer state of rank 0."""
    if not are_several():
        return
    optimizers = [x for x in vars(model).values() if isinstance(x, keras.Optimizer)]
    variables = [variable for owner in (model, *optimizers) for variable in owner.variables]
    variables += [v._unrounded for v in variables if v._unrounded is not None]
    engine.broadcast([variable._cell for variable in variables if variable._cell is not None])


def own_callbacks(callbacks: Any) -> Any:
    if callbacks is None or engine.rank() == 0 or not are_several():
        return callbacks
    writers = tuple(getattr(keras.callbacks, name) for name in _RANK_0_CALLBACKS)
    return [callback for callback in tree.flatten(callbacks) if not isinstance(callback, writers)]

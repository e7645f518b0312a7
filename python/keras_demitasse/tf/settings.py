"""TensorFlow's global settings. Each applies to the engine, and to the input pipelines."""

import contextlib
import functools
import os
from typing import Any, NoReturn

import demitasse._engine as engine
from keras_demitasse.src import pipelines, random_streams
from keras_demitasse.tf import check_numerics, dispatch, numpy_behavior
from keras_demitasse.tf.table import Op

_values: dict[str, Any] = {}


def _store(path: str, value: Any) -> None:
    """Keeps `value` for the getter, and passes it to TensorFlow's setter at `path`."""

    def apply_setting(tf: Any) -> None:
        with contextlib.suppress(RuntimeError):  # TensorFlow has started, and keeps its value.
            functools.reduce(getattr, path.split("."), tf)(value)

    _values[path] = value
    pipelines.configure_tensorflow(path, apply_setting)


def _define_accessors(path: str, parameter: str, default: Any) -> dict[str, Op]:
    """For a setting that tunes only TensorFlow's own execution."""

    def set_value(*args: Any, **kwargs: Any) -> None:
        _store(path, *args or [kwargs[parameter]])

    return {path: set_value, path.replace(".set_", ".get_"): lambda: _values.get(path, default)}


def enable_op_determinism() -> None:
    random_streams.require_seeds()
    os.environ["DEMITASSE_DETERMINISTIC"] = "1"
    pipelines.configure_tensorflow(
        "determinism", lambda tf: tf.config.experimental.enable_op_determinism()
    )


_INTRA_OP = "config.threading.set_intra_op_parallelism_threads"
_get_default_thread_count = functools.cache(engine.num_threads)


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """The engine's default is the limit: it has counted the cores that this process may use."""
    default = _get_default_thread_count()
    engine.set_num_threads(min(num_threads, default) if num_threads > 0 else default)
    _store(_INTRA_OP, num_threads)


def enable_tensor_float_32_execution(enabled: bool) -> None:
    os.environ["DEMITASSE_TF32"] = "1" if enabled else "0"


def set_jit(enabled: Any) -> None:
    _values["jit"] = "autoclustering" if enabled in (True, "autoclustering") else ""


def set_experimental_options(options: dict[str, Any]) -> None:
    path = "config.optimizer.set_experimental_options"
    _store(path, _values.get(path, {}) | options)


def _reject(path: str, remedy: str) -> Op:
    def reject(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"Demitasse lacks `tf.{path}`. {remedy}")

    return lambda *args, **kwargs: (dispatch.real(path) if pipelines.is_traced() else reject)(
        *args, **kwargs
    )


# TensorFlow's own would accept the call, and leave the engine's tensors and variables unchanged.
_REJECTED = {
    "compat.v1.disable_tensor_equality": "Compare tensors with `is`, or use `tensor.ref()`.",
    "variable_creator_scope": "Pass the arguments to `tf.Variable` or `add_weight`.",
}

NAMES: dict[str, Any] = {
    **_define_accessors(_INTRA_OP, "num_threads", 0),
    **_define_accessors("config.threading.set_inter_op_parallelism_threads", "num_threads", 0),
    **_define_accessors("config.set_soft_device_placement", "enabled", True),
    **_define_accessors("debugging.set_log_device_placement", "enabled", False),
    **_define_accessors("config.optimizer.set_experimental_options", "options", {}),
    **{path: _reject(path, remedy) for path, remedy in _REJECTED.items()},
    **check_numerics.NAMES,
    _INTRA_OP: set_intra_op_parallelism_threads,
    "config.optimizer.set_experimental_options": set_experimental_options,
    "config.optimizer.set_jit": set_jit,
    "config.optimizer.get_jit": lambda: _values.get("jit", ""),
    "config.experimental.enable_op_determinism": enable_op_determinism,
    "config.experimental.enable_tensor_float_32_execution": enable_tensor_float_32_execution,
    "config.experimental.tensor_float_32_execution_enabled": lambda: (
        os.environ.get("DEMITASSE_TF32") == "1"
    ),
}

pipelines.configure_tensorflow("numpy_behavior", numpy_behavior.follow_tensorflow)

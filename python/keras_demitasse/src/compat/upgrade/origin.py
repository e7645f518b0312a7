"""Which Keras wrote a file, and whether that needs an upgrade."""

import dataclasses
import re
from typing import Any

# A config that records no version is read as the last Keras 2 wrote it.
_LAST_KERAS_2 = (2, 99, 0)


@dataclasses.dataclass(frozen=True)
class Origin:
    version: tuple[int, ...] = _LAST_KERAS_2
    # Keras up to 2.3 also ran on Theano and CNTK, and differed from the tf.keras of its time.
    is_multi_backend: bool = False
    backend: str = "tensorflow"
    # Whether any layer of the model can create a mask.
    has_masks: bool = False


def decode_text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def read_origin(metadata: Any) -> Origin:
    """`metadata` is a mapping that may have the keys `keras_version` and `backend`."""
    text = decode_text(metadata.get("keras_version"))
    if text is None:
        return Origin()
    version = tuple(int(number) for number in re.findall(r"\d+", text)[:3])
    is_multi_backend = version < (2, 4) and not text.endswith("-tf")
    return Origin(version, is_multi_backend, decode_text(metadata.get("backend", "tensorflow")))


def is_before_keras_3(metadata: Any) -> bool:
    """For files, in which Keras 3 always records its version."""
    return read_origin(metadata).version < (3,)


def is_keras_2_model_config(config: Any) -> bool:
    """For the result of a model's `get_config`, which records no version."""
    if isinstance(config, list):
        return True
    entries = config.get("layers") if isinstance(config, dict) else None
    if not isinstance(entries, list) or not entries or not isinstance(entries[0], dict):
        return False
    first_config = entries[0].get("config")
    if isinstance(first_config, dict) and "batch_input_shape" in first_config:
        return True
    # Only Keras 3 records `trainable` for a `Sequential`.
    is_old_sequential = "input_layers" not in config and "trainable" not in config
    if is_old_sequential and isinstance(first_config, dict):
        return not has_keras_3_keys(first_config)
    return is_keras_2_model_config(first_config)


def has_keras_3_keys(layer_config: dict[str, Any]) -> bool:
    dtype = layer_config.get("dtype")
    has_policy = isinstance(dtype, dict) and str(dtype.get("class_name")).endswith("DTypePolicy")
    return has_policy or "batch_shape" in layer_config

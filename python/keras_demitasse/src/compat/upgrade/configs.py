"""Rewrites a serialized Keras 2 object, and all that it contains, as Keras 3 would have saved it.

An *entry* is a dict with the keys `class_name` and `config`.
"""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

import keras
from keras.src.models.functional import Functional
from keras.src.saving import serialization_lib

from keras_demitasse.src.compat.upgrade import formulas, graphs, layer_rules
from keras_demitasse.src.compat.upgrade.graphs import sanitize_name
from keras_demitasse.src.compat.upgrade.origin import Origin

Config = dict[str, Any]

_MODEL_CLASSES = {
    "Functional": Functional,
    "Model": Functional,
    "Sequential": keras.models.Sequential,
}
_ACTIVATIONS = {
    "hard_sigmoid": keras.saving.serialize_keras_object(formulas.keras_2_hard_sigmoid),
    "log_softmax_v2": "log_softmax",
    "softmax_v2": "softmax",
}
# Where the class of an entry is looked up, by the suffix of its key. Names such as `Identity` and
# `MeanSquaredError` are in several modules.
_MODULES = {
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
    "learning_rate": keras.optimizers.schedules,
}


def upgrade_model(entry: Config, origin: Origin) -> Config:
    """Call it inside the `custom_object_scope` in which the result is deserialized."""
    if origin.version < (2,):
        version = ".".join(map(str, origin.version))
        raise ValueError(f"Model configs must be from Keras 2 or later, got Keras {version}.")
    entry = decode_values(entry)
    origin = dataclasses.replace(origin, has_masks=any(map(_creates_mask, _walk_entries(entry))))
    return _upgrade_entry(entry, origin, "layer")


def upgrade_config(config: Config, origin: Origin) -> Config:
    """Upgrades the objects among the values of `config`."""
    return {key: _upgrade_value(key, value, origin) for key, value in config.items()}


def create_entry(object_class: Any, config: Config) -> Config:
    return serialization_lib.serialize_with_public_class(object_class, config)


def find_custom_object(entry: Config) -> Any:
    if str(entry.get("module")).startswith("keras.") and not entry.get("registered_name"):
        return None  # The entry is recorded as one of Keras's own classes.
    names = (entry.get("registered_name"), entry["class_name"])
    found = (keras.saving.get_registered_object(name) for name in names if name)
    return next((custom_object for custom_object in found if custom_object is not None), None)


def create_custom_entry(entry: Config, config: Config) -> Config:
    """Keras finds the class among the custom objects, or raises an error that names it."""
    name = entry.get("registered_name")
    if find_custom_object({"class_name": name}) is None:
        name = entry["class_name"]
    module = entry.get("module")
    return {"module": module, "class_name": name, "registered_name": name, "config": config}


def decode_values(value: Any) -> Any:
    """Replaces Keras 2's JSON encodings of tuples and shapes with lists."""
    if isinstance(value, list | tuple):
        return [decode_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") in ("__tuple__", "TensorShape"):
        return decode_values(value["items"] if "items" in value else value["config"]["value"])
    return {key: decode_values(item) for key, item in value.items()}


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and "class_name" in value and "config" in value


def _walk_entries(value: Any) -> Iterator[Config]:
    if _is_entry(value):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk_entries(item)


def _creates_mask(entry: Config) -> bool:
    config = entry["config"] if isinstance(entry["config"], dict) else {}
    if entry["class_name"] == "Masking" or config.get("mask_zero") or config.get("mask"):
        return True
    default = keras.layers.Layer.compute_mask
    return getattr(find_custom_object(entry), "compute_mask", default) is not default


def _upgrade_value(key: str, value: Any, origin: Origin) -> Any:
    if isinstance(value, list):
        return [_upgrade_value(key, item, origin) for item in value]
    if _is_entry(value) and value["class_name"] == "function":
        name = value["config"]
        is_activation = key.endswith("activation") and str(value.get("module")).startswith("keras")
        if is_activation or value.get("module") == "builtins":
            return _upgrade_value(key, name, origin)
        return value
    if _is_entry(value):
        return value if value["class_name"].startswith("__") else _upgrade_entry(value, origin, key)
    if isinstance(value, dict):
        return upgrade_config(value, origin)
    if isinstance(value, str) and key not in ("name", "function", "module"):
        if inspect.isfunction(function := keras.saving.get_registered_object(value)):
            return function
        if key.endswith("activation"):
            return _ACTIVATIONS.get(value, value)
    return value


def _upgrade_entry(entry: Config, origin: Origin, key: str) -> Config:
    class_name, config = entry["class_name"], entry["config"]
    config = {"layers": config} if isinstance(config, list) else dict(config)
    is_custom = find_custom_object(entry) is not None
    module = next((module for suffix, module in _MODULES.items() if key.endswith(suffix)), None)
    if module is None or not hasattr(module, class_name):
        _upgrade_base_arguments(class_name, config)
    elif not is_custom:
        config.pop("dtype", None)
        if config.get("name", "") is None:
            del config["name"]

    if "input_layers" in config:
        config |= graphs.upgrade_graph(config, lambda layer: _upgrade_entry(layer, origin, "layer"))
    elif class_name == "Sequential":
        config = _upgrade_sequential(config, entry.get("build_config"), origin)
    elif class_name != "Lambda":
        config = upgrade_config(config, origin)

    if is_custom:
        upgraded = create_custom_entry(entry, _instantiate_passive(entry["config"], config))
    elif module is not None and hasattr(module, class_name):
        upgraded = create_entry(getattr(module, class_name), config)
    elif class_name in _MODEL_CLASSES and "layers" in config:
        upgraded = create_entry(_MODEL_CLASSES[class_name], config)
    elif class_name == "Merge" or layer_rules.find_layer_class(class_name) is not None:
        upgraded = create_entry(*layer_rules.upgrade_layer(class_name, config, origin))
    elif key == "layer" and not str(entry.get("module")).startswith("keras_"):
        raise ValueError(
            f"Layer '{config.get('name')}' has the unknown class '{class_name}'. Pass that class "
            "in `custom_objects`."
        )
    else:
        upgraded = create_custom_entry(entry, config)
    # A layer is built by its first call, but a subclassed model at the root has none.
    build_config = entry.get("build_config") or {}
    is_model = isinstance(cls := find_custom_object(entry), type) and issubclass(cls, keras.Model)
    if is_custom and build_config and (is_model or set(build_config) != {"input_shape"}):
        upgraded["build_config"] = build_config
    if "shared_object_id" in entry:
        upgraded["shared_object_id"] = entry["shared_object_id"]
    return upgraded


def _instantiate_passive(saved_config: Any, config: Config) -> Config:
    """Keras 2 restored an object that `get_config` had not serialized before `from_config`."""
    for key, value in saved_config.items() if isinstance(saved_config, dict) else ():
        if _is_entry(value) and value.get("__passive_serialization__") and key != "dtype":
            config[key] = keras.saving.deserialize_keras_object(config[key])
    return config


def _get_policy_name(dtype: Any) -> Any:
    return dtype["config"]["name"] if _is_entry(dtype) else dtype


def _upgrade_base_arguments(class_name: str, config: Config) -> None:
    batch_shape = config.pop("batch_input_shape", None)
    for key in ("dynamic", "rng_type"):
        config.pop(key, None)
    if "name" in config:
        config["name"] = sanitize_name(config["name"])
    if "dtype" in config:
        config["dtype"] = _get_policy_name(config["dtype"])
    if class_name == "InputLayer":
        config["batch_shape"] = batch_shape
    elif class_name == "Embedding" and "float" not in str(config.get("dtype", "float")):
        del config["dtype"]  # Up to Keras 2.2 this was the dtype of the indices.


def _upgrade_sequential(config: Config, build_config: Any, origin: Origin) -> Config:
    entries = config["layers"]
    first_config = entries[0]["config"] if entries else {}
    while entries and entries[0]["class_name"] != "InputLayer":
        # A model that is the first layer gives its own input shape.
        inner = first_config if isinstance(first_config, list) else first_config.get("layers")
        if inner and entries[0]["class_name"] in _MODEL_CLASSES:
            first_config = inner[0]["config"]
            continue
        built_shape = config.get("build_input_shape") or (build_config or {}).get("input_shape")
        batch_shape = first_config.get("batch_input_shape") or built_shape
        if isinstance(batch_shape, list) and not any(isinstance(n, list) for n in batch_shape):
            dtype = _get_policy_name(first_config.get("dtype")) or "float32"
            input_config = {
                "name": f"{first_config.get('name', 'sequential')}_input",
                "batch_input_shape": batch_shape,
                "dtype": "float32" if dtype.startswith("mixed") else dtype,
            }
            entries = [{"class_name": "InputLayer", "config": input_config}, *entries]
        break
    upgraded = {"trainable": True} | {k: config[k] for k in ("name", "trainable") if k in config}
    upgraded["layers"] = [_upgrade_entry(entry, origin, "layer") for entry in entries]
    if entries and entries[0]["class_name"] == "InputLayer":
        upgraded["build_input_shape"] = entries[0]["config"]["batch_input_shape"]
    return upgraded

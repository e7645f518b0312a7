"""Keras 3 does not restore some models from the files that it writes itself, mostly `.h5` ones."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras.src.legacy.saving import legacy_h5_format, saving_utils, serialization

from keras_demitasse.src.compat.layers import with_descendants
from keras_demitasse.src.compat.patching import patch, put

_Function = Callable[..., Any]


def install() -> None:
    patch(saving_utils, "model_from_config", _preserve_arguments)
    patch(saving_utils, "try_build_compiled_arguments", _build_optimizer)
    patch(saving_utils, "_deserialize_metric", _find_metric_function)
    patch(saving_utils, "_deserialize_nested_config", _keep_short_names)
    put(legacy_h5_format, "save_optimizer_weights_to_hdf5_group", _save_optimizer_weights)
    patch(keras.layers.MultiHeadAttention, "build", _freeze_projections)
    patch(serialization, "serialize_keras_class_and_config", _untrack_lists)
    patch(keras.optimizers.LossScaleOptimizer, "set_weights", _set_inner_weights)
    patch(keras.optimizers.LossScaleOptimizer, "build", _build_once)
    patch(serialization, "serialize_keras_object", _record_op_module)
    patch(keras.metrics.MeanMetricWrapper, "from_config", _keep_metric_name)
    patch(legacy_h5_format, "_set_weights", _finalize_nested_layers)


def _finalize_nested_layers(original: _Function) -> _Function:
    """Keras leaves a `Normalization` inside an inner model with its initial statistics."""

    @functools.wraps(original)
    def set_weights(instance: Any, *args: Any, **kwargs: Any) -> None:
        original(instance, *args, **kwargs)
        for layer in with_descendants(instance)[1:]:
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()

    return set_weights


def _keep_metric_name(original: Any) -> Any:
    """Keras replaces a name that is also a custom function's with that function."""

    @functools.wraps(original.__func__)
    def from_config(cls: Any, config: dict[str, Any]) -> Any:
        if "fn" not in config or "name" not in config:
            return original.__func__(cls, config)
        metric = original.__func__(cls, config | {"name": None})
        metric.name = config["name"]
        return metric

    return classmethod(from_config)


def _record_op_module(original: _Function) -> _Function:
    """Without its module, the op `Multiply` is loaded as the layer of that name."""

    @functools.wraps(original)
    def serialize_keras_object(instance: Any) -> Any:
        if isinstance(instance, keras.Operation) and not isinstance(instance, keras.Layer):
            return keras.saving.serialize_keras_object(instance)
        return original(instance)

    return serialize_keras_object


def _build_once(original: _Function) -> _Function:
    """Loading builds an optimizer twice, and only this one would add its variables again."""

    @functools.wraps(original)
    def build(optimizer: Any, var_list: Any) -> None:
        if not optimizer.built:
            original(optimizer, var_list)

    return build


def _set_inner_weights(original: _Function) -> _Function:
    """Keras ignores the values that follow the wrapper's own, which are the inner optimizer's."""

    @functools.wraps(original)
    def set_weights(optimizer: Any, weights: Any) -> None:
        original(optimizer, weights)
        own_count = len(optimizer.variables) - len(optimizer.inner_optimizer.variables)
        optimizer.inner_optimizer.set_weights(weights[own_count:])

    return set_weights


def _untrack_lists(original: _Function) -> _Function:
    """Keras deep-copies the config, and with a tracked list the whole state of its layer."""

    @functools.wraps(original)
    def serialize(class_name: str, config: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        config = {key: list(x) if isinstance(x, list) else x for key, x in config.items()}
        return original(class_name, config, *args, **kwargs)

    return serialize


def _save_optimizer_weights(group: Any, optimizer: Any) -> None:
    """Keras names each dataset by its variable's path, which Adafactor's variables share."""
    if not optimizer.variables:
        return
    weights_group, names = group.create_group("optimizer_weights"), []
    for index, variable in enumerate(optimizer.variables):
        names.append(
            f"{variable.path}_{index}" if variable.path in weights_group else variable.path
        )
        weights_group[names[-1]] = variable.numpy()
    encoded_names = [name.encode() for name in names]
    legacy_h5_format.save_attributes_to_hdf5_group(weights_group, "weight_names", encoded_names)


def _freeze_projections(original: _Function) -> _Function:
    """Keras creates trainable projections even in a layer with `trainable=False`."""

    @functools.wraps(original)
    def build(layer: Any, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        if not layer.trainable:
            layer.trainable = False

    return build


def _preserve_arguments(original: _Function) -> _Function:
    """Keras drops an `axis` of several elements, and takes `score_mode="dot"` for a function."""

    @functools.wraps(original)
    def model_from_config(config: Any, custom_objects: Any = None) -> Any:
        arguments = config.get("config") if isinstance(config, dict) else None
        if not isinstance(arguments, dict):
            return original(config, custom_objects)
        axis = arguments.get("axis", 0)
        has_axis_list = axis is None or (isinstance(axis, list | tuple) and len(axis) != 1)
        if not has_axis_list and arguments.get("score_mode") != "dot":
            return original(config, custom_objects)
        name = config["class_name"]
        entry = config | {"module": "keras.layers", "registered_name": name}
        return keras.saving.deserialize_keras_object(entry, custom_objects)

    return model_from_config


def _build_optimizer(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """Keras would build it for the model's own weights, without its layers', so `fit` failed."""

    @functools.wraps(original)
    def build(model: Any) -> None:
        original(model)
        if model.built and isinstance(model.optimizer, keras.Optimizer):
            model.optimizer.build(model.trainable_variables)

    return build


def _find_metric_function(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Keras would take the name of a metric's function for the function."""

    @functools.wraps(original)
    def deserialize(entry: Any) -> Any:
        is_wrapper = isinstance(entry, dict) and entry["class_name"] == "MeanMetricWrapper"
        if not is_wrapper or not isinstance(function := entry["config"].get("fn"), str):
            return original(entry)
        if (name := entry["config"]["name"]) in ("acc", "accuracy"):
            return name
        found = keras.saving.get_registered_object(function) or keras.metrics.get(function)
        metric = (
            found if isinstance(found, keras.Metric) else keras.metrics.MeanMetricWrapper(found)
        )
        metric.name = name
        return metric

    return deserialize


def _keep_short_names(original: _Function) -> _Function:
    """Keras cannot deserialize "mse", although `compile` accepts it and validates names."""

    @functools.wraps(original)
    def deserialize(function: Any, entry: Any) -> Any:
        try:
            return original(function, entry)
        except ValueError:
            if not isinstance(entry, str):
                raise
            return entry

    return deserialize

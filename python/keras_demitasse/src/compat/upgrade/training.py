"""The losses and metrics that a Keras 2 file records, as arguments of `compile`."""

from collections.abc import Callable
from typing import Any

import keras
from keras.src.losses.losses import LossFunctionWrapper
from keras.src.utils.naming import to_snake_case

from keras_demitasse.src.compat.upgrade import configs, formulas, optimizers
from keras_demitasse.src.compat.upgrade.graphs import sanitize_name
from keras_demitasse.src.compat.upgrade.origin import Origin

Config = dict[str, Any]

_ALIASES = {"huber_loss": "huber", "kullback_leibler_divergence": "kl_divergence"}
_ALIASES |= {"logcosh": "log_cosh"}
# The functions that tf.keras's metric classes wrapped.
_ALIASES |= {
    f"{kind}_matches": f"{kind}_accuracy"
    for kind in ("binary", "categorical", "sparse_categorical", "sparse_top_k_categorical")
}
_COSINE_NAMES = ("cosine", "cosine_proximity", "cosine_similarity")


def compile_model(model: Any, training_config: Config, origin: Origin) -> None:
    """Call it inside a `custom_object_scope`."""
    config = configs.decode_values(training_config)
    output_names = list(getattr(model, "output_names", None) or ())
    try:
        arguments = {
            "optimizer": optimizers.create_optimizer(get_optimizer_entry(config), origin),
            "loss": _map_objects(lambda x: _create_loss(x, origin), config.get("loss")),
            "loss_weights": _map_objects(lambda weight: weight, config.get("loss_weights")),
        }
        for key in ("metrics", "weighted_metrics"):
            arguments[key] = _create_metrics(config.get(key), output_names, origin)
        # Keras 3 needs a value for every output, where Keras 2 had defaults.
        keys = list(model.output) if output_names and isinstance(model.output, dict) else None
        for key, default in (("loss", None), ("loss_weights", 1.0)):
            values = arguments[key]
            if isinstance(values, dict) and keys and values.keys() <= set(keys):
                arguments[key] = dict.fromkeys(keys, default) | values
            elif isinstance(values, dict) and output_names:
                arguments[key] = [values.get(name, default) for name in output_names]
        if isinstance(arguments["loss"], list) and not any(arguments["loss"]):
            arguments["loss"] = None
        model.compile(**arguments)
    except (TypeError, ValueError) as error:
        error.add_note("Pass `compile=False` to load the model without its loss and optimizer.")
        raise


def get_optimizer_entry(training_config: Config) -> Any:
    return training_config.get("optimizer_config") or training_config.get("optimizer")


def _map_objects(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_map_objects(function, item) for item in value]
    if isinstance(value, dict) and "class_name" not in value:
        return {sanitize_name(key): _map_objects(function, item) for key, item in value.items()}
    if isinstance(value, dict) and value["class_name"] == "function":
        value = value["config"]
    return None if value is None else function(value)


def _find_function(name: str, module: Any, origin: Origin) -> Any:
    """Returns a callable, or a name that `compile` accepts."""
    custom_object = keras.saving.get_registered_object(name)
    if custom_object is not None:
        return custom_object() if isinstance(custom_object, type) else custom_object
    if name in _COSINE_NAMES:
        if origin.is_multi_backend and origin.version < (2, 1):
            return formulas.mean_cosine_proximity
        # Before Keras 2.3 the metric was the loss, which is the negated similarity.
        if module is keras.losses or (origin.is_multi_backend and origin.version < (2, 3)):
            return keras.losses.cosine_similarity
        return "cosine_similarity"
    name = _ALIASES.get(name, name)
    try:
        module.get(name)
    except ValueError:
        if not callable(function := getattr(keras.losses, name, None)):
            raise ValueError(
                f"Unknown loss or metric '{name}'. Pass it in `custom_objects`."
            ) from None
        return function
    return name


def _create_object(entry: Config, modules: tuple[Any, ...], origin: Origin) -> Any:
    config = {key: value for key, value in entry["config"].items() if key != "fn"}
    if config.get("reduction") == "auto":
        config["reduction"] = "sum_over_batch_size"
    if isinstance(config.get("dtype"), dict):
        del config["dtype"]
    classes = (getattr(module, entry["class_name"], None) for module in modules)
    object_class = next(filter(None, classes), None)
    if object_class is None or configs.find_custom_object(entry) is not None:
        return keras.saving.deserialize_keras_object(configs.create_custom_entry(entry, config))
    return object_class.from_config(config)


def _create_loss(entry: Any, origin: Origin) -> Any:
    if isinstance(entry, str):
        return _find_function(entry, keras.losses, origin)
    if entry["class_name"] == "LossFunctionWrapper":
        config = dict(entry["config"])
        function = keras.losses.get(
            _map_objects(lambda x: _create_loss(x, origin), config.pop("fn"))
        )
        if config.get("reduction") == "auto":
            del config["reduction"]
        return LossFunctionWrapper(function, **config)
    return _create_object(entry, (keras.losses,), origin)


def _create_metrics(entries: Any, output_names: list[str], origin: Origin) -> Any:
    if not entries:
        return None
    entries = _map_objects(lambda entry: entry, entries)
    if isinstance(entries, str) or "class_name" in entries:
        entries = [entries]
    is_flat = isinstance(entries, list) and all(
        isinstance(entry, str) or (isinstance(entry, dict) and "class_name" in entry)
        for entry in entries
    )
    if len(output_names) > 1 and is_flat:
        entries = [entries] * len(output_names)
    if len(output_names) > 1 and isinstance(entries, list):
        pairs = zip(entries, output_names, strict=True)
        return [_create_output_metrics(x, f"{name}_", origin) for x, name in pairs]
    if isinstance(entries, dict):
        return {name: _create_output_metrics(x, f"{name}_", origin) for name, x in entries.items()}
    metrics = [_create_output_metrics(x, "", origin) for x in entries]
    return keras.tree.flatten(metrics) if is_flat or len(metrics) == 1 else metrics


def _create_output_metrics(entries: Any, prefix: str, origin: Origin) -> list[Any]:
    """Keras 2 saved a metric's name with its output's as a `prefix`, which Keras 3 adds again."""
    metrics = keras.tree.flatten(_map_objects(lambda x: _create_metric(x, origin), entries))
    for metric in metrics:
        if isinstance(metric, keras.Metric):
            metric.name = metric.name.removeprefix(prefix)
    return [metric for metric in metrics if metric is not None]


def _create_metric(entry: Any, origin: Origin) -> Any:
    if isinstance(entry, str):
        if entry in ("acc", "accuracy"):
            return entry
        is_class_name = isinstance(getattr(keras.metrics, entry, None), type)
        return _wrap_function(
            entry, {"name": to_snake_case(entry) if is_class_name else entry}, origin
        )
    config = dict(entry["config"])
    config["name"] = sanitize_name(config.get("name"))
    if entry["class_name"] == "MeanMetricWrapper" and "fn" in config:
        return _wrap_function(config.pop("fn"), config, origin)
    modules = (keras.metrics, keras.losses)
    if str(entry.get("module")).endswith("losses") or "reduction" in config:
        modules = modules[::-1]
    return _create_object(entry | {"config": config}, modules, origin)


def _wrap_function(function_entry: Any, config: Config, origin: Origin) -> Any:
    def find_function(entry: Any) -> Any:
        if not isinstance(entry, str):
            return _create_loss(entry, origin)
        if entry in ("ce", "crossentropy"):
            return formulas.crossentropy
        return keras.metrics.get(_find_function(entry, keras.metrics, origin))

    function = _map_objects(find_function, function_entry)
    config.pop("dtype", None)
    if not isinstance(function, keras.Metric):
        return keras.metrics.MeanMetricWrapper(function, **config)
    return function.from_config(function.get_config() | config)

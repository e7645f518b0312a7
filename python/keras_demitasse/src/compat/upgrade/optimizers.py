"""The settings and the state of a Keras 2 optimizer.

Keras 2.11 replaced its optimizers. The earlier, *legacy* ones save their slots in another order.
"""

import warnings
from typing import Any

import keras
import numpy as np
from keras import optimizers

from keras_demitasse.src.callers import user_level
from keras_demitasse.src.compat.upgrade import configs, legacy_optimizers, weights
from keras_demitasse.src.compat.upgrade.origin import Origin

RELIES_ON = {
    "optimizers.adadelta:Adadelta": ["_accumulated_delta_vars", "_accumulated_grads"],
    "optimizers.adafactor:Adafactor": ["_c", "_r", "_v"],
    "optimizers.adam:Adam": ["_momentums", "_velocities", "_velocity_hats"],
    "optimizers.adamax:Adamax": ["_m", "_u"],
    "optimizers.base_optimizer:BaseOptimizer": ["_iterations", "_model_variables_moving_average"],
    "optimizers.ftrl:Ftrl": ["_accumulators", "_linears"],
}

Config = dict[str, Any]

_IGNORED_KEYS = ("is_legacy_optimizer", "jit_compile")
# The attributes that hold each optimizer's slots. Those of one tuple are saved interleaved.
_SLOT_GROUPS: dict[type, list[tuple[str, ...]]] = {
    optimizers.Adadelta: [("_accumulated_grads", "_accumulated_delta_vars")],
    optimizers.Adafactor: [("_r", "_c", "_v")],
    optimizers.Adagrad: [("_accumulators",)],
    optimizers.Adam: [("_momentums", "_velocities"), ("_velocity_hats",)],
    optimizers.Adamax: [("_m", "_u")],
    optimizers.Ftrl: [("_accumulators", "_linears")],
    optimizers.Lion: [("_momentums",)],
    optimizers.Nadam: [("_momentums", "_velocities")],
    optimizers.RMSprop: [("_velocities",), ("_momentums",), ("_average_gradients",)],
    optimizers.SGD: [("momentums",)],
}


def is_legacy(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    config = entry["config"]
    inner_entry = config.get("inner_optimizer") or config.get("optimizer")
    return is_legacy(inner_entry) if inner_entry else "use_ema" not in config


def create_optimizer(entry: Any, origin: Origin) -> Any:
    if not isinstance(entry, dict):
        return entry
    class_name = entry["class_name"].removeprefix("Custom>")
    config = {key: x for key, x in entry["config"].items() if key not in _IGNORED_KEYS}
    if class_name.startswith("LossScaleOptimizer"):
        return _create_loss_scale_optimizer(config, origin)
    config = configs.upgrade_config(config, origin)
    optimizer_class: Any = getattr(optimizers, class_name, None)
    if optimizer_class is None or configs.find_custom_object(entry) is not None:
        return keras.saving.deserialize_keras_object(configs.create_custom_entry(entry, config))
    if config.get("adaptive_epsilon") is False:
        del config["adaptive_epsilon"]
    if is_legacy(entry):
        optimizer_class = legacy_optimizers.CLASSES.get(class_name, optimizer_class)
        _upgrade_legacy_config(class_name, config, origin)
    return optimizer_class.from_config(config)


def _create_loss_scale_optimizer(config: Config, origin: Origin) -> Any:
    inner_optimizer = create_optimizer(config.get("inner_optimizer") or config["optimizer"], origin)
    if "loss_scale" in config:  # TensorFlow 2.3 and earlier.
        scale_config = config["loss_scale"]["config"]
        scale = scale_config.get("initial_loss_scale") or scale_config["loss_scale_value"]
        growth_steps = scale_config.get("increment_period")
    else:
        scale, growth_steps = config["initial_scale"], config["dynamic_growth_steps"]
    return optimizers.LossScaleOptimizer(inner_optimizer, scale, growth_steps or 2**31 - 1)


def _upgrade_legacy_config(class_name: str, config: Config, origin: Origin) -> None:
    if "lr" in config:
        config["learning_rate"] = config.pop("lr")
    if isinstance(config.get("learning_rate"), int):
        config["learning_rate"] = float(config["learning_rate"])
    if class_name != "Nadam" and (decay := config.pop("decay", None)):
        schedule = optimizers.schedules.InverseTimeDecay(config["learning_rate"], 1, decay)
        config["learning_rate"] = schedule
    if origin.is_multi_backend:
        if clipnorm := config.pop("clipnorm", None):
            config["global_clipnorm"] = clipnorm
        if class_name == "Adagrad":
            config["initial_accumulator_value"] = 0.0


def restore_state(
    model: Any,
    values: list[Any],
    origin: Origin,
    has_legacy_order: bool,
    saved_names: dict[int, str] | None = None,
) -> None:
    """`saved_names` has the name of each of the model's variables in the file, by its id."""
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    variables = [x for x in weights.list_weights(model)[0] if x.trainable]
    if saved_names and origin.is_multi_backend and origin.version < (2, 0, 6):
        variables.sort(key=lambda variable: saved_names[id(variable)])
    try:
        assignments = _match_state(model, optimizer, variables, values, origin, has_legacy_order)
    except ValueError as error:
        warnings.warn(
            f"The state of optimizer {type(optimizer).__name__} is not restored: {error}",
            stacklevel=user_level(),
        )
        return
    for variable, value in assignments:
        variable.assign(value)


def _match_state(
    model: Any,
    optimizer: Any,
    variables: list[Any],
    values: list[Any],
    origin: Origin,
    has_legacy_order: bool,
) -> list[tuple[Any, Any]]:
    groups = next((x for base, x in _SLOT_GROUPS.items() if isinstance(optimizer, base)), None)
    if groups is None:
        raise ValueError("the order of its variables is unknown.")
    if has_legacy_order and not isinstance(optimizer, optimizers.Ftrl):
        groups = [(name,) for group in groups for name in group]
    values, step_count = list(values), 0
    assignments: list[tuple[Any, Any]] = []
    # Multi-backend Keras saved no step count for some optimizers.
    if values and values[0].ndim == 0:
        step_count = int(values.pop(0))
        assignments.append((optimizer._iterations, step_count))
    if len(values) == 0:
        return assignments
    if isinstance(optimizer, optimizers.Nadam):
        has_product = has_legacy_order and len(values) % 2 == 1
        product = values.pop(0) if has_product else _compute_nadam_product(optimizer, step_count)
        assignments.append((optimizer._u_product, product))

    slots = _list_slots(optimizer, [("_model_variables_moving_average",), *groups], variables)
    # Keras 2 also saved momentums at `momentum=0`, and placeholders without `amsgrad`.
    has_unused_slots = isinstance(optimizer, optimizers.SGD | optimizers.Adam)
    if len(values) != len(slots) + len(variables) * has_unused_slots and len(values) != len(slots):
        raise ValueError(f"it has {len(slots)} slot variables, but the file has {len(values)}.")
    for slot_name in dict.fromkeys(name for name, _, _ in slots):
        rows = [
            (x, slot, value)
            for (name, x, slot), value in zip(slots, values, strict=False)
            if name == slot_name
        ]
        owners, targets, saved = (list(column) for column in zip(*rows, strict=True))
        converted = weights.convert_layout(model, owners, saved, origin, is_slot=True)
        assignments += zip(targets, converted, strict=True)
    for variable, value in assignments:
        if tuple(variable.shape) != np.shape(value):
            raise ValueError(
                f"'{variable.path}' has shape {variable.shape}, but the file has {np.shape(value)}."
            )
    return assignments


def _list_slots(
    optimizer: Any, groups: list[tuple[str, ...]], variables: list[Any]
) -> list[tuple[str, Any, Any]]:
    """Each slot's attribute name, model variable and slot variable, in the order of the file."""
    return [
        (name, variable, getattr(optimizer, name)[optimizer._get_variable_index(variable)])
        for group in groups
        for variable in variables
        for name in group
        # Adafactor factors only matrices.
        if getattr(optimizer, name, None) and (len(variable.shape) > 1 or name not in ("_r", "_c"))
    ]


def _compute_nadam_product(optimizer: Any, step_count: int) -> float:
    """Most versions did not save the product of the momentums of all steps so far."""
    steps = np.arange(1, min(step_count, 100_000) + 1) * getattr(optimizer, "schedule_decay", 1)
    return float(np.prod(optimizer.beta_1 * (1 - 0.5 * 0.96**steps)))

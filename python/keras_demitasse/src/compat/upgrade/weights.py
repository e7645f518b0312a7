"""The order and layout of the weights in Keras 2's HDF5 files."""

import re
import warnings
from typing import Any

import keras
import numpy as np
from keras.src.layers.rnn.conv_lstm import ConvLSTMCell
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving.saving_lib import safe_get_h5_group

from keras_demitasse.src.compat import layers
from keras_demitasse.src.compat.upgrade.graphs import sanitize_name
from keras_demitasse.src.compat.upgrade.origin import Origin, read_origin

RELIES_ON = {"legacy.saving.legacy_h5_format": ["_set_weights"]}

# Keras 2 counted the state of random generators, metrics and `adapt` among a layer's weights.
_STATE_NAME = re.compile(r"(StateVar|total|count|summary)(_\d+)?")
# Theano convolves where other backends correlate. Keras 2 flipped the kernels of these layers.
_CONVOLUTIONS = (
    *(keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D),
    *(keras.layers.Conv2DTranspose, ConvLSTMCell),
)


def list_weights(layer: Any) -> tuple[list[Any], list[Any]]:
    """The trainable and the non-trainable weights of `layer`, in Keras 2's order."""
    trainable = list(layers.own_trainable_variables(layer))
    non_trainable = layers.own_variables(layer)[len(trainable) :]
    children = [list_weights(child) for child in _get_children(layer)]
    child_trainable = [weight for weights, _ in children for weight in weights]
    child_non_trainable = [weight for _, weights in children for weight in weights]
    if isinstance(layer, keras.Model):
        trainable, non_trainable = child_trainable + trainable, child_non_trainable + non_trainable
    elif layer.trainable:
        trainable, non_trainable = trainable + child_trainable, non_trainable + child_non_trainable
    else:
        non_trainable += [weight for pair in children for weights in pair for weight in weights]
    if not layer.trainable:
        trainable, non_trainable = [], trainable + non_trainable
    return _deduplicate(trainable), _deduplicate(non_trainable)


def _get_children(layer: Any) -> list[Any]:
    return layer.layers if isinstance(layer, keras.Model) else layers.children(layer)


def _walk_layers(layer: Any) -> list[Any]:
    return [layer, *(x for child in _get_children(layer) for x in _walk_layers(child))]


def _deduplicate(weights: list[Any]) -> list[Any]:
    return list({id(weight): weight for weight in weights}.values())


def _list_all_weights(layer: Any) -> list[Any]:
    return [weight for weights in list_weights(layer) for weight in weights]


def _read_weights(group: Any, layer_name: str) -> list[tuple[str, Any]]:
    layer_group = safe_get_h5_group(group, layer_name)
    names = legacy_h5_format.load_attributes_from_hdf5_group(layer_group, "weight_names")
    values = legacy_h5_format.load_subset_weights_from_hdf5_group(layer_group)
    return list(zip(names, values, strict=True))


def _split_name(name: str) -> tuple[str, ...]:
    """The name of a weight's layer, and its own name."""
    return tuple(name.removesuffix(":0").split("/")[-2:])


def _is_state(name: str) -> bool:
    return _STATE_NAME.fullmatch(_split_name(name)[-1]) is not None


def needs_summary(layer: Any) -> bool:
    """For an adapted `Discretization`, Keras 2 saved a summary of the data and no boundaries."""
    return isinstance(layer, keras.layers.Discretization) and layer.bin_boundaries is None


def restore_summary(layer: Any, summary: Any) -> None:
    layer.summary = summary
    layer.finalize_state()


def load_weights(
    group: Any, model: Any, skip_mismatch: bool = False, match: str = "position"
) -> dict[int, str]:
    """Returns the name that each variable has in the file, by the variable's id.

    `match` is "position", "name", or "both" for by name only if the names are the same.
    """
    origin = read_origin(group.attrs)
    layer_names = legacy_h5_format.load_attributes_from_hdf5_group(group, "layer_names")
    saved = {sanitize_name(name): _read_weights(group, name) for name in layer_names}
    summaries = [
        x for part in saved.values() for name, x in part if "summary" in _split_name(name)[-1:]
    ]
    for layer, summary in zip(filter(needs_summary, _walk_layers(model)), summaries, strict=False):
        restore_summary(layer, summary)
    targets = {layer.name: layer for layer in model.layers if _list_all_weights(layer)}
    if match == "name" or (match == "both" and targets.keys() <= saved.keys()):
        pairs = [(layer, saved[name]) for name, layer in targets.items() if name in saved]
    else:
        groups = [x for x in saved.values() if not all(_is_state(name) for name, _ in x)]
        if len(groups) != len(targets):
            raise ValueError(
                f"Layer count mismatch: model '{model.name}' has {len(targets)} layers with "
                f"weights, but the file has {len(groups)}."
            )
        pairs = list(zip(targets.values(), groups, strict=True))
    assignments = [(layer, _list_all_weights(layer), values) for layer, values in pairs]
    if "top_level_model_weights" in group:
        values = _read_weights(group, "top_level_model_weights")
        assignments.append((model, layers.own_variables(model), values))
    saved_names: dict[int, str] = {}
    for layer, variables, values in assignments:
        saved_names |= _assign_weights(layer, variables, values, origin, skip_mismatch)
    return saved_names


def _assign_weights(
    layer: Any,
    variables: list[Any],
    saved: list[tuple[str, Any]],
    origin: Origin,
    skip_mismatch: bool,
) -> dict[int, str]:
    if len(saved) > len(variables):
        own_names = {variable.name for variable in variables}
        saved = [x for x in saved if not _is_state(x[0]) or _split_name(x[0])[-1] in own_names]
    if len(saved) != len(variables):
        message = (
            f"Weight count mismatch: layer '{layer.name}' has {len(variables)} weights, but the "
            f"file has {len(saved)} for it."
        )
        if not skip_mismatch:
            raise ValueError(message)
        warnings.warn(f"{message} The layer is skipped.", stacklevel=2)
        return {}
    saved = _restore_order(variables, saved)
    values = convert_layout(layer, variables, [value for _, value in saved], origin)
    legacy_h5_format._set_weights(layer, variables, values, f"layer '{layer.name}' ", skip_mismatch)
    return {id(variable): name for variable, (name, _) in zip(variables, saved, strict=True)}


def _restore_order(variables: list[Any], saved: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """The order in a nested model depends on which of its layers were frozen when it was saved."""
    expected_names = [_split_name(variable.path) for variable in variables]
    by_name = {_split_name(name): (name, value) for name, value in saved}
    is_permutation = len(by_name) == len(saved) and by_name.keys() == set(expected_names)
    if is_permutation and [x[-1] for x in by_name] != [x[-1] for x in expected_names]:
        return [by_name[name] for name in expected_names]
    return saved


def convert_layout(
    layer: Any, variables: list[Any], values: list[Any], origin: Origin, is_slot: bool = False
) -> list[Any]:
    """`values` are the saved `variables` of `layer`, or an optimizer's slots for them."""
    arrays = {id(variable): value for variable, value in zip(variables, values, strict=True)}
    for inner_layer in layers.with_descendants(layer):
        keys = [id(variable) for variable in layers.own_variables(inner_layer)]
        if not keys or not arrays.keys() >= set(keys):
            continue
        own_values = [arrays[key] for key in keys]
        if isinstance(inner_layer, keras.layers.GRUCell | keras.layers.LSTMCell):
            own_values = _convert_from_cudnn(inner_layer, own_values, is_slot)
        elif origin.backend == "theano" and isinstance(inner_layer, _CONVOLUTIONS):
            own_values = [np.flip(x, tuple(range(x.ndim - 2))) for x in own_values]
        arrays.update(zip(keys, own_values, strict=True))
    return list(arrays.values())


def _convert_from_cudnn(cell: Any, values: list[Any], is_slot: bool) -> list[Any]:
    """cuDNN stores each gate's matrix transposed, and has a second, recurrent bias."""
    is_lstm = isinstance(cell, keras.layers.LSTMCell)
    gate_count = 4 if is_lstm else 3
    if len(values) != 3 or values[2].shape != (2 * gate_count * cell.units,):
        return values
    kernels = [
        np.hstack([gate.reshape(gate.shape[::-1]).T for gate in np.hsplit(kernel, gate_count)])
        for kernel in values[:2]
    ]
    biases = values[2].reshape(2, -1)
    if not is_lstm:
        return [*kernels, biases]
    return [*kernels, biases.mean(0) if is_slot else biases.sum(0)]

"""An optimizer's state in the three layouts: Keras 3, Keras 2.11 and later, and Keras 2's legacy.

A slot is a variable that the optimizer keeps for one variable of the model. The file is searched
for the slots of that variable, so the order in which the variables were passed may differ.
"""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_demitasse.src.checkpoints import legacy_layout
from keras_demitasse.src.checkpoints.children import (
    get_children,
    get_slot_lists,
    iterate_descendants,
)
from keras_demitasse.src.checkpoints.foreign_objects import VARIABLE_VALUE
from keras_demitasse.src.checkpoints.legacy_layout import LegacyOptimizer
from keras_demitasse.src.checkpoints.matching import UNNEEDED, Constant, Match, Matcher
from keras_demitasse.src.checkpoints.saved_graph import Node
from keras_demitasse.src.compat import trackables
from keras_demitasse.src.compat.upgrade import legacy_optimizers

_Scaler = keras.optimizers.LossScaleOptimizer

_SCALER_NAMES = {"current_loss_scale": "dynamic_scale", "good_steps": "step_counter"}


def create_legacy_classes() -> dict[str, type]:
    """Each is serialized as its base, so a saved model also loads without these."""
    classes = {}
    for name in legacy_layout.LAYOUTS:
        base = legacy_optimizers.CLASSES.get(name) or getattr(keras.optimizers, name)
        classes[name] = type(name, (base, LegacyOptimizer), {"__module__": base.__module__})
        if name in legacy_optimizers.CLASSES:
            package, _, registered_name = keras.saving.get_registered_name(base).partition(">")
            keras.saving.register_keras_serializable(package, registered_name)(classes[name])
    return classes


def get_written_children(optimizer: Any) -> dict[str, Any]:
    """Each version of Keras finds its own names among these, and ignores the others."""
    children = get_children(optimizer)
    if isinstance(optimizer, _Scaler):
        return _get_scaler_children(optimizer, children)
    if isinstance(optimizer, keras.optimizers.Lion) and "_momentums" in children:
        children["momentums"] = children["_momentums"]
    elif _has_no_momentum(optimizer) and not isinstance(optimizer, LegacyOptimizer):
        variables = trackables.list_optimized_variables(optimizer)
        children["momentums"] = [Constant(None) for _ in variables]
    if isinstance(optimizer, LegacyOptimizer):
        children = legacy_layout.get_written_children(optimizer)
    elif "_learning_rate" not in children:
        children["_current_learning_rate"] = Constant(None)
    return children


def get_positional_children(optimizer: Any) -> dict[str, Any]:
    """Keras 3 needs them for the layers in a list, and for slots that no attribute leads to."""
    children = {"_trainable_variables": trackables.list_optimized_variables(optimizer)}
    # Keras 2 has other indices in this list. It has matched each entry by name before it reaches
    # the index, except those of a `LossScaleOptimizer`.
    if not isinstance(optimizer, _Scaler):
        children["_variables"] = trackables.list_own_variables(optimizer)
    return children


def match_optimizer(matcher: Matcher, optimizer: Any, node: Node) -> Iterator[Match]:
    """It runs when the model's variables are matched, and again when the optimizer is built."""
    if isinstance(optimizer, _Scaler):
        yield from _match_scaler(matcher, optimizer, node)
        return
    if inner_node := node.children.get("inner_optimizer"):  # It was saved under mixed_float16.
        node = inner_node
    children, slot_lists = get_children(optimizer), get_slot_lists(optimizer)
    if "iter" in node.children:
        yield from legacy_layout.match_optimizer(matcher, optimizer, node)
    for name, child in node.children.items():
        if name in children and name not in slot_lists:
            yield child, children[name]
    if _has_no_momentum(optimizer) and "momentums" in node.children:
        yield from ((child, UNNEEDED) for child in node.children["momentums"].children.values())
    if not optimizer.built:
        matcher.deferred_optimizer_nodes.add(node)
    if optimizer.built and not matcher.skips_slots:
        yield from _match_model_variables(matcher, optimizer, node)
        yield from _match_slots(matcher, optimizer, node)
        yield from _match_unnamed_slots(optimizer, node)
    elif matcher.skips_slots:
        yield from (
            (x, UNNEEDED) for child in node.children.values() for x in child.children.values()
        )


def _has_no_momentum(optimizer: Any) -> bool:
    """Keras 2 creates the slots even then, and never reads them."""
    return isinstance(optimizer, keras.optimizers.SGD) and not optimizer.momentum


def _get_scaler_children(scaler: Any, children: dict[str, Any]) -> dict[str, Any]:
    """Keras 2 has the inner optimizer's names here. Keras 3 never reads its own two that clash."""
    inner_children = get_written_children(scaler.inner_optimizer)
    for name in ("_iterations", "_learning_rate"):
        if (variable := inner_children.get(name)) is not None:
            dtype = "int64" if name == "_iterations" else None
            children[name] = Constant(np.asarray(variable.numpy(), dtype))
    loss_scale = {name: children[x] for name, x in _SCALER_NAMES.items() if x in children}
    return inner_children | children | {"loss_scale": loss_scale}


def _match_scaler(matcher: Matcher, scaler: Any, node: Node) -> Iterator[Match]:
    inner_node = node.children.get("inner_optimizer")
    yield inner_node or node, scaler.inner_optimizer
    for name in ("_iterations", "_learning_rate") if inner_node else ():
        if name in node.children:
            yield node.children[name], UNNEEDED
    for keras_2_name, name in _SCALER_NAMES.items():
        child = node.children.get(name) or node.find_descendant("loss_scale", keras_2_name)
        if child and scaler.built:
            yield child, getattr(scaler, name)
        elif child and name == "dynamic_scale":
            # The first step scales its loss before the optimizer is built.
            scaler.initial_scale = float(
                matcher.graph.reader.read_tensor(child.keys[VARIABLE_VALUE])
            )


def _match_model_variables(matcher: Matcher, optimizer: Any, node: Node) -> Iterator[Match]:
    """A built optimizer of Keras 3 restores the variables that it trains. No other one does."""
    restores_all = (
        matcher.restores_optimized_variables and node not in matcher.deferred_optimizer_nodes
    )
    get_reachable_ids = functools.cache(matcher.find_reachable_ids)
    for index, variable in enumerate(trackables.list_optimized_variables(optimizer)):
        child = node.find_descendant("_trainable_variables", str(index))
        if not child or matcher.get_node(variable):
            continue
        if restores_all:
            yield child, variable
        elif child not in matcher.graph.named_nodes:
            # Keras 3 saves the layers in a list or a dict only as the optimizer's variables.
            yield child, variable if id(variable) in get_reachable_ids() else UNNEEDED


def _match_slots(matcher: Matcher, optimizer: Any, node: Node) -> Iterator[Match]:
    variables = trackables.list_optimized_variables(optimizer)
    variable_nodes = [matcher.get_node(variable) for variable in variables]
    saved_variables = node.children.get("_trainable_variables")
    for name, slots in get_slot_lists(optimizer).items():
        saved_slots = node.children.get(name)
        if saved_slots is None and isinstance(optimizer, keras.optimizers.Lion):
            saved_slots = node.children.get(name.removeprefix("_"))
        if saved_slots is None:
            continue
        if saved_variables:
            indices = _find_indices_by_node(matcher, variable_nodes, saved_variables)
        else:
            indices = _find_indices_by_name(variable_nodes, saved_slots)
        for slot, index in zip(slots, indices, strict=True):
            if index in saved_slots.children:
                yield saved_slots.children[index], UNNEEDED if slot is None else slot


def _find_indices_by_node(
    matcher: Matcher, variable_nodes: list[Node | None], saved_variables: Node
) -> list[str]:
    """A variable that the checkpoint does not restore keeps its own index, if that is free."""
    indices = {child: index for index, child in saved_variables.children.items()}
    free_indices = {index for child, index in indices.items() if not matcher.is_matched(child)}
    return [
        indices.get(node, "") if node else str(index) if str(index) in free_indices else ""
        for index, node in enumerate(variable_nodes)
    ]


def _find_indices_by_name(variable_nodes: list[Node | None], saved_slots: Node) -> list[str]:
    """Keras 2 records no variables, but a slot's name ends with its variable's."""
    pending = collections.defaultdict(list)
    for index, node in enumerate(variable_nodes):
        if node:
            pending[node.variable_name].append(index)
    indices = [""] * len(variable_nodes)
    for saved_index, slot in saved_slots.children.items():
        parts = slot.variable_name.split("/")
        suffixes = ("/".join(parts[start:]) for start in range(1, len(parts)))
        if candidates := next((pending[x] for x in suffixes if x in pending), None):
            indices[candidates.pop(0)] = saved_index
    used_indices = set(indices)
    is_named = any(used_indices)
    return [
        saved_index or ("" if (node and is_named) or str(index) in used_indices else str(index))
        for index, (node, saved_index) in enumerate(zip(variable_nodes, indices, strict=True))
    ]


def _match_unnamed_slots(optimizer: Any, node: Node) -> Iterator[Match]:
    """Keras 3 has some optimizers' slots only in the list `_variables`."""
    if "_variables" not in node.children:
        return
    saved_children = node.get_valued_children()
    saved_variables = saved_children.pop("_variables", Node()).children.values()
    named_nodes = {
        x for child in saved_children.values() for x in (child, *child.children.values())
    }
    saved_slots = [child for child in saved_variables if child not in named_nodes]
    named = {k: x for k, x in get_children(optimizer).items() if k in saved_children}
    named_ids = {id(value) for _, value in iterate_descendants(named)}
    slots = [x for x in trackables.list_own_variables(optimizer) if id(x) not in named_ids]
    if len(slots) == len(saved_slots):
        yield from zip(saved_slots, slots, strict=True)

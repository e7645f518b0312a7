"""Pairing the children of a saved node with those of an object."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import keras
import numpy as np

from keras_demitasse.src.checkpoints.children import get_children, has_weights
from keras_demitasse.src.checkpoints.foreign_objects import VARIABLE_VALUE
from keras_demitasse.src.checkpoints.saved_graph import Node, SavedGraph
from keras_demitasse.src.compat import layers, trackables

Match = tuple[Node, Any]
# In a match, it says that nothing is lost if the node's value is not restored.
UNNEEDED = object()


@dataclasses.dataclass
class Setter:
    """In a match, it takes a value that is no variable here."""

    set_value: Callable[[np.ndarray], None]
    # The variable that `set_value` assigns, if any.
    variable: Any = None


@dataclasses.dataclass(eq=False)
class Constant:
    """A value to write that is no variable here. With None, TensorFlow restores nothing."""

    array: np.ndarray | None


class Matcher(Protocol):
    graph: SavedGraph
    skips_slots: bool
    restores_optimized_variables: bool
    # The nodes of the optimizers that were not built when they were first matched.
    deferred_optimizer_nodes: set[Node]

    def find_reachable_ids(self) -> set[int]: ...

    def get_node(self, variable: Any) -> Node | None: ...

    def is_matched(self, node: Node) -> bool: ...


def match_by_name(graph: SavedGraph, owner: Any, node: Node) -> Iterator[Match]:
    children = get_children(owner)
    if isinstance(owner, keras.Function) and "_operations" in node.children:
        # Masks and `tf` calls may add other ops to the graph than they do on TensorFlow.
        names = node.children["_operations"].get_valued_children()
        operations = list(filter(has_weights, trackables.list_operations(owner)))
        if len(names) == len(operations):
            children["_operations"] = dict(zip(names, operations, strict=True))
    if isinstance(owner, keras.layers.RNN) and "states" in node.children:
        yield from _match_recurrent_states(
            graph, children.pop("states", []), node.children["states"]
        )
    yield from (
        (child, children[name]) for name, child in node.children.items() if name in children
    )


def _match_recurrent_states(graph: SavedGraph, states: Any, node: Node) -> Iterator[Match]:
    """Keras 2 saves none, so its scripts restore a stateful layer at another batch size."""
    children = get_children(states)
    for name, child in node.children.items():
        state = children.get(name)
        if not child.keys:
            yield from _match_recurrent_states(graph, state or [], child)
        elif state is not None and graph.reader.shapes[child.keys[VARIABLE_VALUE]] == state.shape:
            yield child, state
        else:
            yield child, UNNEEDED


def match_npz_layout(owner: Any, node: Node) -> Iterator[Match]:
    """Version 0.1 stored the members of Keras's objects by index."""
    if isinstance(owner, keras.Layer):
        sublayers = owner.layers if isinstance(owner, keras.Sequential) else layers.children(owner)
        sublayers = [x for x in sublayers if not isinstance(x, keras.layers.InputLayer)]
        children = {f"variable_{index}": x for index, x in enumerate(layers.own_variables(owner))}
        children |= {str(index): sublayer for index, sublayer in enumerate(sublayers)}
        children |= {k: x for k, x in vars(owner).items() if isinstance(x, keras.Optimizer)}
    elif isinstance(owner, (keras.Optimizer, keras.Metric)):
        children = {str(index): variable for index, variable in enumerate(owner.variables)}
    else:
        children = get_children(owner)
    if "_state_var" in children:  # A `tf.random.Generator`, whose state had two elements.
        state = children["_state_var"]
        children["state"] = Setter(
            lambda x: state.restore(np.pad(x, (0, state.shape[0] - 2))), state
        )
    for name, value in children.items():
        if child := node.find_descendant(*name.split("/")):
            yield child, value

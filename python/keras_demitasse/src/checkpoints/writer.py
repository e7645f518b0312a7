"""Writing an object graph and its values."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

import demitasse._engine as engine
from keras_demitasse.src.checkpoints import (
    children,
    foreign_objects,
    legacy_layout,
    optimizer_state,
    protos,
)
from keras_demitasse.src.checkpoints.bundle import write_bundle
from keras_demitasse.src.checkpoints.encoding import create_bytes_array
from keras_demitasse.src.checkpoints.foreign_objects import VARIABLE_VALUE
from keras_demitasse.src.checkpoints.matching import Constant
from keras_demitasse.src.checkpoints.paths import to_local_path
from keras_demitasse.src.checkpoints.saved_graph import ATTRIBUTES, OBJECT_GRAPH_KEY
from keras_demitasse.src.compat import trackables
from keras_demitasse.src.compat.names import KerasVariable, SeedGenerator
from keras_demitasse.src.convert import convert_to_numpy


def write_checkpoint(
    prefix: Any, root: Any, attached: dict[str, Any], is_weights_only: bool = False
) -> None:
    """`attached` has more children for the root. Weights exclude seeds and recurrent states."""
    graph = _ObjectGraph(root, attached, is_weights_only)
    write_bundle(to_local_path(prefix), graph.iterate_tensors())


class _ObjectGraph:
    def __init__(self, root: Any, attached: dict[str, Any], is_weights_only: bool) -> None:
        self._is_weights_only = is_weights_only
        # The dicts are by the `id` of each object.
        self._objects, self._paths = [root], {id(root): ""}
        self._edges: dict[int, dict[str, Any]] = {}
        self._add_edges(root, self._get_children(root) | attached)
        self._add_descendants()
        # These come last, so that no key is an index where the value has a name.
        for optimizer in [x for x in self._objects if isinstance(x, keras.Optimizer)]:
            self._add_edges(optimizer, optimizer_state.get_positional_children(optimizer))
        self._add_descendants()
        self._check_unnamed_members()

    def iterate_tensors(self) -> Iterator[tuple[str, np.ndarray]]:
        """One at a time, so that they are never all copied. The serialized graph is the last."""
        valued_ids = self._find_valued_ids()
        objects = [
            x
            for x in self._objects
            if id(x) in valued_ids or not isinstance(x, children.CONTAINERS)
        ]
        node_ids = {id(value): node_id for node_id, value in enumerate(objects)}
        int64_ids = {id(x) for value in objects for x in trackables.list_int64_variables(value)}
        seed_ids = {id(value.state) for value in objects if isinstance(value, SeedGenerator)}
        graph = protos.ObjectGraph()
        for value in objects:
            node = graph.nodes.add(has_checkpoint_values={"value": id(value) in valued_ids})
            for name, child in self._edges[id(value)].items():
                if id(child) in node_ids:
                    node.children.add(node_id=node_ids[id(child)], local_name=name)
            if isinstance(value, keras.Optimizer):
                for variable, slot_name, slot in legacy_layout.list_slots(value):
                    node.slot_variables.add(
                        original_variable_node_id=node_ids[id(variable)],
                        slot_name=slot_name,
                        slot_variable_node_id=node_ids[id(slot)],
                    )
            key_prefix = self._paths[id(value)] + ATTRIBUTES
            names, arrays = _export_state(value)
            attributes = node.optional_attributes if id(value) in seed_ids else node.attributes
            for name in names:
                full_name = value.path if isinstance(value, KerasVariable) else ""
                attributes.add(name=name, full_name=full_name, checkpoint_key=key_prefix + name)
            for name, array in arrays.items():
                yield key_prefix + name, array.astype("int64") if id(value) in int64_ids else array
        yield OBJECT_GRAPH_KEY, create_bytes_array([graph.SerializeToString()], ())

    def _get_children(self, owner: Any) -> dict[str, Any]:
        if isinstance(owner, keras.Optimizer):
            return optimizer_state.get_written_children(owner)
        if self._is_weights_only and isinstance(owner, SeedGenerator):
            return {}
        if self._is_weights_only and isinstance(owner, keras.layers.RNN):
            return {k: x for k, x in children.get_children(owner).items() if k != "states"}
        if type(owner) is list:  # It may have been made for an optimizer.
            return children.get_children(owner) | {
                str(index): x for index, x in enumerate(owner) if type(x) is Constant
            }
        return children.get_children(owner)

    def _add_edges(self, owner: Any, edges: dict[str, Any]) -> None:
        self._edges.setdefault(id(owner), {}).update(edges)
        for name, child in edges.items():
            if id(child) not in self._paths:
                self._paths[id(child)] = children.join_path(self._paths[id(owner)], name)
                self._objects.append(child)

    def _add_descendants(self) -> None:
        for owner in itertools.islice(self._objects, len(self._edges), None):
            self._add_edges(owner, self._get_children(owner))

    def _find_valued_ids(self) -> set[int]:
        """The objects that have state, or a descendant with state."""
        parent_ids: dict[int, list[int]] = {key: [] for key in self._edges}
        for key, edges in self._edges.items():
            for child in edges.values():
                parent_ids[id(child)].append(key)
        valued_ids = set()
        pending = [id(x) for x in self._objects if type(x) is Constant or children.has_own_state(x)]
        while pending:
            if (key := pending.pop()) not in valued_ids:
                valued_ids.add(key)
                pending += parent_ids[key]
        return valued_ids

    def _check_unnamed_members(self) -> None:
        for container in self._objects:
            members = children.list_unnamed_members(container)
            for _, value in children.iterate_descendants(members) if members else ():
                if id(value) not in self._paths and children.has_own_state(value):
                    raise ValueError(
                        f"Cannot save {value!r} in the {type(container).__name__} "
                        f"'{self._paths[id(container)]}', because it has no name there. Use a "
                        "list, or a dict with string keys."
                    )


def _export_state(value: Any) -> tuple[list[str], dict[str, np.ndarray]]:
    if isinstance(value, KerasVariable):
        return [VARIABLE_VALUE], {VARIABLE_VALUE: _view_variable(value)}
    if type(value) is Constant and value.array is not None:
        return [VARIABLE_VALUE], {VARIABLE_VALUE: value.array}
    return foreign_objects.export_state(value) if foreign_objects.is_trackable(value) else ([], {})


def _view_variable(variable: Any) -> np.ndarray:
    tensor = variable.stored_value
    if tensor is None:
        raise ValueError(f"Cannot save variable '{variable.path}', which is not initialized.")
    # NumPy's DLPack has no bfloat16.
    if type(tensor) is engine.Tensor and tensor.has_values and tensor.dtype != "bfloat16":
        return np.from_dlpack(engine.dlpack_view(tensor))
    return convert_to_numpy(tensor)

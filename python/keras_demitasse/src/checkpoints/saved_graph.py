"""The object graph that a checkpoint file describes."""

import dataclasses
import functools
import os
from collections.abc import Collection
from typing import Any

from google.protobuf.message import DecodeError

from keras_demitasse.src.checkpoints import protos
from keras_demitasse.src.checkpoints.bundle import INDEX_SUFFIX, BundleReader
from keras_demitasse.src.checkpoints.children import join_path
from keras_demitasse.src.checkpoints.errors import create_data_loss_error, create_not_found_error
from keras_demitasse.src.checkpoints.foreign_objects import VARIABLE_VALUE
from keras_demitasse.src.checkpoints.legacy_files import NPZ_SUFFIX, WEIGHTS_SUFFIX, NpzReader
from keras_demitasse.src.checkpoints.paths import to_local_path

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
ATTRIBUTES = "/.ATTRIBUTES/"
# What some versions of Keras 2 save, and Keras 3 has no use for.
_OBSOLETE_CHILDREN = ("_current_learning_rate", "_random_generator", "keras_api")
_OBSOLETE_ATTRIBUTE = "OBJECT_CONFIG_JSON"
# Lists through which Keras 3 reaches other objects' variables by index.
_POSITIONAL_CHILDREN = ("_layers", "_trainable_variables")

Reader = BundleReader | NpzReader


@dataclasses.dataclass(eq=False)
class Node:
    children: dict[str, "Node"] = dataclasses.field(default_factory=dict)
    # The key of each attribute's tensor.
    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    # For an optimizer of Keras 2's legacy kind: the model's variable, the slot's name, the slot.
    slots: list[tuple["Node", str, "Node"]] = dataclasses.field(default_factory=list)
    variable_name: str = ""
    is_optional: bool = False
    has_values: bool = False
    registered_saver: str = ""

    def find_descendant(self, *names: str) -> "Node | None":
        child = self.children.get(names[0]) if names else self
        return child.find_descendant(*names[1:]) if child and names else child

    def get_valued_children(self) -> dict[str, "Node"]:
        return {name: child for name, child in self.children.items() if child.has_values}


class SavedGraph:
    def __init__(self, prefix: str, reader: Reader) -> None:
        self.prefix, self.reader = prefix, reader
        self.is_npz = isinstance(reader, NpzReader)
        if isinstance(reader, NpzReader):
            self.root = _build_npz_graph(reader)
        elif OBJECT_GRAPH_KEY in reader.shapes:
            self.root = _parse_graph(prefix, reader)
        else:
            raise ValueError(
                f"'{prefix}' is a name-based checkpoint of TensorFlow 1, which has no object "
                "graph. Read its values with `tf.train.load_checkpoint`, and assign them."
            )
        self.paths = self._find_paths(())
        _mark_ancestors_of_values(self.paths)

    @functools.cached_property
    def required_paths(self) -> dict[Node, str]:
        """The nodes whose values are reported if nothing takes them."""
        paths = self._find_paths(_OBSOLETE_CHILDREN)
        return {
            node: path
            for node, path in paths.items()
            if (node.keys or node.registered_saver) and not node.is_optional
        }

    @functools.cached_property
    def named_nodes(self) -> Collection[Node]:
        return self._find_paths(_POSITIONAL_CHILDREN)

    def resolve_key(self, key: str) -> str | None:
        """The stored key of the value that `key` reaches by any path of the graph."""
        path, _, attribute_name = key.partition(ATTRIBUTES)
        names = ("/".join(name.replace("..", "\0").split(".S")) for name in path.split("/"))
        node = self.root.find_descendant(*(name.replace("\0", ".") for name in names))
        return node.keys.get(attribute_name) if node else None

    def _find_paths(self, excluded_names: Collection[str]) -> dict[Node, str]:
        paths, nodes = {self.root: ""}, [self.root]
        for node in nodes:
            slots = [(f"{name} of {x.variable_name}", slot) for x, name, slot in node.slots]
            for name, child in (*node.children.items(), *slots):
                if child not in paths and name not in excluded_names:
                    paths[child] = join_path(paths[node], name)
                    nodes.append(child)
        return paths


def find_bundle(path: Any) -> str | None:
    """The local prefix of the checkpoint at `path`, which may be a SavedModel's directory."""
    prefix = to_local_path(path)
    candidates = (prefix, os.path.join(prefix, "variables", "variables"))
    return next((x for x in candidates if os.path.isfile(x + INDEX_SUFFIX)), None)


def open_reader(path: Any) -> Reader:
    if prefix := find_bundle(path):
        return BundleReader(prefix)
    prefix = to_local_path(path)
    if os.path.isfile(prefix + NPZ_SUFFIX):
        return NpzReader(prefix)
    if os.path.isfile(prefix + WEIGHTS_SUFFIX):
        raise ValueError(f"'{prefix}{WEIGHTS_SUFFIX}' can be read only by `model.load_weights`.")
    raise create_not_found_error(
        f"There is no checkpoint '{os.fsdecode(path)}': '{prefix}{INDEX_SUFFIX}' does not exist. "
        "Pass the prefix with its number and without an extension, such as 'run/ckpt-1'."
    )


def open_graph(path: Any) -> SavedGraph:
    return SavedGraph(os.fsdecode(path), open_reader(path))


def _parse_graph(prefix: str, reader: BundleReader) -> Node:
    try:
        graph = protos.ObjectGraph.FromString(reader.read_tensor(OBJECT_GRAPH_KEY).item())
        nodes = [Node() for _ in graph.nodes]
        for node, proto in zip(nodes, graph.nodes, strict=True):
            node.children = {child.local_name: nodes[child.node_id] for child in proto.children}
            node.is_optional = bool(proto.optional_attributes)
            node.registered_saver = proto.registered_saver.name
            for attribute in (*proto.attributes, *proto.optional_attributes):
                if attribute.name != _OBSOLETE_ATTRIBUTE:
                    node.keys[attribute.name] = attribute.checkpoint_key
                    node.variable_name = attribute.full_name
            node.slots = [
                (nodes[x.original_variable_node_id], x.slot_name, nodes[x.slot_variable_node_id])
                for x in proto.slot_variables
            ]
        return nodes[0]
    except (DecodeError, IndexError) as error:
        reason = f"cannot parse its object graph: {error}"
        raise create_data_loss_error(prefix + INDEX_SUFFIX, reason) from None


def _build_npz_graph(reader: NpzReader) -> Node:
    root, leaves = Node(), {key: Node(keys={VARIABLE_VALUE: key}) for key in reader.shapes}
    for path, key in ({key: key for key in leaves} | reader.aliases).items():
        *parent_names, name = path.split("/")
        parent = root
        for parent_name in parent_names:
            parent = parent.children.setdefault(parent_name, Node())
        parent.children[name] = leaves[key]
    return root


def _mark_ancestors_of_values(nodes: Collection[Node]) -> None:
    parents: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for child in node.children.values():
            parents[child].append(node)
    pending = [node for node in nodes if node.keys or node.slots or node.registered_saver]
    while pending:
        if not (node := pending.pop()).has_values:
            node.has_values = True
            pending += parents[node]

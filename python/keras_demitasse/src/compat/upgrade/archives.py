"""The weights in the `.keras` and `.weights.h5` files of Keras 2.12 and later.

A group's path follows attribute names, as in Keras 3. But Keras 2 visited the attributes in another
order, and numbered a container's layers without those that it had already saved. So the traversal
follows the groups of the file.
"""

import collections
import warnings
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
from keras.src.saving.saving_lib import safe_get_h5_dataset, safe_get_h5_group
from keras.src.utils.naming import to_snake_case

from keras_demitasse.src.compat import layers
from keras_demitasse.src.compat.upgrade import weights

RELIES_ON = {
    "saving.saving_lib": ["_layer_checkpoint_dependencies"],
    "layers.attention.multi_head_attention:MultiHeadAttention": ["_query_dense"],
}

_OLD_LAYERS_NAME = "_layer_checkpoint_dependencies"
_SAVED_CLASS_NAMES = {
    "cu_dnngru": "gru",
    "cu_dnnlstm": "lstm",
    "sync_batch_normalization": "batch_normalization",
}


class Node:
    """A saved object: its variables, and its children by name."""

    def __init__(self) -> None:
        self.children: dict[str, Node] = collections.defaultdict(Node)
        self.variables: Any = {}

    def read_values(self) -> list[Any]:
        keys = sorted(self.variables, key=int)
        return [np.asarray(safe_get_h5_dataset(self.variables, key)) for key in keys]

    def has_values(self) -> bool:
        return len(self.variables) > 0 or any(x.has_values() for x in self.children.values())


def read_tree(group: Any, node: Node | None = None) -> Node:
    node = node or Node()
    for name in group:
        child_group = safe_get_h5_group(group, name)
        *parents, last_name = name.split("\\")  # Keras 2 on Windows joined paths with backslashes.
        parent = node
        for parent_name in parents:
            parent = parent.children[parent_name]
        if last_name == "vars":
            parent.variables = child_group
        else:
            read_tree(child_group, parent.children[last_name])
    return node


def is_keras_2_layout(file: h5py.File, model: Any) -> bool:
    """Such a file records no version. In the remaining cases Keras 3 reads it correctly."""
    if "vars" not in file or "name" in safe_get_h5_group(file, "vars").attrs:
        return False
    # The traversal also suits the early versions of Keras 3, apart from their optimizers.
    descendants = layers.with_descendants(model)
    needs_traversal = any(_is_subclassed(x) or weights.needs_summary(x) for x in descendants)
    if needs_traversal and "optimizer" not in file:
        return True
    suffixes = ("_query_dense", *_SAVED_CLASS_NAMES)
    has_old_name = file.visit(lambda path: "\\" in path or path.endswith(suffixes) or None)
    return bool(has_old_name) or "metrics" in file or _OLD_LAYERS_NAME in file


def _is_subclassed(layer: Any) -> bool:
    return isinstance(layer, keras.Model) and not isinstance(
        layer, keras.Function | keras.Sequential
    )


def load_state(
    model: Any, root: Node, assets_directory: Path | None = None, skip_mismatch: bool = False
) -> None:
    loader = _Loader(assets_directory)
    loader.load_layer(model, root, "")
    for layer in layers.with_descendants(model):
        if layers.own_variables(layer) and id(layer) not in loader.visited:
            loader.errors.append(f"the file has no weights for layer '{layer.name}'")
    if loader.errors:
        message = f"Weights of model '{model.name}' were not loaded: {'; '.join(loader.errors)}."
        if not skip_mismatch:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)


def _get_class_name(group_name: str) -> tuple[str, int]:
    name, _, suffix = group_name.rpartition("_")
    name, index = (name, int(suffix)) if suffix.isdigit() else (group_name, 0)
    return _SAVED_CLASS_NAMES.get(name, name), index


class _Loader:
    def __init__(self, assets_directory: Path | None) -> None:
        self._assets_directory = assets_directory
        self.visited: set[int] = set()
        self.errors: list[str] = []

    def load_layer(self, layer: Any, node: Node, path: str) -> None:
        if id(layer) in self.visited:
            return
        self.visited.add(id(layer))
        try:
            if len(node.variables) or layers.own_variables(layer):
                self._load_variables(layer, node)
        except ValueError as error:
            self.errors.append(f"layer '{layer.name}': {error}")
        if self._assets_directory and hasattr(layer, "load_assets"):
            layer.load_assets(str(self._assets_directory / path))
        children = {
            name: getattr(layer, "layers" if name == _OLD_LAYERS_NAME else name, None)
            for name in sorted(node.children, reverse=True)
            if name not in ("metrics", "optimizer")
        }
        # A layer that has a group of its own was saved before any container that holds it.
        for name, child in children.items():
            if isinstance(child, keras.Layer):
                self.load_layer(child, node.children[name], f"{path}{name}/")
        for name in sorted(children, key=lambda name: name in ("layers", _OLD_LAYERS_NAME)):
            if isinstance(child := children[name], list | tuple | dict):
                self._load_container(child, node.children[name], f"{path}{name}/")

    def _load_variables(self, layer: Any, node: Node) -> None:
        if weights.needs_summary(layer):
            weights.restore_summary(layer, *node.read_values())
            return
        keys = node.variables.keys()
        layer.load_own_variables(
            {key: np.asarray(safe_get_h5_dataset(node.variables, key)) for key in keys}
        )

    def _load_container(self, container: Any, node: Node, path: str) -> None:
        names_by_class: dict[str, list[str]] = collections.defaultdict(list)
        for name in sorted(node.children, key=lambda name: _get_class_name(name)[1]):
            names_by_class[_get_class_name(name)[0]].append(name)
        for layer in container.values() if isinstance(container, dict) else container:
            if isinstance(layer, keras.Layer) and id(layer) not in self.visited:
                names = names_by_class[to_snake_case(type(layer).__name__)]
                if names:
                    name = names.pop(0)
                    self.load_layer(layer, node.children[name], f"{path}{name}/")
        unused_names = [name for names in names_by_class.values() for name in names]
        if unused_names := [name for name in unused_names if node.children[name].has_values()]:
            self.errors.append(f"the model has no layers for {unused_names} under '{path}'")

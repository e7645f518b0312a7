"""The connections between the layers of a Keras 2 functional model, in Keras 3's format.

A *reference* names a tensor by its layer, the index of that layer's call, and the index of the
output. In a call's first argument, a fourth element holds the call's keyword arguments.
"""

from collections.abc import Callable
from typing import Any

import keras

from keras_demitasse.src.compat.old_ops import OldOp, find_function
from keras_demitasse.src.compat.upgrade import node_defs

Config = dict[str, Any]

_CONSTANT = "_CONSTANT_VALUE"
_OPS = ("SlicingOpLambda", "TFOpLambda")
_TERMS = ("AddLoss", "AddMetric")
_SHAPE_FUNCTIONS = ("compat.v1.shape", "compat.v1.size", "shape", "size")
_RECURRENT = (
    *("Bidirectional", "CuDNNGRU", "CuDNNLSTM", "GRU", "LSTM", "RNN", "SimpleRNN"),
    *(f"ConvLSTM{rank}D" for rank in (1, 2, 3)),
)


def sanitize_name(name: Any) -> Any:
    """Keras 3 reserves the slash for the paths of variables."""
    return name.replace("/", "_") if isinstance(name, str) else name


def upgrade_graph(config: Config, upgrade_entry: Callable[[Config], Config]) -> Config:
    graph = _Graph(config)
    entries = {
        name: graph.upgrade_layer(entry, upgrade_entry)
        for name, entry in graph.entries.items()
        if entry["class_name"] not in _TERMS
    }
    terms = [graph.get_term(x) for x in graph.entries.values() if x["class_name"] in _TERMS]
    layers = list(entries.values())
    if terms:
        layers[0]["added_terms"] = terms
    keys = ("input_layers", "output_layers")
    return {"layers": layers} | {
        key: _map_references(graph.get_endpoint, _unwrap(config[key])) for key in keys
    }


def _is_reference(value: Any) -> bool:
    return (
        isinstance(value, list) and len(value) in (3, 4) and [*map(type, value[:2])] == [str, int]
    )


def _map_references(function: Callable[[list[Any]], Any], value: Any) -> Any:
    if _is_reference(value):
        return function(value)
    if isinstance(value, dict):
        return {key: _map_references(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_references(function, item) for item in value]
    return value


def _find_references(value: Any) -> list[list[Any]]:
    """Includes those in keyword arguments, but no constants."""
    references: list[list[Any]] = []
    _map_references(references.append, value)
    if references:
        references += _find_references([reference[3:] for reference in references])
    return [reference for reference in references if reference[0] != _CONSTANT]


def _get_keyword_arguments(node: Any) -> Config:
    references: list[list[Any]] = []
    _map_references(references.append, node)
    return references[0][3] if len(references[0]) == 4 else {}


def _unwrap(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _is_model(entry: Config) -> bool:
    return isinstance(entry["config"], list) or "layers" in entry["config"]


class _Graph:
    def __init__(self, config: Config) -> None:
        self.entries = {entry["name"]: node_defs.to_op_entry(entry) for entry in config["layers"]}
        nodes = [entry["inbound_nodes"] for entry in self.entries.values()]
        references = _find_references([config["output_layers"], nodes])
        if missing := sorted({reference[0] for reference in references} - set(self.entries)):
            raise ValueError(
                f"Missing node: {missing[0]}. The config uses it, but has no such layer."
            )
        last_calls = dict(sorted(reference[:2] for reference in references))
        # Keras 2 counted the construction of most inner models as their first call.
        self._call_offsets = {
            name: last_calls.get(name, 0) + 1 - len(entry["inbound_nodes"])
            for name, entry in self.entries.items()
            if _is_model(entry)
        }
        self._shape_ops: set[str] = set()
        for name, entry in self.entries.items():
            if entry["class_name"] in _OPS and (
                entry["config"]["function"] in _SHAPE_FUNCTIONS
                or all(x[0] in self._shape_ops for x in _find_references(entry["inbound_nodes"]))
            ):
                self._shape_ops.add(name)

    def upgrade_layer(self, entry: Config, upgrade_entry: Callable[[Config], Config]) -> Config:
        name = sanitize_name(entry["name"])
        if entry["class_name"] in _OPS:
            return self._upgrade_op(entry) | {"name": name}
        config = entry["config"]
        nodes = [self._upgrade_node(node) for node in entry["inbound_nodes"]]
        if isinstance(config, list):  # Only the enclosing graph recorded such a model's name.
            config = {"name": entry["name"], "layers": config}
        elif entry["class_name"] in ("AdditiveAttention", "Attention") and "causal" in config:
            config = dict(config)
            for node in nodes if config.pop("causal") else ():
                node["kwargs"]["use_causal_mask"] = True
        for node in nodes if entry["class_name"] in _RECURRENT else ():
            if isinstance(inputs := node["args"][0], list):  # The states follow the sequence.
                node["args"], node["kwargs"]["initial_state"] = inputs[:1], inputs[1:]
        return upgrade_entry(entry | {"config": config}) | {"name": name, "inbound_nodes": nodes}

    def get_endpoint(self, reference: list[Any]) -> list[Any]:
        """Here alone Keras 3 still counts the construction of a functional model."""
        name, call_index, output_index = self._get_history(reference)
        is_functional = "input_layers" in self.entries[reference[0]]["config"]
        return [name, call_index + is_functional, output_index]

    def get_term(self, entry: Config) -> Config:
        [reference] = _find_references(entry["inbound_nodes"])
        metric_name = entry["config"].get("metric_name")
        return {"tensor": self.get_endpoint(reference), "metric_name": metric_name}

    def _upgrade_node(self, node: Any) -> Config:
        return {
            "args": [_map_references(self._serialize_tensor, _unwrap(node))],
            "kwargs": _map_references(self._serialize_tensor, _get_keyword_arguments(node)),
        }

    def _upgrade_op(self, entry: Config) -> Config:
        inputs: list[Any] = []
        config = {"name": sanitize_name(entry["name"]), **self._create_expression(entry, inputs)}
        return {
            "module": OldOp.__module__,
            "class_name": OldOp.__name__,
            "registered_name": keras.saving.get_registered_name(OldOp),
            "config": config,
            "inbound_nodes": [{"args": [inputs], "kwargs": {}}],
        }

    def _create_expression(self, entry: Config, inputs: list[Any]) -> Config:
        """Appends the tensors that it reads to `inputs`.

        Ops on a tensor's shape are inlined, because a symbolic call has no values for them.
        """

        def create_operand(reference: list[Any]) -> Any:
            if reference[0] == _CONSTANT:
                return reference[2]
            if reference[0] in self._shape_ops:
                return self._create_expression(self.entries[reference[0]], inputs)
            inputs.append(self._serialize_tensor(reference))
            return {"input_index": len(inputs) - 1}

        find_function(entry["config"]["function"])  # It raises for an unsupported op.
        [node] = entry["inbound_nodes"]
        options = {key: x for key, x in _get_keyword_arguments(node).items() if key != "name"}
        return {
            "function": entry["config"]["function"],
            "operand": _map_references(create_operand, node),
            "options": _map_references(create_operand, options),
        }

    def _get_history(self, reference: list[Any]) -> list[Any]:
        name, call_index, output_index = reference[:3]
        return [sanitize_name(name), call_index - self._call_offsets.get(name, 0), output_index]

    def _serialize_tensor(self, reference: list[Any]) -> Any:
        if reference[0] == _CONSTANT:
            return {
                "class_name": "__tensor__",
                "config": {"value": reference[2], "dtype": "float32"},
            }
        config = {"shape": [], "dtype": "float32", "keras_history": self._get_history(reference)}
        return {"class_name": "__keras_tensor__", "config": config}

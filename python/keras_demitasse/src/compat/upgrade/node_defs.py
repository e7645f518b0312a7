"""TensorFlow 2.0 to 2.3 saved an op between layers as a `TensorFlowOpLayer`, with a graph node.

This rewrites it as the `TFOpLambda` of later versions.
"""

from typing import Any

Config = dict[str, Any]

_UNARY = ("Abs", "Cos", "Exp", "Floor", "Log", "Round", "Rsqrt", "Sigmoid", "Sin", "Sqrt", "Square")
_BINARY = {
    "Add": "add",
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "truediv",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Pow": "pow",
    "FloorDiv": "floordiv",
    "SquaredDifference": "squared_difference",
}
# Each op's `tf` function, then the names of its parameters after the first.
_FUNCTIONS: dict[str, tuple[str, ...]] = {
    **{op: (f"math.{op.lower()}",) for op in (*_UNARY, "Softplus", "Tanh")},
    **{op: (f"math.{name}", "y") for op, name in _BINARY.items()},
    **{op: (f"math.reduce_{op.lower()}", "axis") for op in ("Max", "Mean", "Min", "Prod", "Sum")},
    **{op: (f"nn.{op.lower()}",) for op in ("Elu", "Relu", "Relu6", "Selu", "Softmax")},
    "BiasAdd": ("nn.bias_add", "bias"),
    "Cast": ("cast",),
    "ConcatV2": ("concat",),
    "ExpandDims": ("expand_dims", "axis"),
    "Identity": ("identity",),
    "LeakyRelu": ("nn.leaky_relu",),
    "Neg": ("math.negative",),
    "Pack": ("stack",),
    "Pad": ("pad", "paddings"),
    "Reshape": ("reshape", "shape"),
    "Shape": ("shape",),
    "Squeeze": ("squeeze",),
    "StridedSlice": ("__operators__.getitem", "begin", "end", "strides"),
    "Tile": ("tile", "multiples"),
    "Transpose": ("transpose", "perm"),
}
_DTYPES = {"DT_FLOAT": "float32", "DT_HALF": "float16", "DT_DOUBLE": "float64"}


def to_op_entry(entry: Config) -> Config:
    if entry["class_name"] != "TensorFlowOpLayer":
        return entry
    node_def, [node] = entry["config"]["node_def"], entry["inbound_nodes"]
    op, attributes = node_def["op"], node_def.get("attr", {})
    if op not in _FUNCTIONS:
        raise ValueError(
            f"Layer '{entry['name']}' applies the TensorFlow op {op}, which cannot be loaded. "
            "Build the model with its script under `demitasse run`, and call `load_weights`."
        )
    operands = [reference[:3] for reference in node]
    constants = {int(index): x for index, x in (entry["config"].get("constants") or {}).items()}
    for index in sorted(constants):
        operands.insert(index, ["_CONSTANT_VALUE", -1, constants[index]])
    function, *parameters = _FUNCTIONS[op]
    first_operand, options = operands[0], dict(zip(parameters, operands[1:], strict=False))
    options |= _read_attributes(op, attributes)
    if op == "StridedSlice":
        options = {"slice_spec": _create_slice_spec(options, attributes)}
    if op == "ConcatV2":
        options["axis"] = operands.pop()
    if op in ("ConcatV2", "Pack"):
        node = [[*operand, options] for operand in operands]
    else:
        node = [*first_operand, options]
    config = {"function": function}
    return entry | {"class_name": "TFOpLambda", "config": config, "inbound_nodes": [node]}


def _read_attributes(op: str, attributes: Config) -> Config:
    """In the JSON form of a protocol buffer, 64-bit integers are strings."""
    if "keep_dims" in attributes:
        return {"keepdims": attributes["keep_dims"].get("b", False)}
    if op == "Cast":
        dtype = attributes["DstT"]["type"]
        return {"dtype": _DTYPES.get(dtype, dtype.removeprefix("DT_").lower())}
    if op == "LeakyRelu":
        return {"alpha": attributes["alpha"]["f"]}
    if op == "Pack":
        return {"axis": int(attributes.get("axis", {}).get("i", 0))}
    if op == "Squeeze":
        axes = attributes.get("squeeze_dims", {}).get("list", {}).get("i", ())
        return {"axis": [int(axis) for axis in axes] or None}
    if op == "BiasAdd" and attributes.get("data_format", {}).get("s") == "TkNIVw==":  # Base64.
        return {"data_format": "NCHW"}
    return {}


def _create_slice_spec(options: Config, attributes: Config) -> list[Any]:
    bounds = [options[name] for name in ("begin", "end", "strides")]
    if any(bound[0] != "_CONSTANT_VALUE" for bound in bounds):
        raise ValueError(f"A StridedSlice can be loaded only with constant bounds, got {bounds}.")

    def has_flag(mask_name: str, index: int) -> bool:
        return bool(int(attributes.get(f"{mask_name}_mask", {}).get("i", 0)) >> index & 1)

    slice_spec: list[Any] = []
    for index, (start, stop, step) in enumerate(zip(*(x[2] for x in bounds), strict=True)):
        if has_flag("ellipsis", index):
            slice_spec.append({"class_name": "__ellipsis__"})
        elif has_flag("new_axis", index):
            slice_spec.append(None)
        elif has_flag("shrink_axis", index):
            slice_spec.append(start)
        else:
            start = None if has_flag("begin", index) else start
            stop = None if has_flag("end", index) else stop
            slice_spec.append({"start": start, "stop": stop, "step": step})
    return slice_spec

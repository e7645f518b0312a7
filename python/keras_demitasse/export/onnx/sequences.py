"""Rules for attention and recurrent layers."""

import math

from keras_demitasse.export import patterns
from keras_demitasse.export.formulas import Shape, is_fixed
from keras_demitasse.export.listing import Node
from keras_demitasse.export.onnx import products
from keras_demitasse.export.onnx.builder import Builder, Wire, plain_order
from keras_demitasse.export.onnx.movement import sliced
from keras_demitasse.export.onnx.rules import refuse, rule

# Added to a score, it leaves nothing of it. So a query that sees no key weighs all alike, as it
# does in the engine, where -infinity would give zeros or NaN.
_HIDDEN = -1e30
# A hidden key with a higher score than this may still have some weight.
_HIGHEST_NEGLIGIBLE = -1e4


def _seen(b: Builder, node: Node, ranges: Wire, mask: Wire) -> Wire | None:
    """Which keys each query sees, with five axes."""
    parts = [mask] if mask.shape != (0,) else []
    if not patterns.sees_all_keys(node):
        count = node.operands[1].shape[3]
        keys = b.emit("Range", *(b.scalar(n, "int32") for n in (0, count, 1)))
        first, end = (b.arranged(sliced(b, ranges, {4: (i, 1, 1)})) for i in range(2))
        name = b.emit("And", b.emit("GreaterOrEqual", keys, first), b.emit("Less", keys, end))
        parts.append(Wire(name, "bool", (*ranges.shape[:4], count), plain_order(5)))
    if len(parts) < 2:
        return parts[0] if parts else None
    name = b.emit("And", *map(b.arranged, parts))
    return Wire(name, "bool", _broadcast_shape(*parts), plain_order(5))


def _broadcast_shape(*wires: Wire) -> Shape:
    columns = zip(*(x.shape for x in wires), strict=True)
    return tuple(next((n for n in column if n != 1), 1) for column in columns)


@rule("attention")
def _attention(b: Builder, node: Node, *operands: Wire) -> Wire:
    dtype = operands[0].dtype if len({x.dtype for x in operands[:3]}) == 1 else "float32"
    query, key, value = (b.cast(x, dtype) for x in operands[:3])
    ranges, mask, bias, draws, _ = operands[3:]
    if draws.shape != (0,):
        refuse(node, "it draws random numbers for dropout")
    if not node.operands[7].is_static:
        refuse(node, "its scale depends on the sizes of the inputs")
    scale, fill, cap, _ = (float(node.operands[7].evaluated()[i]) for i in range(4))
    seen, has_bias = _seen(b, node, ranges, mask), bias.shape != (0,)
    keeps_non_finite = node.attributes.get("keeps_non_finite")
    lowest = -math.inf if keeps_non_finite else _HIDDEN
    fits = (
        b.opset >= 23
        and dtype == "float32"
        and scale > 0
        and not (cap and (has_bias or seen))
        and (seen is None or fill <= _HIGHEST_NEGLIGIBLE)
        and is_fixed([*query.shape[1:3], query.shape[4], value.shape[4]])
    )
    if fits:
        mixed = _as_one_op(b, query, key, value, seen, bias if has_bias else None, scale, cap)
        if seen and node.attributes.get("zeroes_hidden"):
            sees_any = b.reduced("ReduceMax", b.arranged(b.cast(seen, dtype)), [4])
            mixed = b.wire(b.emit("Mul", b.arranged(mixed), sees_any), mixed)
        elif keeps_non_finite and (has_bias or (seen and fill == -math.inf)):
            # The largest bias of a fully masked row is infinite, and so differs from itself by NaN.
            added = b.arranged(bias) if has_bias else b.constant(0, dtype)
            if seen:
                added = b.emit("Where", b.arranged(seen), added, b.constant(fill, dtype))
            largest = b.reduced("ReduceMax", added, [4])
            zero_or_nan = b.emit("Sub", largest, largest)
            mixed = b.wire(b.emit("Add", b.arranged(mixed), zero_or_nan), mixed)
        return mixed

    wide = b.held_as(node.result.dtype)
    scores = b.emit("MatMul", b.arranged(query), b.arranged(key, (0, 1, 2, 4, 3)))
    scores = b.emit("Mul", b.converted(scores, dtype, wide), b.constant(scale, wide))
    if has_bias:
        scores = b.emit("Max", b.emit("Add", scores, b.arranged(bias)), b.constant(lowest, wide))
    if cap:
        limit = b.constant(cap, wide)
        scores = b.emit("Mul", b.emit("Tanh", b.emit("Div", scores, limit)), limit)
    if seen:
        scores = b.emit("Where", b.arranged(seen), scores, b.constant(max(fill, lowest), wide))
    weights = b.emit("Softmax", scores, axis=-1)
    if seen and node.attributes.get("zeroes_hidden"):
        weights = b.emit("Where", b.arranged(seen), weights, b.constant(0, wide))
    mixed_name = b.emit("MatMul", b.converted(weights, wide, dtype), b.arranged(value))
    return b.wire(b.converted(mixed_name, dtype, wide), node.result)


def _as_one_op(
    b: Builder,
    query: Wire,
    key: Wire,
    value: Wire,
    seen: Wire | None,
    bias: Wire | None,
    scale: float,
    cap: float,
) -> Wire:
    def by_head(x: Wire) -> Wire:
        return b.reshaped(x, (x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]))

    inputs = [b.arranged(by_head(x)) for x in (query, key, value)]
    if given := [x for x in (seen, bias) if x]:
        hidden = b.constant(_HIDDEN, "float32")
        name = b.emit("Max", b.arranged(bias), hidden) if bias else b.constant(0, "float32")
        name = b.emit("Where", b.arranged(seen), name, hidden) if seen else name
        added = Wire(name, "float32", _broadcast_shape(*given), plain_order(5))
        heads = (1, 1) if added.shape[1:3] == (1, 1) else query.shape[1:3]
        # ONNX Runtime does not broadcast a mask over the queries.
        added = b.expanded(added, (added.shape[0], *heads, query.shape[3], key.shape[3]))
        inputs.append(b.arranged(by_head(added)))
    name = b.emit("Attention", *inputs, scale=scale, **({"softcap": cap} if cap else {}))
    shape = (*by_head(query).shape[:3], value.shape[4])
    return b.reshaped(Wire(name, "float32", shape, plain_order(4)), (*query.shape[:4], shape[3]))


@rule("foreign")
def _foreign(b: Builder, node: Node, *operands: Wire) -> Wire | list[Wire]:
    return (products.resize if node["kind"] == "resize" else _recurrent)(b, node, *operands)


def _recurrent(b: Builder, node: Node, *operands: Wire) -> list[Wire]:
    """The operands are those that `whole_ops.recurrent_layer` gives."""
    count = len(node.results) - 1
    states = [b.arranged(b.reshaped(x, (1, *x.shape))) for x in operands[4 : 4 + count]]
    lengths = b.cast(operands[-1], "int32").name if len(operands) > 4 + count else ""
    options = {"hidden_size": node.result.shape[2], "activations": node["activations"].split()}
    if node["kind"] == "GRU":
        options["linear_before_reset"] = node["reset_after"]
    inputs = [*map(b.arranged, operands[:4]), lengths, *states]
    names = b.emit_several(node["kind"], inputs, 1 + count, **options)
    # Each has an axis for the direction.
    return [
        b.wire(b.emit("Squeeze", name, b.constant([len(result.shape) - 2])), result)
        for name, result in zip(names, node.results, strict=True)
    ]

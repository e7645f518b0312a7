"""Branches and loops. Whatever a trace can decide already is left to Python."""

from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipelines, random_streams
from keras_demitasse.src.compat.names import KerasVariable, tree
from keras_demitasse.src.convert import FLOATS, NotReal, Value
from keras_demitasse.src.ops import control_flow, loops
from keras_demitasse.src.structure import Results, flatten, flatten_whole
from keras_demitasse.tf import python_calls
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.tape import note_subgraph_results
from keras_demitasse.tf.tensor_array import ArrayPacker, TensorArray, is_inside_function
from keras_demitasse.tf.values import integer, tensor

# A longer loop goes on as one of the engine's, which has a gradient only if it has a limit.
_MAX_UNROLLED = 128


def _tensors(nest: Any) -> Any:
    return tree.map_structure(lambda x: x if x is None or _is_opaque(x) else tensor(x), nest)


def _is_opaque(x: Any) -> bool:
    return isinstance(x, TensorArray) or pipelines.holds_text(x)


def _check_same_shapes(op: str, first: Any, second: Any) -> None:
    """TensorFlow allows other shapes, so the function must run eagerly."""
    shapes = [
        [tuple(getattr(x, "shape", ())) for x in flatten_whole(nest)[0]] for nest in (first, second)
    ]
    if len(shapes[0]) == len(shapes[1]) and shapes[0] != shapes[1]:
        raise engine.TraceError(f"`tf.{op}` gives both the shapes {shapes[0]} and {shapes[1]}.")


def cond(pred: Value, true_fn: Any = None, false_fn: Any = None) -> Any:
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError(f"cond: the branches must be callable, got {true_fn!r} and {false_fn!r}.")
    pred = tensor(pred)
    if pred.has_values:
        result = control_flow.cond(pred, true_fn, false_fn)
        return note_subgraph_results(_convert_numbers(result)) if is_inside_function() else result
    packer, branch_results = ArrayPacker(), list[Any]()

    def trace_branch(function: Op) -> Any:
        branch_results.append(packer.pack(_tensors(function())))
        _check_same_shapes("cond", branch_results[0], branch_results[-1])
        return branch_results[-1]

    result = control_flow.cond(pred, lambda: trace_branch(true_fn), lambda: trace_branch(false_fn))
    return note_subgraph_results(packer.unpack(result))


def _convert_numbers(nest: Any) -> Any:
    """A graph's branch returns tensors, and reads a variable that it returns."""
    convertible = (int, float, np.ndarray, np.number, KerasVariable)
    return tree.map_structure(lambda x: tensor(x) if isinstance(x, convertible) else x, nest)


def _select_first(pairs: list[tuple[Value, Op]], default: Op) -> Any:
    if not pairs:
        return default()
    return cond(pairs[0][0], pairs[0][1], lambda: _select_first(pairs[1:], default))


def case(
    pred_fn_pairs: Any, default: Op | None = None, exclusive: bool = False, strict: bool = False
) -> Any:
    pairs = [(tensor(pred, "bool"), function) for pred, function in pred_fn_pairs]
    if pairs and (exclusive or default is None):
        true_count = engine.sum(
            engine.cast(engine.stack([x for x, _ in pairs], 0), "int32"), None, False
        )
        is_invalid = ((true_count > 1) & exclusive) | (
            engine.equal(true_count, 0) & (default is None)
        )
        if is_invalid.has_values and is_invalid:
            raise ValueError(
                f"case: {integer(true_count)} conditions are true, with exclusive={exclusive} and "
                f"default={default!r}."
            )
        # A program raises an IndexError in this case.
        first = engine.take(pairs[0][0][None], engine.cast(is_invalid, "int32"), 0)
        pairs[0] = first, pairs[0][1]
    result = _select_first(
        pairs if default or len(pairs) == 1 else pairs[:-1], default or pairs[-1][1]
    )
    is_singleton = type(result) in (list, tuple) and len(result) == 1
    return result[0] if is_singleton and not strict and not is_inside_function() else result


def switch_case(branch_index: Value, branch_fns: Any, default: Op | None = None) -> Any:
    if isinstance(branch_fns, (list, tuple)) and all(map(callable, branch_fns)):
        branch_fns = enumerate(branch_fns)
    pairs = list(branch_fns.items() if isinstance(branch_fns, dict) else branch_fns)
    keys = sorted(key for key, _ in pairs)
    if not keys or keys != list(range(len(keys))):
        raise ValueError(f"switch_case: the branch indices must be 0 to N - 1, got {keys}.")
    index = tensor(branch_index)
    if index.dtype in FLOATS:
        raise TypeError(f"switch_case: `branch_index` must be an integer, got {index.dtype}.")
    branches = [(engine.equal(index, key), dict(pairs)[key]) for key in keys]
    if default is None:
        default = branches.pop()[1]
    return _select_first(branches, default)


def while_loop(
    cond: Op,
    body: Op,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Value = None,
) -> Any:
    def advance(*now: Any) -> Any:
        following = body(*now)
        following = following if isinstance(following, (list, tuple)) else [following]
        return tree.pack_sequence_as(now, tree.flatten(_tensors(following)))

    cond, body = random_streams.wrap_loop_body(cond), random_streams.wrap_loop_body(body)
    state, iteration = tuple(_tensors(list(loop_vars))), 0
    limit = None if maximum_iterations is None else tensor(maximum_iterations)
    while True:
        continues = tensor(cond(*state), "bool")
        continues = continues if limit is None else continues & (limit > iteration)
        if not continues.has_values or (engine.is_tracing() and iteration == _MAX_UNROLLED):
            state = _trace_loop(cond, advance, state, None if limit is None else limit - iteration)
            break
        if not continues:
            break
        state, iteration = advance(*state), iteration + 1
    return tree.pack_sequence_as(loop_vars, tree.flatten(_limit_gradients(state, back_prop)))


def _trace_loop(cond: Op, body: Op, state: tuple[Any, ...], limit: Tensor | None) -> Any:
    packer = ArrayPacker()

    def advance(*now: Any) -> Any:
        following = packer.pack(body(*packer.unpack(now)))
        _check_same_shapes("while_loop", now, following)
        return following

    def test(*now: Any) -> Any:
        return cond(*packer.unpack(now))

    state = _infer_element_shapes(body, state)
    return packer.unpack(control_flow.while_loop(test, advance, packer.pack(state), limit))


def _infer_element_shapes(body: Op, state: tuple[Any, ...]) -> Any:
    """A `TensorArray` that is still empty takes the shape of what the loop's `body` writes."""
    leaves, structure = flatten_whole(state)
    indices = [i for i, x in enumerate(leaves) if isinstance(x, TensorArray) and not x.has_shape()]

    def run_body(_: list[Tensor]) -> list[Tensor]:
        results = flatten_whole(body(*state))[0]
        for index in indices:
            leaves[index] = leaves[index].with_element_shape(results[index].element_shape)
        return []

    if indices:
        engine.infer_types(run_body, [])
    return structure.unflatten(leaves)


def _limit_gradients(nest: Any, back_prop: bool) -> Any:
    """TensorFlow ignores `back_prop` when it runs eagerly."""

    def stop_gradient(x: Any) -> Any:
        if isinstance(x, TensorArray):
            return x.map_elements(engine.stop_gradient)
        return engine.stop_gradient(x) if type(x) is Tensor else x

    if not is_inside_function():
        return nest
    return note_subgraph_results(nest) if back_prop else tree.map_structure(stop_gradient, nest)


def _scan_rows(step: Op, carry: Any, rows: Any, reverse: bool = False) -> tuple[Any, Any]:
    """`loops.scan`, also for no rows."""
    leaves, structure = flatten(rows)
    if any(x.shape[:1] != (0,) for x in leaves):
        return loops.scan(step, carry, rows, reverse=reverse)
    outputs = Results()
    signature = engine.infer_types(
        lambda row: outputs.take(_tensors(step(carry, structure.unflatten(row))[1])),
        [(x.dtype, x.shape[1:]) for x in leaves],
    )
    return carry, outputs.rebuild([engine.full([0, *shape], 0, x) for x, shape in signature])


def _fold_in_python(step: Op, carry: Any, rows: Any, reverse: bool) -> Any:
    leaves, structure = flatten(rows)
    step = random_streams.wrap_loop_body(step)
    for row in [*zip(*leaves, strict=True)][:: -1 if reverse else 1]:
        carry = step(carry, structure.unflatten(row))
    return carry


def map_fn(
    fn: Op,
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    fn_output_signature: Any = None,
) -> Any:
    if "string" in map(str, tree.flatten(fn_output_signature or dtype)):
        raise NotReal("The results are strings.")
    rows = tree.map_structure(tensor, elems)
    results = _scan_rows(lambda _, row: (None, _tensors(fn(row))), None, rows)[1]
    return _limit_gradients(results, back_prop)


def vectorized_map(
    fn: Op, elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    rows, structure = flatten_whole(tree.map_structure(tensor, elems))
    row_count = max((x.shape[0] for x in rows if x.shape[:1] not in ((), (1,))), default=1)
    rows = [
        engine.broadcast_to(x, [row_count, *x.shape[1:]]) if x.shape[:1] == (1,) else x
        for x in rows
    ]
    return map_fn(fn, structure.unflatten(rows))


def _split_initializer(elems: Any, initializer: Any, reverse: bool) -> tuple[Any, Any]:
    """Without an `initializer`, the first row that is visited takes its role."""
    rows = tree.map_structure(tensor, elems)
    if initializer is not None:
        return _tensors(initializer), rows
    first, rest = (-1, slice(-1)) if reverse else (0, slice(1, None))
    return tree.map_structure(lambda x: x[first], rows), tree.map_structure(lambda x: x[rest], rows)


def _accumulate(fn: Op, carry: Any, row: Any) -> Any:
    return tree.pack_sequence_as(carry, tree.flatten(_tensors(fn(carry, row))))


def scan(
    fn: Op,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
) -> Any:
    def step(carry: Any, row: Any) -> tuple[Any, Any]:
        return (following := _accumulate(fn, carry, row)), following

    def prepend(first: Tensor, later: Tensor) -> Tensor:
        return engine.concatenate([later, first[None]] if reverse else [first[None], later], 0)

    start, rows = _split_initializer(elems, initializer, reverse)
    results = _scan_rows(step, start, rows, reverse)[1]
    if initializer is None:
        results = tree.map_structure(prepend, start, results)
    return _limit_gradients(results, back_prop)


def _make_fold(reverse: bool) -> Op:
    def fold(
        fn: Op,
        elems: Any,
        initializer: Any = None,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
    ) -> Any:
        start, rows = _split_initializer(elems, initializer, reverse)
        if any(isinstance(x, TensorArray) for x in tree.flatten(start)):
            last = _fold_in_python(fn, start, rows, reverse)
        else:
            last = _scan_rows(lambda x, row: (_accumulate(fn, x, row), None), start, rows, reverse)[
                0
            ]
        return _limit_gradients(last, back_prop)

    return fold


# They are no rows of the table of ops, since their arguments are functions.
FUNCTIONS: dict[str, Op] = {
    "cond": cond,
    "case": case,
    "switch_case": switch_case,
    "while_loop": while_loop,
    "map_fn": map_fn,
    "vectorized_map": vectorized_map,
    "scan": scan,
    "foldl": _make_fold(reverse=False),
    "foldr": _make_fold(reverse=True),
    **python_calls.FUNCTIONS,
}


NAMES: dict[str, Any] = {
    "TensorArray": TensorArray,
}

"""Gradients with respect to variables and tensors, custom gradients, and forward derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import checks
from keras_demitasse.src.cells import watching
from keras_demitasse.src.compat.names import get_stateless_scope
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.src.convert import FLOATS, tensor
from keras_demitasse.src.structure import Results, flatten
from keras_demitasse.src.tapes import Tape, is_any_open, refuse_complex


def differentiate(
    function: Callable[[], Any], variables: Sequence[Any]
) -> tuple[Any, list[Tensor | None]]:
    """`function`'s result, a loss or a tuple that starts with one, and the loss's gradients."""
    if isinstance(variables, (Tensor, Variable)):
        raise TypeError("value_and_grad: expected a list of variables and tensors, not one alone.")
    if is_any_open() or not all(isinstance(x, Variable) for x in variables):
        return _differentiate_on_tape(function, variables)
    refuse_complex(variables)
    # A stateless scope puts tensors in the place of variables, so those become arguments.
    scope = get_stateless_scope()
    stand_ins = scope.state_mapping if scope is not None else {}
    mapped = [variable for variable in variables if id(variable) in stand_ins]
    stored = [v for v in variables if id(v) not in stand_ins and v._cell is not None]
    cells = [variable._cell for variable in stored if variable._cell is not None]
    originals = [stand_ins[id(variable)] for variable in mapped]
    results = Results()

    def forward(arguments: list[Tensor]) -> list[Tensor]:
        stand_ins.update(zip(map(id, mapped), arguments, strict=True))
        try:
            with watching(cells):
                result = function()
        finally:
            for variable, argument, original in zip(mapped, arguments, originals, strict=True):
                if stand_ins[id(variable)] is argument:
                    stand_ins[id(variable)] = original
        _loss_in(result)
        return results.take(result)

    # No loss scale guards float16 weights, so their gradients are float32 all the way.
    wide = any(variable.stored_dtype == "float16" for variable in variables)
    outputs, mapped_grads, stored_grads = engine.value_and_grad(forward, originals, cells, wide)
    gradients = dict(zip(map(id, mapped + stored), [*mapped_grads, *stored_grads], strict=True))
    ordered = [gradients.get(id(variable)) for variable in variables]
    checks.submit(outputs[0], ordered)
    return results.rebuild(outputs), ordered


def _loss_in(result: Any) -> Any:
    loss = result[0] if isinstance(result, tuple) and result else result
    if not isinstance(loss, (Tensor, Variable)):
        raise TypeError(f"value_and_grad: the loss must be a scalar tensor, not {loss!r}.")
    return loss


def _differentiate_on_tape(
    function: Callable[[], Any], sources: Sequence[Any]
) -> tuple[Any, list[Tensor | None]]:
    for source in sources:
        if not isinstance(source, (Tensor, Variable)) or source.dtype not in FLOATS:
            raise TypeError(
                "value_and_grad: expected a list of Keras variables and float tensors, but "
                f"received {source!r}. `keras.ops.convert_to_tensor` makes a tensor of an array."
            )
    with Tape() as tape:
        for source in sources:
            tape.watch(source)
        result = function()
        loss = tensor(_loss_in(result))
    if loss.size != 1 or loss.dtype not in FLOATS:
        raise ValueError(
            f"value_and_grad: the loss must be a float scalar, not {loss.dtype}{list(loss.shape)}."
        )
    return result, tape.gradients([loss], [engine.ones_like(loss)], sources)


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f)
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args)
        leaves = [tensor(leaf) if hasattr(leaf, "__array__") else leaf for leaf in leaves]
        output, gradient_function = f(*structure.unflatten(leaves), **kwargs)
        outputs, output_structure = flatten(output)

        def backward(cotangents: list[Tensor]) -> list[Tensor | None]:
            upstream = output_structure.unflatten(cotangents)
            returned = gradient_function(upstream)
            is_one = len(args) == 1 and not (isinstance(returned, tuple) and len(returned) == 1)
            gradients = structure.flatten_up_to((returned,) if is_one else tuple(returned))
            return [
                None if gradient is None else tensor(gradient)
                for leaf, gradient in zip(leaves, gradients, strict=True)
                if type(leaf) is Tensor
            ]

        arguments = [leaf for leaf in leaves if type(leaf) is Tensor]
        results = engine.with_custom_gradient([tensor(x) for x in outputs], arguments, backward)
        return output_structure.unflatten(results)

    return with_gradient


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    leaves, structure = flatten(tuple(primals))
    results, auxiliaries = Results(), Results()
    count = 0

    def forward(arguments: list[Tensor]) -> list[Tensor]:
        nonlocal count
        returned = fun(*structure.unflatten(arguments))
        outputs = results.take(returned[0] if has_aux else returned)
        count = len(outputs)
        return outputs + auxiliaries.take(returned[1] if has_aux else None)

    directions = [tensor(x) for x in structure.flatten_up_to(tuple(tangents))]
    outputs, slopes = engine.jvp(forward, [tensor(x) for x in leaves], directions)
    pair = results.rebuild(outputs[:count]), results.rebuild(slopes[:count])
    return (*pair, auxiliaries.rebuild(outputs[count:])) if has_aux else pair


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def gradients(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten([args[position] for position in positions])
        primals = [tensor(leaf) for leaf in leaves]

        def total(arguments: list[Tensor]) -> list[Tensor]:
            given = list(args)
            for position, value in zip(positions, structure.unflatten(arguments), strict=True):
                given[position] = value
            return [engine.sum(tensor(f(*given, **kwargs)), None, False)]

        found = engine.value_and_grad(total, primals, [])[1]
        pairs = zip(primals, found, strict=True)
        nests = structure.unflatten([engine.zeros_like(x) if g is None else g for x, g in pairs])
        return nests[0] if isinstance(argnums, int) else tuple(nests)

    return gradients

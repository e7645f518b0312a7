"""Recurrent layers, as scans over time."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import tree
from keras_demitasse.src.convert import Value, convert_to_tensor, tensor, widened
from keras_demitasse.src.ops.loops import scan

_Activation = Callable[[Tensor], Tensor]
_Step = Callable[[Any, Any], tuple[Any, Any]]

zeroes_masked_outputs = contextvars.ContextVar("zeroes_masked_outputs", default=False)


def rnn(
    step_function: _Step,
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Value | None = None,
    constants: Sequence[Any] | None = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    """The last output, all outputs in the order that they were made, and the last states."""

    def swapped(nest: Any) -> Any:
        return tree.map_structure(lambda x: engine.swapaxes(tensor(x), 0, 1), nest)

    sequences = [inputs] if mask is None else [inputs, convert_to_tensor(mask, "bool")]
    sequences = tree.map_structure(tensor, sequences) if time_major else swapped(sequences)
    if go_backwards:
        sequences = tree.map_structure(lambda x: engine.flip(x, [0]), sequences)

    def step(states: Any, slices: list[Any]) -> tuple[Any, Any]:
        output, new = step_function(slices[0], (*states, *constants) if constants else states)
        new = tree.pack_sequence_as(states, tree.flatten(new))
        if mask is not None:
            new = tree.map_structure(lambda a, b: _where(slices[1], a, b), new, states)
        return new, output

    states, outputs = scan(step, initial_states, sequences, unroll=bool(unroll))
    if mask is not None:
        fill = _zero_where_absent if zero_output_for_mask else _repeat_where_absent
        outputs = tree.map_structure(lambda y: fill(sequences[1], y), outputs)
    last = tree.map_structure(lambda y: y[-1], outputs)
    if not return_all_outputs:
        outputs = tree.map_structure(lambda y: y[-1:], outputs)
    return last, outputs if time_major else swapped(outputs), states


def _where(present: Tensor, new: Tensor, old: Tensor | float) -> Tensor:
    return engine.where(engine.expand_dims(present, list(range(present.ndim, new.ndim))), new, old)


def _zero_where_absent(present: Tensor, outputs: Tensor) -> Tensor:
    return _where(present, outputs, 0)


def _repeat_where_absent(present: Tensor, outputs: Tensor) -> Tensor:
    def step(previous: Tensor, slices: list[Tensor]) -> tuple[Tensor, Tensor]:
        output = _where(slices[0], slices[1], previous)
        return output, output

    return scan(step, engine.zeros_like(outputs[0]), [present, outputs])[1]


def _fused(
    step: _Step,
    inputs: Value,
    states: list[Value],
    mask: Value | None,
    kernel: Value,
    bias: Value | None,
    return_sequences: bool,
    go_backwards: bool,
    unroll: bool,
) -> tuple[Any, Any, Any]:
    """Projects the inputs of all steps in one product, and keeps the states in float32."""
    if mask is not None:
        mask = engine.swapaxes(convert_to_tensor(mask, "bool"), 0, 1)
    projected = engine.swapaxes(tensor(inputs), 0, 1) @ tensor(kernel)
    if bias is not None:
        projected = projected + tensor(bias)
    wide = [widened(tensor(state)) for state in states]
    last, outputs, wide = rnn(
        step,
        projected,
        wide,
        go_backwards,
        mask,
        unroll=unroll,
        time_major=True,
        zero_output_for_mask=zeroes_masked_outputs.get(),
        return_all_outputs=return_sequences,
    )
    return last, engine.swapaxes(outputs, 0, 1), [engine.cast(x, projected.dtype) for x in wide]


def lstm(
    inputs: Value,
    initial_state_h: Value,
    initial_state_c: Value,
    mask: Value | None,
    kernel: Value,
    recurrent_kernel: Value,
    bias: Value | None,
    activation: _Activation,
    recurrent_activation: _Activation,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
) -> tuple[Any, Any, Any]:
    weights = tensor(recurrent_kernel)

    def step(x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        h, c = states
        gates = widened(x) + engine.cast(h, weights.dtype) @ weights
        admit, keep, candidate, reveal = engine.split(gates, 4, -1)
        c = recurrent_activation(keep) * c + recurrent_activation(admit) * activation(candidate)
        h = recurrent_activation(reveal) * activation(c)
        return engine.cast(h, x.dtype), [h, c]

    states = [initial_state_h, initial_state_c]
    return _fused(step, inputs, states, mask, kernel, bias, return_sequences, go_backwards, unroll)


def gru(
    inputs: Value,
    initial_state: Value,
    mask: Value | None,
    kernel: Value,
    recurrent_kernel: Value,
    bias: Value | None,
    activation: _Activation,
    recurrent_activation: _Activation,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
) -> tuple[Any, Any, Any]:
    weights, recurrent_bias = tensor(recurrent_kernel), None
    if reset_after and bias is not None:
        bias, recurrent_bias = engine.unstack(tensor(bias), 0)
    if not reset_after:
        weights, candidate_weights = engine.split_at(weights, [2 * weights.shape[0]], -1)

    def step(x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (h,) = states
        x_update, x_reset, x_candidate = engine.split(widened(x), 3, -1)
        recalled = widened(engine.cast(h, weights.dtype) @ weights)
        if recurrent_bias is not None:
            recalled = recalled + recurrent_bias
        parts = engine.split(recalled, 3 if reset_after else 2, -1)
        update = recurrent_activation(x_update + parts[0])
        reset = recurrent_activation(x_reset + parts[1])
        if reset_after:
            remembered = reset * parts[2]
        else:
            remembered = engine.cast(reset * h, weights.dtype) @ candidate_weights
        h = update * h + (1 - update) * activation(x_candidate + remembered)
        return engine.cast(h, x.dtype), [h]

    states = [initial_state]
    return _fused(step, inputs, states, mask, kernel, bias, return_sequences, go_backwards, unroll)


def cudnn_ok(*args: Any, **kwargs: Any) -> bool:
    return False


def bidirectional_lstm(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError("Keras then runs one layer for each direction.")


bidirectional_gru = bidirectional_lstm

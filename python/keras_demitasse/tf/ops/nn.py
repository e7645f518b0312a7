"""Normalisation and losses."""

import functools
import math
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import PadMode, Tensor
from keras_demitasse.src.convert import Value, widened
from keras_demitasse.src.ops import complex_numbers, nn
from keras_demitasse.tf.arguments import check_rank, check_same_shape, convert_with_rank
from keras_demitasse.tf.ops.windows import is_channels_first
from keras_demitasse.tf.table import COMPLEX_OPS, op
from keras_demitasse.tf.values import cast, integer, operands, promoted, tensor


@op("nn.sparse_softmax_cross_entropy_with_logits")
def sparse_softmax_cross_entropy_with_logits(labels: Value, logits: Value) -> Tensor:
    return engine.sparse_categorical_crossentropy(tensor(labels), tensor(logits), True, -1)


def _convert_labels_and_logits(labels: Value, logits: Value) -> list[Tensor]:
    z, y = promoted([tensor(logits), labels])
    check_same_shape(labels=y, logits=z)
    return [y, z]


@op("nn.sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(labels: Value = None, logits: Value = None) -> Tensor:
    logits = tensor(logits)
    y, z = _convert_labels_and_logits(labels, logits)
    return cast(engine.binary_crossentropy(y, z, True), logits.dtype)


@op("nn.weighted_cross_entropy_with_logits")
def weighted_cross_entropy_with_logits(labels: Value, logits: Value, pos_weight: Value) -> Tensor:
    logits = tensor(logits)
    y, z = map(widened, _convert_labels_and_logits(labels, logits))
    weight = operands(y, pos_weight)[1]
    # TensorFlow composes the softplus of `abs` and `relu`, whose gradients are 0 at 0.
    softplus = engine.where(engine.equal(z, 0), math.log(2), engine.softplus(-z))
    return cast((1 - y) * z + (1 + (weight - 1) * y) * softplus, logits.dtype)


@op("nn.softmax_cross_entropy_with_logits")
def softmax_cross_entropy_with_logits(labels: Value, logits: Value, axis: int = -1) -> Tensor:
    logits = convert_with_rank("logits", logits, 1)
    z, axis = widened(logits), -1 if axis is None else integer(axis)
    y = tensor(labels, z.dtype)
    if y.shape != z.shape:
        if axis != -1:
            check_rank("labels", y.shape, z.ndim, z.ndim)
        y, z = (engine.moveaxis(x, axis, -1) for x in (y, z))
        (y, z), axis = _broadcast_rows(y, z), -1
    if z.shape[axis] == 0:
        return cast(engine.sum(y * z, [axis], False), logits.dtype)
    # TensorFlow's gradient is `softmax(z) - y` even if `y` does not sum to 1. This term adds 0.
    # It is spelled as the engine's `log_softmax` is, so a compiled step computes both in one pass.
    shifted = z - engine.max(engine.stop_gradient(z), [axis], True)
    log_total = engine.squeeze(engine.log(engine.sum(engine.exp(shifted), [axis], True)), [axis])
    deficit = engine.stop_gradient(1 - engine.sum(y, [axis], False))
    correction = deficit * (log_total - engine.stop_gradient(log_total))
    return cast(engine.categorical_crossentropy(y, z, True, axis) + correction, logits.dtype)


def _broadcast_rows(labels: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """TensorFlow broadcasts the labels after it flattens all but the last axis of both."""
    check_rank("labels", labels.shape, 1)
    if logits.shape[-1] == 1:
        logits = engine.broadcast_to(logits, [*logits.shape[:-1], labels.shape[-1]])
    shapes = [(math.prod(x.shape[:-1]), x.shape[-1]) for x in (labels, logits)]
    if any(size not in (1, expected) for size, expected in zip(*shapes, strict=True)):
        check_same_shape(labels=labels, logits=logits)
    rows = engine.broadcast_to(engine.reshape(labels, shapes[0]), shapes[1])
    return engine.reshape(rows, logits.shape), logits


@op("nn.bias_add")
def bias_add(value: Value, bias: Value, data_format: str | None = None) -> Tensor:
    x, offsets = promoted([value, bias])
    check_rank("value", x.shape, 1)
    axis = 1 if is_channels_first(data_format) and x.ndim > 1 else x.ndim - 1
    if offsets.shape != (x.shape[axis],):
        raise ValueError(
            f"`bias` must have shape ({x.shape[axis]},) for `value` of shape {x.shape} and "
            f"data_format={data_format!r}, got {offsets.shape}."
        )
    return engine.add(x, engine.expand_dims(offsets, range(1, x.ndim - axis)))


COMPLEX_OPS["nn.bias_add"] = lambda value, bias, data_format=None: complex_numbers.joined(
    bias_add(value.real, bias.real, data_format), bias_add(value.imag, bias.imag, data_format)
)


@op("nn.batch_normalization")
def batch_normalization(
    x: Value, mean: Value, variance: Value, offset: Value, scale: Value, variance_epsilon: Value
) -> Tensor:
    shift, gain = (None if value is None else tensor(value) for value in (offset, scale))
    variance, epsilon = operands(tensor(variance), variance_epsilon)
    if isinstance(epsilon, Tensor):
        variance, epsilon = widened(variance) + epsilon, 0.0
    x, mean = tensor(x), tensor(mean)
    shapes = [tuple(y.shape) for y in (x, mean, variance, shift, gain) if y is not None]
    x = engine.broadcast_to(x, np.broadcast_shapes(*shapes))
    return engine.batch_norm(x, mean, variance, shift, gain, float(epsilon))


@op("nn.local_response_normalization nn.lrn")
def local_response_normalization(
    input: Value, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    # Eager TensorFlow keeps the dtype of a 16-bit array only if an attribute is not a float.
    has_float_attributes = all(isinstance(value, float) for value in (bias, alpha, beta))
    is_converted = isinstance(input, np.ndarray) and (has_float_attributes or input.itemsize != 2)
    x = tensor(input, "float32" if is_converted else None)
    check_rank("input", x.shape, 4, 4)
    if depth_radius < 0:
        raise ValueError(f"`depth_radius` must not be negative, got {depth_radius}.")
    channel_count, radius = x.shape[-1], min(depth_radius, x.shape[-1])
    margins = [0, 0, 0, radius]
    squares = engine.pad(engine.square(widened(x)), margins, margins, PadMode.CONSTANT, 0)
    terms = (squares[..., start : start + channel_count] for start in range(2 * radius + 1))
    totals = functools.reduce(engine.add, terms)
    return cast(widened(x) / (bias + alpha * totals) ** beta, x.dtype)


@op("nn.ctc_loss")
def ctc_loss(
    labels: Value,
    logits: Value,
    label_length: Value,
    logit_length: Value,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: int | None = None,
) -> Tensor:
    x = convert_with_rank("logits", logits, 3, 3)
    x = engine.swapaxes(x, 0, 1) if logits_time_major else x
    blank = 0 if blank_index is None else integer(blank_index)
    return cast(nn.ctc_loss(tensor(labels), x, label_length, logit_length, blank), x.dtype)

"""Scaling a replica's loss, so that the sum over replicas is that of the global batch."""

from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import FLOATS, Value, widened
from keras_demitasse.src.replicas import context
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.values import cast, tensor


def _apply_sample_weight(losses: Tensor, sample_weight: Value) -> Tensor:
    """The two may differ by a last axis of extent 1."""
    weights = tensor(sample_weight, losses.dtype)
    if weights.ndim == losses.ndim + 1 and weights.shape[-1] == 1:
        weights = engine.squeeze(weights, [-1])
    elif weights.ndim == losses.ndim - 1 > 0:
        weights = engine.expand_dims(weights, [-1])
    return engine.multiply(losses, weights)


def _convert_batch_size(global_batch_size: Any, dtype: str) -> Tensor:
    size = tensor(global_batch_size)
    if size.dtype in FLOATS:
        raise TypeError(f"`global_batch_size` must be an integer, got {global_batch_size!r}.")
    if size.ndim > 0 or (size.has_values and float(size) < 0):
        raise ValueError(f"`global_batch_size` must be a scalar >= 0, got {global_batch_size!r}.")
    return engine.cast(size, dtype)


def _compute_average_loss(
    per_example_loss: Value, sample_weight: Value = None, global_batch_size: Any = None
) -> Tensor:
    original = tensor(per_example_loss)
    if original.ndim == 0:
        raise ValueError("`per_example_loss` must have a batch axis, but it is a scalar.")
    losses = widened(original)
    if sample_weight is not None:
        losses = _apply_sample_weight(losses, sample_weight)
    total = engine.sum(losses, None, False)
    if global_batch_size is None:
        return cast(context.scale_loss(total / max(original.shape[0], 1)), original.dtype)
    size = _convert_batch_size(global_batch_size, total.dtype)
    average = engine.where(size > 0, total / engine.maximum(size, 1), 0)
    return cast(average, original.dtype)


def _scale_regularization_loss(regularization_loss: Value) -> Tensor:
    return context.scale_loss(engine.sum(tensor(regularization_loss), None, False))


compute_average_loss = dispatch.on_engine("nn.compute_average_loss", _compute_average_loss)
scale_regularization_loss = dispatch.on_engine(
    "nn.scale_regularization_loss", _scale_regularization_loss
)

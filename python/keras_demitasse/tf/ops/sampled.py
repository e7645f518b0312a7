"""Losses over the true classes and a sample of the others, for large vocabularies."""

import math
from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import Value, widened
from keras_demitasse.src.ops import numpy as ops
from keras_demitasse.tf.arguments import check_rank
from keras_demitasse.tf.ops import random
from keras_demitasse.tf.table import op
from keras_demitasse.tf.values import cast, promoted, tensor

_LOWEST = -3.4028234663852886e38
_ALMOST_ONE = 1 - 1e-7


def _sample_log_uniform(
    labels: Tensor, count: int, classes: int, seed: int | None
) -> tuple[Tensor, ...]:
    """Distinct classes, and how often the labels and those are expected in such a sample.

    TensorFlow draws until it has enough. Here each class arrives after an exponential time, and
    the first are taken, which gives the same distribution without a loop.
    """
    if not 0 < count <= classes:
        raise ValueError(f"Cannot sample {count} distinct classes among {classes}.")
    chances = engine.log1p(1 / (engine.iota([classes], 0, "float32") + 1)) / math.log(classes + 1)
    key = random.next_key(seed, "log-uniform candidates", [classes + count])
    logs = engine.log1p(-random.uniform(key, [classes + count], 0, 1, "float32"))
    sampled = engine.top_k(logs[:classes] / chances, count, -1)[1]
    own = engine.take(chances, sampled, 0)
    # Before each new class, a geometric number of draws repeat those that are there already.
    taken = ops.clip(ops.cumsum(own) - own, 0, _ALMOST_ONE)
    repeats = engine.sum(engine.floor(logs[classes:] / engine.log(taken)), None, False)

    def expected(p: Tensor) -> Tensor:
        at_all = -engine.expm1((count + repeats) * engine.log1p(-engine.minimum(p, _ALMOST_ONE)))
        return engine.where(repeats > 0, at_all, count * p)

    return sampled, expected(engine.take(chances, labels, 0)), expected(own)


def _convert_labels(labels: Value, true_count: int, class_count: int, is_matrix: bool) -> Tensor:
    """TensorFlow requires a matrix to sample classes, and to remove accidental hits."""
    ids = tensor(labels)
    check_rank("labels", ids.shape, 1, 2 if is_matrix else None)
    ids = ids if "int" in ids.dtype else cast(ids, "int64")
    if ids.shape[-1:] != (true_count,) and (true_count, ids.ndim) != (1, 1):
        raise ValueError(f"`labels` must have shape (batch_size, {true_count}), got {ids.shape}.")
    return engine.check_range(
        "sampled_loss(labels)", engine.reshape(ids, [-1, true_count]), class_count
    )


def _join_shards(table: Value) -> Tensor:
    """A list of arrays holds consecutive ranges of the classes."""
    is_sharded = isinstance(table, (list, tuple)) and hasattr(table[0], "shape")
    return engine.concatenate(promoted(table), 0) if is_sharded else tensor(table)


def _compute_logits_and_targets(
    weights: Value, biases: Value, labels: Tensor, inputs: Tensor, sample: Any, removes_hits: bool
) -> tuple[Tensor, Tensor]:
    """The true classes come first."""
    x, table, offsets = widened(inputs), _join_shards(weights), _join_shards(biases)
    check_rank("weights", table.shape, 2, 2)
    check_rank("biases", offsets.shape, 1, 1)
    if x.shape != (labels.shape[0], table.shape[1]):
        raise ValueError(
            f"`inputs` must have shape {(labels.shape[0], table.shape[1])} for `labels` of shape "
            f"{labels.shape} and `weights` of shape {table.shape}, got {x.shape}."
        )

    def look_up(values: Tensor, ids: Tensor) -> Tensor:
        return cast(engine.take(values, ids, 0), x.dtype)

    sampled = tensor(sample[0])
    true_logs, sampled_logs = (
        engine.log(engine.stop_gradient(tensor(n, x.dtype))) for n in sample[1:]
    )
    true = engine.sum(x[:, None] * look_up(table, labels), [-1], False)
    true += look_up(offsets, labels) - true_logs
    others = x @ engine.transpose(look_up(table, sampled), [1, 0])
    others += look_up(offsets, sampled) - sampled_logs
    if removes_hits:
        hits = engine.any(engine.equal(labels[..., None], sampled), [1], False)
        others = engine.where(hits, _LOWEST, others)
    targets = [engine.zeros_like(true) + 1 / labels.shape[1], engine.zeros_like(others)]
    return engine.concatenate([true, others], 1), engine.concatenate(targets, 1)


@op("nn.nce_loss")
def nce_loss(
    weights: Value,
    biases: Value,
    labels: Value,
    inputs: Value,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
) -> Tensor:
    is_matrix = remove_accidental_hits or not sampled_values
    x, ids = tensor(inputs), _convert_labels(labels, num_true, num_classes, is_matrix)
    sample = sampled_values or _sample_log_uniform(ids, num_sampled, num_classes, None)
    z, y = _compute_logits_and_targets(weights, biases, ids, x, sample, remove_accidental_hits)
    return cast(engine.sum(engine.binary_crossentropy(y, z, True), [1], False), x.dtype)


@op("nn.sampled_softmax_loss")
def sampled_softmax_loss(
    weights: Value,
    biases: Value,
    labels: Value,
    inputs: Value,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: int | None = None,
) -> Tensor:
    is_matrix = remove_accidental_hits or not sampled_values
    x, ids = tensor(inputs), _convert_labels(labels, num_true, num_classes, is_matrix)
    sample = sampled_values or _sample_log_uniform(ids, num_sampled, num_classes, seed)
    z, y = _compute_logits_and_targets(weights, biases, ids, x, sample, remove_accidental_hits)
    return cast(engine.categorical_crossentropy(y, z, True, -1), x.dtype)

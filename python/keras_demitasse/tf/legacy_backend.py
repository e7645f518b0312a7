"""Keras still has `K.mean` and the rest, written with TensorFlow. They are given our `tf`."""

import functools
import inspect
import math
import types
from typing import Any

import keras
import numpy as np
from keras._tf_keras.keras import backend as keras_backend

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat import scopes
from keras_demitasse.src.convert import Value, convert_to_numpy, widened
from keras_demitasse.src.ops import nn
from keras_demitasse.tf.table import Op
from keras_demitasse.tf.values import cast, tensor


class _Absent:
    """A kind of tensor that no model has here."""


class _Overlay:
    def __init__(self, below: Any, **names: Any) -> None:
        vars(self).update(names, _below=below)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._below, name)


def tensorflow_for(tf: Any) -> Any:
    """With the names of TensorFlow 1 that those functions use."""

    def convolution(input: Any, filter: Any, dilation_rate: Any = None, **options: Any) -> Any:
        return tf.nn.convolution(input, filter, dilations=dilation_rate, **options)

    def initializer(draw: Any) -> Any:
        return lambda a, b, dtype, seed: lambda shape: draw(shape, a, b, dtype, seed)

    v1 = _Overlay(
        tf,
        random_normal_initializer=initializer(tf.random.normal),
        random_uniform_initializer=initializer(tf.random.uniform),
        assign=lambda variable, value: variable.assign(value),
        assign_add=lambda variable, value: variable.assign_add(value),
        assign_sub=lambda variable, value: variable.assign_sub(value),
        math=_Overlay(
            tf.math, in_top_k=lambda scores, labels, k: tf.math.in_top_k(labels, scores, k)
        ),
        nn=_Overlay(tf.nn, convolution=convolution),
    )
    compat = types.SimpleNamespace(v1=v1)
    insides = types.SimpleNamespace(tf2=types.SimpleNamespace(enabled=lambda: True))
    absent = {"RaggedTensor": _Absent, "SparseTensor": _Absent}
    return _Overlay(tf, compat=compat, __internal__=insides, **absent)


def _log_probabilities(y_pred: Value) -> Tensor:
    return engine.log(widened(tensor(y_pred)) + keras.config.epsilon())


def _check_lengths(name: str, lengths: Value, max_length: int) -> Tensor:
    counts = engine.ravel(tensor(lengths, "int32"))
    return cast(engine.check_range(f"ctc({name})", counts, max_length + 1), "int32")


def ctc_batch_cost(
    y_true: Value, y_pred: Value, input_length: Value, label_length: Value
) -> Tensor:
    logits, labels = _log_probabilities(y_pred), tensor(y_true, "int32")
    blank = logits.shape[-1] - 1
    label_counts = _check_lengths("label_length", label_length, labels.shape[1])
    frame_counts = _check_lengths("input_length", input_length, logits.shape[1])
    is_label = engine.iota([labels.shape[1]], 0, "int32") < label_counts[:, None]
    # TensorFlow ends the labels at a blank, which must be followed only by blanks.
    is_blank = is_label & (labels >= blank)
    is_label &= ~is_blank
    is_after_blank = is_label & (engine.cumsum(cast(is_blank, "int32"), 1, False) > 0)
    invalid_counts = engine.sum(cast(is_after_blank, "int32"), [1], False)
    labels = engine.where(is_label, labels, 0)
    label_counts = engine.sum(cast(is_label, "int32"), [1], False)
    label_counts += engine.check_range("ctc_batch_cost(labels_after_blank)", invalid_counts, 1)
    caller = "ctc_batch_cost(label_length-input_length)"
    frame_counts += engine.check_range(caller, engine.maximum(label_counts - frame_counts, 0), 1)
    losses = nn.ctc_loss(labels, logits, label_counts, frame_counts, blank)
    # No alignment fits the others, since a repeated label needs a blank before it.
    is_repeat = engine.equal(labels[:, 1:], labels[:, :-1]) & is_label[:, 1:]
    is_feasible = label_counts + engine.sum(cast(is_repeat, "int32"), [1], False) <= frame_counts
    # Their loss is infinite, and TensorFlow's gradient is then the softmax of each frame.
    is_frame = engine.iota([logits.shape[1]], 0, "int32") < frame_counts[:, None]
    totals = engine.sum(engine.where(is_frame, engine.logsumexp(logits, [2], False), 0), [1], False)
    return engine.where(is_feasible, losses, totals + math.inf)[:, None]


def ctc_decode(
    y_pred: Value,
    input_length: Value,
    greedy: bool = True,
    beam_width: int = 100,
    top_paths: int = 1,
) -> tuple[list[Tensor], Tensor]:
    logits, strategy = _log_probabilities(y_pred), "greedy" if greedy else "beam_search"
    blank = logits.shape[-1] - 1
    frame_counts = _check_lengths("input_length", input_length, logits.shape[1])
    paths, scores = nn.ctc_decode(
        logits, frame_counts, strategy, beam_width, top_paths, True, blank
    )
    if not greedy:  # TensorFlow 1's beam search also merges equal labels that had a blank between.
        is_first = engine.iota([paths.shape[-1]], 0, "int32") < 1
        is_kept = is_first | engine.not_equal(paths, engine.roll(paths, 1, -1))
        order = engine.argsort(cast(~is_kept, "int32"), -1, False)
        paths = engine.take_along_axis(engine.where(is_kept, paths, -1), order, -1)
    return engine.unstack(cast(paths, "int64"), 0), scores


def _read_logits(loss: Op, is_binary: bool = False) -> Op:
    """Keras 2 computes a cross-entropy from the logits, if a softmax or a sigmoid had them."""
    signature = inspect.signature(loss)

    @functools.wraps(loss)
    def compute_loss(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        output = arguments["output"]
        if type(output) is Tensor and output.ndim > 0:
            axis = None if is_binary else arguments.get("axis", -1) % output.ndim
            if (logits := engine.get_logits(output, axis)) is not None:
                arguments |= {"output": cast(logits, output.dtype), "from_logits": True}
        return loss(**arguments)

    return compute_loss


def batch_normalization(
    x: Any, mean: Any, var: Any, beta: Any, gamma: Any, axis: int = -1, epsilon: float = 1e-3
) -> Any:
    """Keras 3 ignores `axis`, along which Keras 2 aligns the statistics of images."""
    statistics = [mean, var, beta, gamma]
    if len(x.shape) == 4 and axis in (1, -3):
        statistics = [y if y is None else keras_backend.reshape(y, [-1, 1, 1]) for y in statistics]
    return keras_backend.batch_normalization(x, *statistics, axis, epsilon)


def in_train_phase(x: Any, alt: Any, training: Any = None) -> Any:
    """Inside a layer, `training` defaults to that of its call."""
    if training is None:
        training = (scopes.passed_on_by_layers() or (None, {}))[1].get("training")
    if hasattr(training, "dtype") and not isinstance(training, np.generic):
        return keras_backend.switch(training, x, alt)
    selected = x if training else alt
    return selected() if callable(selected) else selected


def _value(x: Any) -> Any:
    return convert_to_numpy(x)[()] if hasattr(x, "numpy") else x


def function(inputs: Any, outputs: Any, name: str | None = None) -> Any:
    """Evaluates a part of a functional model, as in inference."""
    model = keras.Model(keras.tree.flatten(inputs), keras.tree.flatten(outputs), name=name)

    def evaluate(given: Any) -> Any:
        given = given if len(model.inputs) > 1 or isinstance(given, (list, tuple)) else [given]
        results = keras.tree.flatten(model.predict_on_batch(list(given)))
        return keras.tree.pack_sequence_as(outputs, results)

    return evaluate


# Those that need sparse tensors or TensorFlow's internals, or that Keras 3 dropped or changed.
REPLACED = {
    "batch_normalization": batch_normalization,
    "binary_crossentropy": _read_logits(keras_backend.binary_crossentropy, is_binary=True),
    "categorical_crossentropy": _read_logits(keras_backend.categorical_crossentropy),
    "sparse_categorical_crossentropy": _read_logits(keras_backend.sparse_categorical_crossentropy),
    "ctc_batch_cost": ctc_batch_cost,
    "ctc_decode": ctc_decode,
    "function": function,
    "get_value": _value,
    "in_test_phase": lambda x, alt, training=None: in_train_phase(alt, x, training),
    "in_train_phase": in_train_phase,
}

"""What Keras does under `tf.distribute` on its TensorFlow backend.

These patches are applied when the first strategy with several replicas is created, so that other
programs do not pay for them.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import keras
from keras.src.losses import loss as loss_module
from keras.src.ops import nn as nn_module
from keras.src.optimizers.base_optimizer import BaseOptimizer

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat import replica_variables
from keras_demitasse.src.compat.patching import patch, put
from keras_demitasse.src.convert import convert_to_tensor, ints, tensor, widened
from keras_demitasse.src.replicas import collectives, context, operations, variables

RELIES_ON = {"layers.normalization.batch_normalization:BatchNormalization": ["_reduction_axes"]}

_Method = Callable[..., Any]

_skips_aggregation = contextvars.ContextVar("skips_aggregation", default=False)


def _sum_gradients(frame: context.Frame, gradients: Any) -> list[Any]:
    """A gradient that is None on some replicas only counts as zero there."""
    assert frame.execution is not None
    own = [None if x is None else widened(tensor(x)) for x in gradients]
    types = frame.execution.exchange([None if x is None else (x.shape, x.dtype) for x in own])
    for index, candidates in enumerate(zip(*types, strict=False)):
        if own[index] is None and (found := next(filter(None, candidates), None)):
            own[index] = engine.full(found[0], 0, found[1])
    totals = iter(collectives.sum_tensors(frame, [x for x in own if x is not None]))
    return [None if x is None else next(totals) for x in own]


def _add_gradient_sum(original: _Method) -> _Method:
    """The sum precedes clipping and the check for overflow, so all replicas decide alike."""

    @functools.wraps(original)
    def apply(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        if (frame := context.get_replica_frame()) is None:
            return original(optimizer, grads, trainable_variables)
        weights = None if trainable_variables is None else list(trainable_variables)
        if weights and not context.is_traced():
            variables.broadcast_new_variables(frame.replicas, [*map(variables.get_record, weights)])
        gradients = list(grads) if _skips_aggregation.get() else _sum_gradients(frame, grads)
        return operations.update_copies(original, optimizer, gradients, weights)

    return apply


def _add_aggregation_flags(original: _Method) -> _Method:
    """Keras 2's arguments for gradients that the step has summed itself."""

    @functools.wraps(original)
    def apply_gradients(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        aggregates = kwargs.get("experimental_aggregate_gradients", True)
        skips = kwargs.get("skip_gradients_aggregation", False) or not aggregates
        token = _skips_aggregation.set(skips)
        try:
            return original(optimizer, *args, **kwargs)
        finally:
            _skips_aggregation.reset(token)

    return apply_gradients


def _sum_count(frame: context.Frame, count: Any) -> Tensor:
    count = engine.stop_gradient(convert_to_tensor(count, "float32"))
    return collectives.sum_tensors(frame, [count])[0]


def _add_replica_reduction(original: _Method) -> _Method:
    @functools.wraps(original)
    def reduce_values(
        values: Any, sample_weight: Any = None, reduction: Any = "sum_over_batch_size"
    ) -> Any:
        frame = context.get_replica_frame()
        if frame is None or reduction in (None, "none"):
            return original(values, sample_weight, reduction)
        is_weighted_mean = reduction == "mean_with_sample_weight" and sample_weight is not None
        if is_weighted_mean and frame.row_fraction is not None:
            divisor = engine.cast(_sum_count(frame, keras.ops.sum(sample_weight)), values.dtype)
            return keras.ops.divide_no_nan(keras.ops.sum(values), divisor)
        # Keras leaves an empty vector unreduced.
        is_empty = tuple(values.shape) == (0,)
        return keras.ops.sum(values) if is_empty else original(values, sample_weight, reduction)

    return reduce_values


def _add_global_mask_weight(original: _Method) -> _Method:
    """In `fit`, a masked loss is the mean over the valid entries of the global batch."""

    @functools.wraps(original)
    def apply_mask(sample_weight: Any, mask: Any, dtype: Any, reduction: Any) -> Any:
        weights = original(sample_weight, mask, dtype, reduction)
        frame = context.get_replica_frame()
        is_mean = mask is not None and reduction in ("mean", "sum_over_batch_size")
        if frame is None or frame.row_fraction is None or not is_mean:
            return weights
        valid_count = keras.ops.sum(keras.ops.cast(mask, "float32"))
        fraction = keras.ops.divide_no_nan(valid_count, _sum_count(frame, valid_count))
        return weights * engine.cast(fraction / (frame.row_fraction or 1), weights.dtype)

    return apply_mask


def _globalize_results(metric_class: Any) -> None:
    """In `fit`, a metric's result covers all replicas, as it does on one device."""
    if (original := vars(metric_class).get("result")) is not None:

        @functools.wraps(original)
        def result(metric: Any, *args: Any, **kwargs: Any) -> Any:
            frame = context.get_replica_frame()
            if frame is None or frame.execution is None or frame.row_fraction is None:
                return original(metric, *args, **kwargs)
            return frame.execution.merge_call(lambda: original(metric, *args, **kwargs), (), {})

        metric_class.result = result
    for subclass in metric_class.__subclasses__():
        _globalize_results(subclass)


def _initialize_metric_class(metric_class: Any, /, **options: Any) -> None:
    super(keras.Metric, metric_class).__init_subclass__(**options)
    _globalize_results(metric_class)


def _ignore_empty_mean(original: _Method) -> _Method:
    """The mean over an empty batch is NaN, and does not count."""

    @functools.wraps(original)
    def update_state(metric: Any, values: Any, sample_weight: Any = None) -> Any:
        frame = context.get_replica_frame()
        if frame is None or not frame.has_empty_batch or sample_weight is not None:
            return original(metric, values, sample_weight)
        values = convert_to_tensor(values, metric.dtype)
        if values.ndim > 0:
            return original(metric, values)
        return original(metric, collectives.replace_nan(values), ~engine.isnan(values))

    return update_state


def _add_synchronization(original: _Method) -> _Method:
    """`fit` has the statistics of the global batch whether or not the layer is `synchronized`."""

    @functools.wraps(original)
    def compute_moments(layer: Any, inputs: Any, mask: Any) -> Any:
        frame = context.get_replica_frame()
        if frame is None or not (layer.synchronized or frame.row_fraction is not None):
            return original(layer, inputs, mask)
        is_valid = None if mask is None else convert_to_tensor(mask, "bool")[..., None]
        axes = layer._reduction_axes
        return tuple(map(engine.ravel, collectives.compute_moments(frame, inputs, axes, is_valid)))

    return compute_moments


def _add_op_synchronization(original: _Method) -> _Method:
    @functools.wraps(original)
    def moments(x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False) -> Any:
        frame = context.get_replica_frame()
        if frame is None or not synchronized or isinstance(x, keras.KerasTensor):
            return original(x, axes, keepdims, synchronized)
        x, axes = tensor(x), ints(axes)
        results = [engine.cast(y, x.dtype) for y in collectives.compute_moments(frame, x, axes)]
        return tuple(y if keepdims else engine.squeeze(y, axes) for y in results)

    return moments


def _add_replica_id(original: _Method) -> _Method:
    @functools.wraps(original)
    def draw_seed(generator: Any, *args: Any, **kwargs: Any) -> Any:
        seed = original(generator, *args, **kwargs)
        return context.mix_replica_id(seed) if type(seed) is Tensor else seed

    return draw_seed


PATCHES: list[tuple[Any, ...]] = [
    (BaseOptimizer, "apply", _add_gradient_sum),
    (keras.optimizers.LossScaleOptimizer, "apply", _add_gradient_sum),
    (BaseOptimizer, "apply_gradients", _add_aggregation_flags),
    (loss_module, "scale_loss_for_distribution", lambda _: context.scale_loss),
    (loss_module, "unscale_loss_for_distribution", lambda _: context.unscale_loss),
    (loss_module, "reduce_values", _add_replica_reduction),
    (loss_module, "apply_mask", _add_global_mask_weight),
    (keras.metrics.Mean, "update_state", _ignore_empty_mean),
    (keras.layers.BatchNormalization, "_moments", _add_synchronization),
    (nn_module, "moments", _add_op_synchronization),
    (keras.random.SeedGenerator, "next", _add_replica_id),
]


def install() -> None:
    for row in (*replica_variables.PATCHES, *PATCHES):
        patch(*row)
    keras.ops.moments = keras.ops.nn.moments = nn_module.moments
    _globalize_results(keras.Metric)
    put(keras.Metric, "__init_subclass__", classmethod(_initialize_metric_class))

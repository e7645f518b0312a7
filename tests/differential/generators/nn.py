"""The ops of tf/ops/nn.py and tf/ops/sampled.py."""

import numpy as np

from calls import Call, Tensor
from generators import register
from generators.operands import (
    MOSTLY_FINITE,
    perturb_shape,
    perturb_value,
    sample_operand,
    wrap_operand,
)
from sampler import FLOATS, INDEX_DTYPES, KINDS, REALS


def sample_logits(sampler, shape, dtype):
    """Some are large enough to saturate a sigmoid or a softmax."""
    array = sampler.sample_array(shape, "float64", MOSTLY_FINITE) * sampler.choose([1, 1, 1, 20])
    return np.asarray(array).astype(dtype)


def sample_targets(sampler, shape, dtype, axis=-1):
    """Probabilities, which do not always sum to 1 along `axis`."""
    array = np.asarray(sampler.random.random(shape))
    kind = sampler.choose(["binary", "independent", "normalized", "one-hot"])
    if kind == "binary":
        array = array.round()
    elif array.size and -array.ndim <= axis < array.ndim and kind != "independent":
        array = array == array.max(axis, keepdims=True) if kind == "one-hot" else array
        array = array / array.sum(axis, keepdims=True)
    return np.asarray(array).astype(dtype)


def sample_labels(sampler, shape, class_count, dtype=None):
    """Rarely one is out of range."""
    labels = sampler.random.integers(max(class_count, 1), size=shape)
    labels = np.array(labels, dtype or sampler.choose(INDEX_DTYPES))
    if labels.size and sampler.sample_bool(0.04):
        labels.flat[0] = sampler.choose([-1, class_count])
    return labels


@register("nn.sigmoid_cross_entropy_with_logits", "nn.weighted_cross_entropy_with_logits")
def generate_sigmoid_cross_entropy(sampler, name):
    shape, dtype = sampler.sample_shape(), sampler.sample_dtype(FLOATS)
    labels = sample_targets(sampler, perturb_shape(sampler, shape, 0.08), dtype)
    arguments = [wrap_operand(sampler, x) for x in (labels, sample_logits(sampler, shape, dtype))]
    if "weighted" in name:
        weights = sampler.sample_tensor(sampler.sample_broadcast_shape(shape), dtype, ["normal"])
        arguments.append(sampler.choose([2, 0.25, weights]))
    return Call(*arguments)


@register("nn.softmax_cross_entropy_with_logits", weight=1.5)
def generate_softmax_cross_entropy(sampler, name):
    shape, dtype = sampler.sample_shape(1), sampler.sample_dtype(FLOATS)
    options = sampler.sample_options(axis=sampler.sample_axis(len(shape)))
    label_shape = sampler.sample_broadcast_shape(shape) if sampler.sample_bool(0.2) else shape
    label_dtype = sampler.choose([dtype] * 4 + ["float64", "float32", "int32"])
    labels = sample_targets(sampler, label_shape, label_dtype, options.get("axis", -1))
    logits = sample_logits(sampler, perturb_shape(sampler, shape), dtype)
    # Wider labels are not differentiated, since their gradient has the precision of the logits.
    labels = labels if label_dtype == "float64" != dtype else wrap_operand(sampler, labels)
    return Call(labels, wrap_operand(sampler, logits), **options)


@register("nn.sparse_softmax_cross_entropy_with_logits")
def generate_sparse_softmax_cross_entropy(sampler, name):
    shape, dtype = sampler.sample_shape(1), sampler.sample_dtype(FLOATS)
    labels = sample_labels(sampler, perturb_shape(sampler, shape[:-1], 0.08), shape[-1])
    logits = sample_logits(sampler, shape, dtype)
    return Call(wrap_operand(sampler, labels), wrap_operand(sampler, logits))


@register("nn.bias_add")
def generate_bias_add(sampler, name):
    shape, dtype = sampler.sample_shape(1, 5), sampler.sample_dtype((*FLOATS, *REALS, "complex64"))
    data_format = sampler.choose([None, None, "NHWC", "NWC", "NCHW", "NCW", "N...C", "NC..."])
    data_format = perturb_value(sampler, data_format, ["channels_first", "nchw"])
    size = shape[1 % len(shape) if (data_format or "").startswith("NC") else -1]
    bias = sample_operand(sampler, perturb_shape(sampler, [size], 0.1), dtype, KINDS)
    return Call(sampler.sample_tensor(shape, dtype), bias, data_format)


@register("nn.batch_normalization")
def generate_batch_normalization(sampler, name):
    shape, dtype = sampler.sample_shape(0, 4), sampler.sample_dtype(FLOATS)
    weight_dtype = sampler.choose([dtype, dtype, "float32" if "16" in dtype else dtype])
    mean, variance, offset, scale = (
        sampler.sample_tensor(sampler.sample_broadcast_shape(shape), weight_dtype, MOSTLY_FINITE)
        for _ in range(4)
    )
    variance.array = np.asarray(abs(variance.array))
    offset, scale = (sampler.choose([x, x, None]) for x in (offset, scale))
    epsilon = sampler.choose([0.001, 0.125, 1, Tensor(np.array(0.25, weight_dtype))])
    x = sampler.sample_tensor(perturb_shape(sampler, shape), dtype, MOSTLY_FINITE)
    # The inverse of the deviation reaches 32, and TensorFlow subtracts two multiples of it.
    return Call(x, mean, variance, offset, scale, epsilon).configure(tolerance=4)


@register("nn.local_response_normalization")
def generate_local_response_normalization(sampler, name):
    shape = (*sampler.sample_shape(3, 3, 0, 2), sampler.sample_int(1, 8))
    options = sampler.sample_options(
        depth_radius=perturb_value(sampler, sampler.sample_int(0, 3), [-1]),
        bias=sampler.choose([2, 0.5]),
        alpha=sampler.choose([1e-4, 0.25]),
        beta=sampler.choose([0.75, 1, 0.5]),
    )
    return Call(sample_operand(sampler, shape, sampler.sample_dtype(FLOATS)), **options)


@register("nn.ctc_loss", weight=0.3)
def generate_ctc_loss(sampler, name):
    batch_size, frame_count = sampler.sample_int(1, 3), sampler.sample_int(1, 5)
    class_count, label_count = sampler.sample_int(2, 4), sampler.sample_int(1, 3)
    blank_index = sampler.choose([None, sampler.sample_axis(class_count)])
    labels = sampler.random.integers(class_count - 1, size=(batch_size, label_count))
    labels += labels >= (blank_index or 0) % class_count
    is_time_major = sampler.sample_bool()
    shape = (frame_count, batch_size)[:: 1 if is_time_major else -1]
    dtype, index_dtype = sampler.sample_dtype(FLOATS), sampler.choose(INDEX_DTYPES)
    logits = sampler.sample_tensor((*shape, class_count), dtype, ["normal", "ties"])
    label_lengths, logit_lengths = (
        Tensor(sampler.random.integers(low, high + 1, batch_size).astype(index_dtype))
        for low, high in ((0, label_count), (1, frame_count))
    )
    arguments = Tensor(labels.astype(index_dtype)), logits, label_lengths, logit_lengths
    # An example with too few frames has log-probabilities near -707, whose ULP is 512 times 1's.
    return Call(*arguments, is_time_major, blank_index=blank_index).configure(tolerance=16)


@register("nn.nce_loss", "nn.sampled_softmax_loss", weight=0.5)
def generate_sampled_loss(sampler, name):
    batch_size, true_count = sampler.sample_int(1, 3), sampler.sample_int(1, 2)
    class_count, sample_count, width = sampler.sample_int(4, 7), sampler.sample_int(1, 4), 3
    dtype = sampler.sample_dtype(FLOATS)
    weights, biases, inputs = (
        sampler.sample_tensor(perturb_shape(sampler, shape, 0.02), dtype, ["normal", "ties"])
        for shape in ((class_count, width), (class_count,), (batch_size, width))
    )
    if weights.array.ndim and sampler.sample_bool(0.2):
        weights = [Tensor(shard) for shard in np.array_split(weights.array, 2)]
    labels = sample_labels(sampler, perturb_shape(sampler, (batch_size, true_count)), class_count)
    sampled_values = (
        Tensor(sampler.random.permutation(class_count)[:sample_count]),
        Tensor(sampler.random.uniform(0.1, 1, (batch_size, true_count)).astype(dtype)),
        Tensor(sampler.random.uniform(0.1, 1, sample_count).astype(dtype)),
    )
    options = sampler.sample_options(remove_accidental_hits=sampler.sample_bool())
    sizes = sample_count, class_count, true_count
    call = Call(weights, biases, Tensor(labels), inputs, *sizes, sampled_values, **options)
    return call.configure(scale=8)

"""Random ops. The samples differ from TensorFlow's, so a call gives their dtype and shape.

`test_random.py` compares their distributions, and which of them are equal.
"""

import functools

import numpy as np

from calls import Call, DType, Tensor
from generators import register
from sampler import FINITE_KINDS, FLOATS, INDEX_DTYPES


def describe_samples(path, tf, *args, **kwargs):
    return tf.zeros_like(functools.reduce(getattr, path.split("."), tf)(*args, **kwargs))


def create_call(sampler, name, *args, **kwargs):
    """Adds the `seed` that the op takes."""
    if "stateless" in name or name in ("random.split", "random.fold_in"):
        size = 2 if sampler.sample_bool(0.95) else 3
        kwargs["seed"] = Tensor(sampler.sample_array([size], sampler.choose(INDEX_DTYPES)))
    else:
        kwargs |= sampler.sample_options(seed=sampler.choose([0, 1, -1, 2**40]))
    function = functools.partial(describe_samples, name)
    function.__name__ = name
    return Call(*args, **kwargs).configure(function=function, check_gradients=False)


def sample_shape_argument(sampler, shape):
    return sampler.wrap_ints([*shape, -1] if sampler.sample_bool(0.04) else shape)


def sample_parameter(sampler, shape, dtype):
    """A positive number, or a tensor that broadcasts with `shape`."""
    if sampler.sample_bool():
        return sampler.choose([1, 2.5, 0.25])
    shape = sampler.sample_broadcast_shape(shape) if sampler.sample_bool(0.8) else (2, *shape)
    return Tensor(np.asarray(sampler.random.uniform(0.1, 0.9, shape)).astype(dtype))


@register(
    *("random.normal", "random.stateless_normal"),
    *("random.truncated_normal", "random.stateless_truncated_normal"),
)
def generate_normal(sampler, name):
    shape, dtype = sampler.sample_shape(), sampler.sample_dtype([*FLOATS, "int32"])
    options = {key: sample_parameter(sampler, shape, dtype) for key in ("mean", "stddev")}
    options = sampler.sample_options(**options)
    shape = sample_shape_argument(sampler, shape)
    return create_call(sampler, name, shape, dtype=DType(dtype), **options)


@register("random.uniform", "random.stateless_uniform", weight=2)
def generate_uniform(sampler, name):
    shape = sampler.sample_shape()
    dtype = sampler.sample_dtype([*FLOATS, *INDEX_DTYPES, *INDEX_DTYPES, "uint32", "uint8"])
    if dtype in FLOATS:
        bounds = {key: sample_parameter(sampler, shape, dtype) for key in ("minval", "maxval")}
        bounds = sampler.sample_options(**bounds)
    else:
        bounds = {
            "minval": sampler.choose([0, 0, -3, 4, [0, 0], *[None] * ("stateless" in name)]),
            "maxval": sampler.choose([None, 4, 9, Tensor(np.array(7, dtype))]),
        }
    shape = sample_shape_argument(sampler, shape)
    return create_call(sampler, name, shape, dtype=DType(dtype), **bounds)


@register("random.categorical", "random.stateless_categorical")
def generate_categorical(sampler, name):
    rank = 2 if sampler.sample_bool(0.9) else sampler.choose([1, 3])
    logits = sampler.sample_tensor(sampler.sample_shape(rank, rank), sampler.sample_dtype(FLOATS))
    options = sampler.sample_options(dtype=DType(sampler.choose([*INDEX_DTYPES * 4, "float32"])))
    return create_call(sampler, name, logits, sampler.sample_int(0, 3), **options)


@register("random.shuffle", "random.experimental.stateless_shuffle")
def generate_shuffle(sampler, name):
    return create_call(sampler, name, sampler.sample_tensor(dtype=sampler.sample_dtype()))


@register("random.split")
def generate_split(sampler, name):
    return create_call(sampler, name, **sampler.sample_options(num=sampler.sample_int(0, 3)))


@register("random.fold_in")
def generate_fold_in(sampler, name):
    return create_call(sampler, name, data=sampler.sample_tensor((), sampler.choose(INDEX_DTYPES)))


@register("random.gamma", "random.stateless_gamma")
def generate_gamma(sampler, name):
    shape = sampler.sample_shape(min_size=int("stateless" in name))
    dtype = sampler.sample_dtype(["float32", "float64", "float16"])
    alpha, beta = (sample_parameter(sampler, shape, dtype) for _ in range(2))
    options = sampler.sample_options(beta=beta)
    return create_call(sampler, name, list(shape), alpha=alpha, dtype=DType(dtype), **options)


@register("random.poisson", "random.stateless_poisson", weight=0.5)
def generate_poisson(sampler, name):
    shape = sampler.sample_shape(min_size=1)
    options = sampler.sample_options(dtype=DType(sampler.choose(["float64", *INDEX_DTYPES])))
    rate = sample_parameter(sampler, shape, sampler.choose(["float32", "float64"]))
    return create_call(sampler, name, list(shape), lam=rate, **options)


@register("random.stateless_binomial", weight=0.5)
def generate_binomial(sampler, name):
    shape = sampler.sample_shape(min_size=1)
    probabilities = Tensor(np.full(sampler.sample_broadcast_shape(shape), 0.3, "float32"))
    options = sampler.sample_options(output_dtype=DType(sampler.choose(["float32", "int64"])))
    return create_call(sampler, name, list(shape), counts=5.0, probs=probabilities, **options)


@register("nn.dropout", "nn.experimental.stateless_dropout")
def generate_dropout(sampler, name):
    dtype = sampler.sample_dtype([*FLOATS, "int32"])
    x = sampler.sample_tensor(dtype=dtype, kinds=FINITE_KINDS)
    rate = sampler.choose([0, 0.3, 0.5, 1.0, -0.1, Tensor(np.array(0.25).astype(dtype))])
    noise_shape = list(sampler.sample_broadcast_shape(x.array.shape))
    return create_call(sampler, name, x, rate, **sampler.sample_options(noise_shape=noise_shape))

"""The ops of `tf.random`. A stateful op is its stateless counterpart with a key from a stream."""

import functools
import math
from collections.abc import Collection
from typing import Any

import ml_dtypes
import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import pipelines, random_streams
from keras_demitasse.src import random as draws
from keras_demitasse.src.complex_tensor import ComplexTensor
from keras_demitasse.src.convert import FLOATS, NUMPY_DTYPES, Ints, Value, any_tensor, is_complex
from keras_demitasse.src.replicas.context import mix_replica_id
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.arguments import check_rank
from keras_demitasse.tf.table import OPS, Op, op
from keras_demitasse.tf.values import cast, get_shape, integer, integers, tensor, type_name

_SIGNED = ("int32", "int64")
_UNSIGNED = ("uint32", "uint64")
_ALGORITHMS = {"philox": 1, "threefry": 2, "autoselect": 3}


def set_seed(seed: int | None) -> None:
    seed = None if seed is None else integer(seed)
    if pipelines.is_traced():
        dispatch.real("random.set_seed")(seed)
        return
    if not random_streams.is_in_graph():
        pipelines.configure_tensorflow("seed", lambda tf: tf.random.set_seed(seed))
    random_streams.set_global_seed(seed)


def next_key(seed: int | None, kernel: str = "uniform float32", shape: Ints = ()) -> Tensor:
    """The key of a stateful op that TensorFlow computes with `kernel`, for samples of `shape`."""
    op_seed = None if seed is None else integer(seed)
    key = random_streams.draw_key(op_seed, kernel, math.prod(integers(shape)))
    return mix_replica_id(key) if op_seed is None else key


def stateless_key(seed: Value, alg: Any = None) -> Tensor:
    if alg is not None:
        get_algorithm_id(alg)
    key = tensor(seed)
    if key.shape != (2,) or key.dtype not in (*_SIGNED, *_UNSIGNED):
        raise ValueError(f"`seed` must hold 2 integers, got {key.dtype} of shape {key.shape}.")
    return key


def get_algorithm_id(alg: Any) -> int:
    """The engine has one algorithm, which serves for all of TensorFlow's."""
    alg = getattr(alg, "value", alg)
    if isinstance(alg, str):
        alg = _ALGORITHMS.get(alg.strip().lower().replace("-", "").replace("_", ""), alg)
    if isinstance(alg, str) or integer(alg) not in _ALGORITHMS.values():
        raise ValueError(f"`alg` must be 'philox', 'threefry' or 'auto_select', got {alg!r}.")
    return integer(alg)


def _check_dtype(dtype: Any, accepted: Collection[str]) -> str:
    if (name := type_name(dtype)) not in accepted:
        raise ValueError(f"`dtype` must be one of {sorted(accepted)}, got {name}.")
    return name


def _get_shape(shape: Ints) -> list[int]:
    if isinstance(shape, int) or len(getattr(shape, "shape", [0])) != 1:
        raise ValueError(f"`shape` must be a vector of integers, got {shape!r}.")
    return integers(shape)


def _are_numbers(*values: Value) -> bool:
    return all(isinstance(x, (int, float)) for x in values)


def _draw_bits(key: Tensor, shape: list[int], dtype: str) -> Tensor:
    high, low = (draws.randint(shape, 0, 2**32, "int64", x) for x in engine.random_split(key, 2))
    return engine.cast(engine.bitwise_or(engine.left_shift(high, 32), low), dtype)


def uniform(key: Tensor, shape: Ints, minval: Value, maxval: Value, dtype: Any) -> Tensor:
    sizes, name = _get_shape(shape), _check_dtype(dtype, [*FLOATS, *_SIGNED, *_UNSIGNED])
    if name in FLOATS:
        maxval = 1 if maxval is None else maxval
        if _are_numbers(minval, maxval):
            return draws.uniform(sizes, minval, maxval, name, key)
        low, high = tensor(minval, name), tensor(maxval, name)
        return draws.uniform(sizes, 0, 1, name, key) * (high - low) + low
    if minval is None and maxval is None:
        return _draw_bits(key, sizes, name)
    if minval is None or maxval is None or name in _UNSIGNED:
        raise ValueError(
            f"Samples of {name} need both or neither of `minval` and `maxval`, and neither if they "
            f"are unsigned. Got minval={minval} and maxval={maxval}."
        )
    if 0 in sizes:  # TensorFlow then ignores the bounds.
        return _draw_bits(key, sizes, name)
    return draws.randint(sizes, tensor(minval, name), tensor(maxval, name), name, key)


@op("random.stateless_uniform")
def stateless_uniform(
    shape: Ints,
    seed: Value,
    minval: Value = 0,
    maxval: Value = None,
    dtype: Any = "float32",
    *,
    alg: Any = "auto_select",
) -> Tensor:
    has_bounds = minval is not None and maxval is not None
    if type_name(dtype) in _SIGNED and has_bounds and 0 not in _get_shape(shape):
        _check_integer_bounds(minval, maxval)
    return uniform(stateless_key(seed, alg), shape, minval, maxval, dtype)


@op("random.uniform")
def stateful_uniform(
    shape: Ints,
    minval: Value = 0,
    maxval: Value = None,
    dtype: Any = "float32",
    seed: int | None = None,
) -> Tensor:
    name = _check_dtype(dtype, [*FLOATS, *_SIGNED])
    if name in _SIGNED:
        if maxval is None:
            raise ValueError(f"Samples of {name} need a `maxval`.")
        # Unlike the stateless kernel, this one checks the ranks even for an empty `shape`.
        for parameter, bound in {"minval": minval, "maxval": maxval}.items():
            check_rank(parameter, get_shape(bound), 0, 0)
    return stateless_uniform(shape, next_key(seed, f"uniform {name}", shape), minval, maxval, name)


def _check_integer_bounds(minval: Value, maxval: Value) -> None:
    low, high = tensor(minval), tensor(maxval)
    if low.ndim or high.ndim:
        raise ValueError(f"Integer bounds must be scalars, got {low.shape} and {high.shape}.")
    if low.has_values and high.has_values and integer(low) >= integer(high):
        raise ValueError(f"`minval` must be below `maxval`, got {minval} and {maxval}.")


def _draw_normal(
    draw: Op, key: Tensor, shape: Ints, mean: Value, stddev: Value, dtype: Any
) -> Tensor:
    sizes, name = _get_shape(shape), _check_dtype(dtype, FLOATS)
    if _are_numbers(mean, stddev):
        return draw(sizes, mean, stddev, name, key)
    return draw(sizes, 0, 1, name, key) * tensor(stddev, name) + tensor(mean, name)


def _register_normal(name: str, draw: Op) -> None:
    OPS[f"random.{name}"] = lambda shape, mean=0.0, stddev=1.0, dtype="float32", seed=None: (
        _draw_normal(
            draw, next_key(seed, f"{name} {type_name(dtype)}", shape), shape, mean, stddev, dtype
        )
    )
    OPS[f"random.stateless_{name}"] = (
        lambda shape, seed, mean=0.0, stddev=1.0, dtype="float32", *, alg="auto_select": (
            _draw_normal(draw, stateless_key(seed, alg), shape, mean, stddev, dtype)
        )
    )


_register_normal("normal", draws.normal)
_register_normal("truncated_normal", draws.truncated_normal)


@op("random.stateless_categorical")
def stateless_categorical(
    logits: Value, num_samples: Ints, seed: Value, dtype: Any = "int64"
) -> Tensor:
    x, name = tensor(logits), _check_dtype(dtype or "int64", _SIGNED)
    if x.ndim != 2:
        raise ValueError(f"`logits` must be a matrix, got shape {x.shape}.")
    # TensorFlow skips the classes whose logits are not finite. If all are, it gives their count.
    is_finite = engine.isfinite(x)
    x = engine.where(is_finite, x, -math.inf)
    samples = draws.categorical(x, integer(num_samples), name, stateless_key(seed))
    return engine.where(engine.any(is_finite, [1], True), samples, x.shape[1])


@op("random.categorical")
def categorical(
    logits: Value, num_samples: Ints, dtype: Any = None, seed: int | None = None
) -> Tensor:
    x = tensor(logits)
    kernel = f"categorical {x.dtype} {type_name(dtype or 'int64')}"
    key = next_key(seed, kernel, [*x.shape[:1], num_samples])
    return stateless_categorical(x, num_samples, key, dtype)


def _convert_rows(value: Value) -> Any:
    """Strings stay TensorFlow's, but get the engine's permutation, so labels stay paired."""
    if pipelines.holds_text(value):
        return pipelines.as_text(value)
    return any_tensor(value) if is_complex(value) else tensor(value)


def _permute_rows(x: Any, key: Tensor) -> Any:
    if len(x.shape) == 0:
        return x
    if type(x) is ComplexTensor:
        return ComplexTensor(_permute_rows(x.real, key), _permute_rows(x.imag, key))
    if type(x) is Tensor:
        return engine.stop_gradient(draws.shuffle(x, 0, key))
    indices = draws.shuffle(engine.iota([x.shape[0]], 0, "int32"), 0, key)
    return dispatch.call_real("gather", x, indices)


@op("random.shuffle")
def shuffle(value: Value, seed: int | None = None) -> Any:
    x = _convert_rows(value)
    return _permute_rows(x, next_key(seed, f"shuffle {x.dtype}", tuple(x.shape)[:1]))


@op("random.experimental.stateless_shuffle")
def stateless_shuffle(value: Value, seed: Value, alg: Any = "auto_select") -> Any:
    return _permute_rows(_convert_rows(value), stateless_key(seed, alg))


@op("random.split random.experimental.stateless_split")
def split(seed: Value, num: Ints = 2, alg: Any = "auto_select") -> Tensor:
    key = stateless_key(seed, alg)
    return _draw_bits(key, [integer(num), 2], key.dtype)


@op("random.fold_in random.experimental.stateless_fold_in")
def fold_in(seed: Value, data: Value, alg: Any = "auto_select") -> Tensor:
    word = tensor(data)
    return engine.stack([uniform(stateless_key(seed, alg), [], None, None, word.dtype), word], 0)


@op("random.stateless_gamma")
def stateless_gamma(
    shape: Ints, seed: Value, alpha: Value, beta: Value = None, dtype: Any = "float32"
) -> Tensor:
    name = _check_dtype(dtype, FLOATS)
    wide = "float64" if name == "float64" else "float32"
    concentration, rate = tensor(alpha, wide), tensor(1 if beta is None else beta, wide)
    sizes = _check_suffix(shape, concentration, rate)
    samples = draws.gamma(sizes, concentration, wide, stateless_key(seed)) / rate
    return engine.maximum(cast(samples, name), float(ml_dtypes.finfo(NUMPY_DTYPES[name]).tiny))


@op("random.gamma")
def gamma(
    shape: Ints, alpha: Value, beta: Value = None, dtype: Any = "float32", seed: int | None = None
) -> Tensor:
    parameters = engine.add(tensor(alpha), tensor(1 if beta is None else beta))
    sizes = [*_get_shape(shape), *parameters.shape]
    key = next_key(seed, f"gamma {type_name(dtype)}", sizes)
    return stateless_gamma(sizes, key, alpha, beta, dtype)


@op("random.stateless_poisson")
def stateless_poisson(shape: Ints, seed: Value, lam: Value, dtype: Any = "int32") -> Tensor:
    rate = tensor(lam)
    name = _check_dtype(dtype, [*FLOATS, *_SIGNED])
    return draws.poisson(_check_suffix(shape, rate), rate, name, stateless_key(seed))


@op("random.poisson")
def poisson(shape: Ints, lam: Value, dtype: Any = "float32", seed: int | None = None) -> Tensor:
    rate = tensor(lam)
    sizes = [*_get_shape(shape), *rate.shape]
    key = next_key(seed, f"poisson {rate.dtype} {type_name(dtype)}", sizes)
    return stateless_poisson(sizes, key, rate, dtype)


@op("random.stateless_binomial")
def stateless_binomial(
    shape: Ints, seed: Value, counts: Value, probs: Value, output_dtype: Any = "int32"
) -> Tensor:
    trial_counts, probabilities = tensor(counts), tensor(probs)
    sizes = _check_suffix(shape, trial_counts, probabilities)
    name = _check_dtype(output_dtype, [*FLOATS, *_SIGNED])
    return draws.binomial(sizes, trial_counts, probabilities, name, stateless_key(seed))


def _check_suffix(shape: Ints, *parameters: Tensor) -> list[int]:
    sizes, suffix = _get_shape(shape), list(np.broadcast_shapes(*(x.shape for x in parameters)))
    if sizes[max(len(sizes) - len(suffix), 0) :] != suffix:
        raise ValueError(f"`shape` must end with the parameters' shape {suffix}, got {sizes}.")
    return sizes


def _check_dropout(x: Tensor, rate: Value) -> None:
    if x.dtype not in FLOATS:
        raise ValueError(f"`x` must hold floats, got {x.dtype}.")
    if not 0 <= rate < 1 if _are_numbers(rate) else tensor(rate).ndim != 0:
        raise ValueError(f"`rate` must be a scalar in [0, 1), got {rate}.")


@op("nn.experimental.stateless_dropout")
def stateless_dropout(
    x: Value, rate: Value, seed: Value, rng_alg: Any = None, noise_shape: Ints = None
) -> Tensor:
    _check_dropout(inputs := tensor(x), rate)
    if _are_numbers(rate) and rate == 0:  # TensorFlow then ignores the other arguments.
        return inputs
    return draws.dropout(inputs, rate, noise_shape, stateless_key(seed, rng_alg))


@op("nn.dropout")
def dropout(x: Value, rate: Value, noise_shape: Ints = None, seed: int | None = None) -> Tensor:
    inputs = tensor(x)
    sizes = inputs.shape if noise_shape is None else [1 if n is None else n for n in noise_shape]
    key = next_key(seed, f"uniform {inputs.dtype}", sizes)
    return stateless_dropout(inputs, rate, key, None, noise_shape)


def _seed_from_stream(path: str) -> Op:
    """For a stateful op that TensorFlow computes, whose eager calls would share one stream."""
    get_function = functools.cache(lambda: dispatch.passed_through(path))

    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("seed") or pipelines.is_traced() or not random_streams.is_in_graph():
            return get_function()(*args, **kwargs)
        kwargs["seed"] = 1 + integer(uniform(next_key(kwargs["seed"], path), [], 0, 2**30, "int32"))
        graph = dispatch.real("function")(get_function(), autograph=False)
        return graph(*dispatch.for_tensorflow(args), **dispatch.for_tensorflow(kwargs))

    call.__module__ = dispatch.LEFT_BY_AUTOGRAPH
    return call


_SEEDED_BY_TENSORFLOW = (
    *("image.random_jpeg_quality", "image.sample_distorted_bounding_box"),
    *(f"random.{x}_candidate_sampler" for x in ("uniform", "log_uniform", "fixed_unigram")),
)
set_seed.__module__ = dispatch.LEFT_BY_AUTOGRAPH

NAMES: dict[str, Any] = {
    **{path: _seed_from_stream(path) for path in _SEEDED_BY_TENSORFLOW},
    "random.set_seed compat.v1.set_random_seed compat.v1.random.set_random_seed": set_seed,
}

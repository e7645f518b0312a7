"""Random draws. Keras's seed state is the engine's key."""

from typing import Any

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.names import SeedGenerator, draw_seed, make_default_seed
from keras_demitasse.src.convert import (
    DType,
    Ints,
    Value,
    convert_to_tensor,
    dtype_name,
    ints,
    operand,
    tensor,
)

__all__ = ["SeedGenerator", "draw_seed", "make_default_seed", "seed_dtype"]


def _key(seed: Any) -> Tensor:
    return seed if type(seed) is Tensor else tensor(draw_seed(seed))


def normal(
    shape: Ints, mean: Value = 0.0, stddev: Value = 1.0, dtype: DType = None, seed: Any = None
) -> Tensor:
    return engine.random_normal(
        _key(seed), ints(shape), operand(mean), operand(stddev), dtype_name(dtype)
    )


def truncated_normal(
    shape: Ints, mean: Value = 0.0, stddev: Value = 1.0, dtype: DType = None, seed: Any = None
) -> Tensor:
    return engine.random_truncated_normal(
        _key(seed), ints(shape), operand(mean), operand(stddev), dtype_name(dtype)
    )


def uniform(
    shape: Ints, minval: Value = 0.0, maxval: Value = 1.0, dtype: DType = None, seed: Any = None
) -> Tensor:
    low, high = operand(minval), operand(maxval)
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        low, high = engine.where(low <= high, low, high), engine.where(low <= high, high, low)
    elif low > high:
        low, high = high, low
    return engine.random_uniform(_key(seed), ints(shape), low, high, dtype_name(dtype))


def randint(
    shape: Ints, minval: Value, maxval: Value, dtype: DType = "int32", seed: Any = None
) -> Tensor:
    return engine.random_randint(
        _key(seed), ints(shape), operand(minval), operand(maxval), dtype_name(dtype)
    )


def categorical(
    logits: Value, num_samples: int, dtype: DType = "int32", seed: Any = None
) -> Tensor:
    return engine.random_categorical(
        _key(seed), tensor(logits), ints(num_samples)[0], dtype_name(dtype)
    )


def shuffle(x: Value, axis: int = 0, seed: Any = None) -> Tensor:
    return engine.random_shuffle(_key(seed), tensor(x), axis)


def dropout(inputs: Value, rate: Value, noise_shape: Ints = None, seed: Any = None) -> Tensor:
    x, rate = tensor(inputs), operand(rate)
    if noise_shape is not None:
        first_axis = x.ndim - len(noise_shape)
        noise_shape = ints(
            [x.shape[axis] if n is None else n for axis, n in enumerate(noise_shape, first_axis)]
        )
    if not isinstance(rate, Tensor):
        return engine.random_dropout(_key(seed), x, rate, noise_shape)
    kept = (
        uniform(x.shape if noise_shape is None else noise_shape, dtype="float32", seed=seed) >= rate
    )
    return engine.cast(engine.where(kept, x / (1 - convert_to_tensor(rate, "float32")), 0), x.dtype)


# Marsaglia and Tsang's method accepts over 95% of its candidates, so all of these fail for fewer
# than one draw in 10^10.
_GAMMA_CANDIDATES = 8


def _log_gamma_draws(key: Tensor, shape: list[int], alpha: Value, dtype: str = "float32") -> Tensor:
    """Logarithms, because draws with a small `alpha` underflow."""
    alpha = convert_to_tensor(alpha, dtype)
    normal_key, accept_key, boost_key = engine.random_split(key, 3)
    candidates = [_GAMMA_CANDIDATES, *shape]
    d = alpha + 2 / 3  # Draws for alpha + 1, which a power of a uniform draw brings back to alpha.
    z = engine.random_normal(normal_key, candidates, 0, 1, dtype)
    v = engine.maximum(1 + z * engine.rsqrt(9 * d), 1e-10) ** 3
    chance = engine.log(engine.random_uniform(accept_key, candidates, 0, 1, dtype))
    accepted = chance < 0.5 * z * z + d * (1 - v + engine.log(v))
    first = engine.argmax(engine.cast(accepted, "int32"), 0, True)
    draws = d * engine.squeeze(engine.take_along_axis(v, first, 0), [0])
    boost = engine.log1p(-engine.random_uniform(boost_key, shape, 0, 1, dtype)) / alpha
    return engine.log(draws) + boost


def gamma(shape: Ints, alpha: Value, dtype: DType = None, seed: Any = None) -> Tensor:
    dtype = dtype_name(dtype)
    compute_dtype = "float64" if dtype == "float64" else "float32"
    alpha = engine.broadcast_to(convert_to_tensor(alpha, compute_dtype), ints(shape))
    logs = _log_gamma_draws(_key(seed), ints(shape), engine.stop_gradient(alpha), compute_dtype)
    samples = engine.exp(logs)
    [samples] = engine.with_custom_gradient(
        [samples], [alpha], lambda gradients: [gradients[0] * _differentiate_gamma(alpha, logs)]
    )
    return engine.cast(samples, dtype)


def _differentiate_gamma(alpha: Tensor, logs: Tensor) -> Tensor:
    """d sample / d alpha at a fixed level of the CDF, which rejection sampling does not keep."""
    a, log_x = engine.cast(alpha, "float64"), engine.cast(logs, "float64")
    x, step = engine.exp(log_x), engine.minimum(a, engine.sqrt(a)) * 1e-4
    above, below = (engine.gammainc(f(a, step), x) for f in (engine.add, engine.subtract))
    cdf_gradient = engine.subtract(above, below) / (2 * step)
    density = engine.exp((a - 1) * log_x - x - engine.lgamma(a))
    return engine.cast(-cdf_gradient / density, alpha.dtype)


def beta(shape: Ints, alpha: Value, beta: Value, dtype: DType = None, seed: Any = None) -> Tensor:
    first, second = engine.random_split(_key(seed), 2)
    odds = _log_gamma_draws(first, ints(shape), alpha) - _log_gamma_draws(second, ints(shape), beta)
    return engine.cast(engine.sigmoid(odds), dtype_name(dtype))


def binomial(
    shape: Ints, counts: Value, probabilities: Value, dtype: DType = None, seed: Any = None
) -> Tensor:
    """Draws the median of the trials' uniform numbers, which settles half of them, and repeats."""
    shape, counts = ints(shape), convert_to_tensor(counts, "int32")
    known = counts.has_values and counts.size > 0
    with engine.EagerScope():
        rounds = int(float(engine.max(counts, None, False))).bit_length() if known else 31
    left, chance = engine.broadcast_to(counts, shape), convert_to_tensor(probabilities, "float32")
    successes = engine.zeros_like(left)
    for key in engine.random_split(_key(seed), rounds):
        rank = left // 2 + 1
        first, second = engine.random_split(key, 2)
        beyond = engine.maximum(left + 1 - rank, 1)
        median = engine.sigmoid(
            _log_gamma_draws(first, shape, rank) - _log_gamma_draws(second, shape, beyond)
        )
        succeeds = (left > 0) & ((median < chance) | (chance >= 1))
        successes = successes + engine.where(succeeds, rank, 0)
        left = engine.where(succeeds, left - rank, rank - 1)
        above = engine.where(chance >= 1, 1, (chance - median) / (1 - median))
        chance = engine.where(succeeds, above, chance / median)
    return engine.cast(successes, dtype_name(dtype))


def poisson(shape: Ints, rate: Value, dtype: DType, seed: Any) -> Tensor:
    """Counts the arrivals of a Poisson process until `rate`, for `tf.random`.

    One gamma draw gives the time of a late arrival. Those before it are uniform, so their count is
    binomial. It comes too early for fewer than one draw in 10^15.
    """
    rate = engine.stop_gradient(convert_to_tensor(rate, "float64"))
    time_key, count_key = engine.random_split(_key(seed), 2)
    earlier_count = engine.ceil(rate + 9 * engine.sqrt(rate) + 20)
    time = engine.exp(_log_gamma_draws(time_key, ints(shape), earlier_count + 1, "float64"))
    return binomial(shape, earlier_count, rate / time, dtype, count_key)


def seed_dtype() -> str:
    return "uint32"

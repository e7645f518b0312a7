"""A rewrite keeps every result that is finite eagerly, also behind a NaN, an infinity or a -0."""

import itertools

import keras
import numpy as np
import pytest
from keras import ops

import demitasse
import demitasse._engine as engine

RANDOM = np.random.default_rng(0)
LOWEST = float(np.finfo("float32").min)


def draw(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def replace_non_finite(x):
    return ops.nan_to_num(x, nan=7.0, posinf=8.0, neginf=9.0)


def compare_with_eager(function, *arrays, tolerance=1e-4):
    """Returns the compiled program's description."""
    arguments = [ops.convert_to_tensor(x) for x in arrays]
    program = engine.Program(lambda x: list(function(*x)), [(x.dtype, x.shape) for x in arguments])
    for actual, expected in zip(program(arguments), function(*arguments), strict=True):
        actual, expected = np.asarray(actual, "float64"), np.asarray(expected, "float64")
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    return program.describe()


def with_gradients(function, count):
    """The result of `function`, and its gradients for the first `count` arguments."""

    def differentiate(*arguments):
        def compute_loss():
            result = replace_non_finite(function(*arguments))
            return ops.sum(ops.sin(ops.cast(result, "float32"))), result

        (_, result), gradients = demitasse.value_and_grad(compute_loss, arguments[:count])()
        return [result, *map(replace_non_finite, gradients)]

    return differentiate


def make_bias(mask, fill, like):
    return ops.cast(ops.where(mask, 0.0, fill), like.dtype)


WEIGHTINGS = {
    "where": lambda s, m: ops.softmax(ops.where(m, s, -np.inf)),
    "where_then_scale": lambda s, m: ops.softmax(ops.where(m, s, -np.inf) / 2),
    "where_finite": lambda s, m: ops.softmax(ops.where(m, s, -1e4)),
    "where_lowest": lambda s, m: ops.softmax(ops.where(m, s, LOWEST)),
    "bias": lambda s, m: ops.softmax(s + make_bias(m, -np.inf, s)),
    "logarithm": lambda s, m: ops.softmax(s + ops.log(ops.cast(m, s.dtype))),
    "bias_lowest": lambda s, m: ops.softmax(s + make_bias(m, LOWEST, s)),
    "bias_overflow": lambda s, m: ops.softmax(
        s + make_bias(m, LOWEST, s) + make_bias(m, LOWEST, s)
    ),
    "bias_and_where": lambda s, m: ops.softmax(
        ops.where(ops.tri(s.shape[-1], dtype="bool"), s + make_bias(m, -np.inf, s), -1e4)
    ),
    "capped_bias": lambda s, m: ops.softmax(ops.tanh(s + make_bias(m, -np.inf, s)) * 3),
    "zeroed": lambda s, m: ops.where(m, ops.softmax(ops.where(m, s, -np.inf)), 0),
}


def attend(weigh):
    return lambda query, key, value, mask: weigh(query @ ops.swapaxes(key, 1, 2), mask) @ value


def make_mask(length):
    """Causal, with left padding in the first sample and nothing but padding in the last."""
    starts = np.array([2, 0, length])[:, None, None]
    return np.tri(length, dtype=bool) & (np.arange(length) >= starts)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", WEIGHTINGS)
def test_fully_masked_rows_of_attention(name, dtype):
    operands = [ops.cast(draw(3, 20, 4), dtype) for _ in range(3)]
    description = compare_with_eager(
        with_gradients(attend(WEIGHTINGS[name]), 3),
        *operands,
        make_mask(20),
        tolerance=1e-4 if dtype == "float32" else 3e-2,
    )
    assert "attention_grad" in description


@pytest.mark.parametrize("name", ["where", "where_finite", "bias", "zeroed"])
def test_non_finite_operands_of_attention(name):
    function = attend(WEIGHTINGS[name])
    for operand, number in itertools.product(range(3), (np.nan, np.inf, -np.inf)):
        operands = [draw(3, 70, 4) for _ in range(3)]
        operands[operand][0, 0, 1] = number  # At a masked position.
        if (name, operand) != ("zeroed", 2):  # The kernel spreads that NaN to fewer keys.
            operands[operand][1, 66, 2] = number
        compare_with_eager(with_gradients(function, 3), *operands, make_mask(70))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 0,
        lambda x: 0.0 + x,
        lambda x: x + ops.zeros_like(x),
        lambda x: x + -0.0,
        lambda x: x - 0.0,
        lambda x: x - -0.0,
        lambda x: 0 - x,
        lambda x: x * 1,
        lambda x: x**1,
        lambda x: x**2,
        lambda x: x**3,
        lambda x: x * 0.0 - x * -0.0,
        lambda x: ops.where(x > 0, 0.0, -0.0),
        lambda x: ops.where(x > 0, ops.full(x.shape, 0.0), ops.full(x.shape, -0.0)),
        lambda x: ops.cast(x < x, "float32"),
        lambda x: ops.cond(ops.min(x[:3]) > 0, lambda: ops.log(x), lambda: -x),
    ],
)
def test_simplification_keeps_signed_zeros_and_non_finite_values(function):
    x = np.array([-0.0, 0.0, -2, 2, np.inf, -np.inf, np.nan, 3e38], "float32")
    compare_with_eager(
        lambda x: [replace_non_finite(y := function(x)), replace_non_finite(1 / y)], x
    )


def test_a_branch_that_is_not_taken_does_not_reach_the_gradient():
    def branch(x):
        return ops.cond(ops.min(x) > 0, lambda: ops.sqrt(x) / x, lambda: 2 * x)

    compare_with_eager(with_gradients(branch, 1), np.array([0, -1, 2], "float32"))


@pytest.mark.parametrize("combine", [ops.multiply, ops.divide])
def test_padding_meets_non_finite_values_at_unread_positions(combine):
    def compute(x, kernel, other):
        first = ops.pad((x @ kernel)[:, :1], [(0, 0), (0, 15), (0, 0)])
        return [replace_non_finite(combine(first, other))]

    other = RANDOM.choice(np.array([0, 1, np.inf], "float32"), (2, 16, 4))
    compare_with_eager(compute, draw(2, 16, 4), draw(4, 4), other)


def test_a_gradient_meets_non_finite_values_at_unread_positions():
    x = draw(2, 16, 4)
    x[0, 5, 1] = np.inf
    compare_with_eager(with_gradients(lambda w, x: (x @ w)[:, 0], 1), draw(4, 4), x)


@pytest.mark.parametrize("scale", [0.0, np.inf, 0.5])
def test_a_sparse_update_with_a_non_finite_factor(scale):
    start = draw(2048, 16)

    def update(table, ids, scale):
        compute = demitasse.value_and_grad(lambda: ops.sum(ops.take(table, ids, 0) ** 2), [table])
        _, (gradient,) = compute()
        table.assign(replace_non_finite(table - gradient / scale * scale))
        return table.value

    arguments = np.array([3, 5, 3]), np.float32(scale)
    actual = demitasse.jit(update)(keras.Variable(start), *arguments)
    np.testing.assert_allclose(actual, update(keras.Variable(start), *arguments), rtol=1e-6)


@pytest.mark.parametrize("row_count", [1, 40])
@pytest.mark.parametrize("scale", [0.0, np.inf, 1e-30, 1e30])
@pytest.mark.parametrize("number", [1.0, np.inf, np.nan])
@pytest.mark.parametrize("combine", [ops.multiply, ops.divide])
def test_quantized_weights_with_extreme_operands(combine, number, scale, row_count):
    def multiply(x, quantized, scales):
        y = x @ combine(ops.cast(quantized, "float32") - 1, scales)
        return [ops.tanh(replace_non_finite(y))]

    x, scales = draw(row_count, 32), np.full(16, 0.01, "float32")
    x[0, 3], scales[2] = number, scale
    compare_with_eager(
        multiply, x, RANDOM.integers(-3, 4, (32, 16), "int8"), scales, tolerance=1e-3
    )


def test_a_loss_in_blocks_of_rows_with_non_finite_rows():
    def compute_loss(kernel, x, mask):
        logits = ops.where(mask, x @ kernel, -np.inf)
        return ops.max(ops.log_softmax(logits), axis=-1)

    mask = (np.arange(1536) % 3 > 0)[:, None]
    description = compare_with_eager(
        with_gradients(compute_loss, 2), draw(4, 8192), draw(1536, 4), mask, tolerance=1e-3
    )
    assert "scan" in description

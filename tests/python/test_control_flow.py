"""Branches, loops, scatters and shape inference, both eager and inside a program."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import demitasse
from harness import eighths
from linear_model import assert_close

X = eighths(1, 5, 3)


class Function(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    def run(function, x=X):
        model = Function(function)
        model.run_eagerly = request.param == "eager"
        return model.predict_on_batch(x)

    return run


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_takes_one_branch_with_its_assignments(run, sign):
    count = keras.Variable(0)

    def counted(x):
        count.assign_add(1)
        return {"y": x + 1}

    x = sign * np.abs(X)
    result = run(lambda x: ops.cond(ops.sum(x) > 0, lambda: counted(x), lambda: {"y": -x}), x)
    assert_close(result["y"], x + 1 if sign > 0 else -x)
    assert int(count) == (sign > 0)


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_merges_assignments_in_a_stateless_scope(run, sign):
    first, second = keras.Variable(1.0), keras.Variable(2.0)

    def function(x):
        with keras.StatelessScope():
            ops.cond(ops.sum(x) > 0, lambda: first.assign(10.0), lambda: second.assign(20.0))
            return first + second

    assert run(function, sign * np.abs(X)) == (12 if sign > 0 else 21)
    assert (float(first), float(second)) == (1, 2)


@pytest.mark.parametrize(("index", "factor"), [(-1, 1), (1, 2), (7, 3)])
def test_switch_clamps_its_index(run, index, factor):
    branches = [lambda x, n=n: n * x for n in (1, 2, 3)]
    assert run(lambda x: ops.switch(x[0], branches, x[1]), np.array([index, 10])) == 10 * factor


@pytest.mark.parametrize(("limit", "want"), [(None, 192), (2, 12)])
def test_while_loop(run, limit, want):
    assert (
        run(
            lambda x: ops.while_loop(lambda v: v < 100, lambda v: v * 2, x[0], limit),
            np.array([3.0]),
        )
        == want
    )


def test_fori_loop_with_a_bound_from_the_data(run):
    assert run(lambda x: ops.fori_loop(1, x[0], lambda i, total: total + i, 0), np.array([5])) == 10


def test_scans_and_maps(run):
    total, running = run(
        lambda x: ops.scan(lambda c, row: (c + row, c + row), ops.zeros(3), x, reverse=True)
    )
    assert_close(total, X.sum(0))
    assert_close(running, X[::-1].cumsum(0)[::-1])
    assert_close(run(lambda x: ops.associative_scan(ops.add, x)), X.cumsum(0))
    assert_close(run(lambda x: ops.vectorized_map(ops.sum, x)), X.sum(1))


def test_slices_and_scatters(run):
    assert_close(run(lambda x: ops.slice(x, (1, 1), (2, -1))), X[1:3, 1:])
    want = X.copy()
    want[3:, :1] = 0
    assert_close(run(lambda x: ops.slice_update(x, (3, 0), ops.zeros((2, 1)))), want)
    want = X.copy()
    want[1, 2] += 3
    assert_close(run(lambda x: ops.scatter_update(x, [[1, 2], [1, 2]], [1.0, 2.0], "add")), want)
    assert_close(run(lambda x: ops.scatter([[1], [1]], x[0, :2], (3,))), [0, X[0, :2].sum(), 0])


def test_arithmetic_on_shapes_needs_no_data(run):
    assert_close(run(lambda x: ops.reshape(x, (ops.prod(ops.shape(x)), 1))), X.reshape(-1, 1))


def test_value_and_grad(run):
    w, unused = keras.Variable(X[0]), keras.Variable(1.0)

    def function(x):
        loss = demitasse.value_and_grad(lambda x: (ops.sum(ops.square(x @ w)), x), [w, unused])
        (value, _), (gradient, none) = loss(x)
        assert none is None
        return value, gradient

    value, gradient = run(function)
    assert_close(value, np.sum((X @ X[0]) ** 2))
    assert_close(gradient, 2 * X.T @ X @ X[0])


def test_value_and_grad_in_a_stateless_scope():
    w = keras.Variable(1.0)
    with keras.StatelessScope([(w, 3.0)]):
        value, (gradient,) = demitasse.value_and_grad(lambda: w * w, [w])()
        assert (float(value), float(gradient), float(w)) == (9, 6, 3)


def test_shape_inference_keeps_unknown_extents_unknown():
    class Pairs(layers.Layer):
        def call(self, x):
            return ops.concatenate([x, x], -1)[:, ::2] > 0

    output = Pairs()(keras.Input((None, 3)))
    assert (output.shape, output.dtype) == ((None, None, 6), "bool")


@pytest.mark.parametrize("backwards", [False, True])
def test_a_masked_recurrent_layer(run, backwards):
    x = eighths(2, 2, 4, 3)
    x[0, 2] = 0
    rnn = layers.SimpleRNN(2, return_sequences=True, go_backwards=backwards)
    model = keras.Sequential([keras.Input((4, 3)), layers.Masking(), rnn])
    w, u, _ = rnn.get_weights()
    state, want = np.zeros((2, 2)), []
    for step in np.moveaxis(x[:, ::-1] if backwards else x, 1, 0):
        state = np.where(step.any(1, keepdims=True), np.tanh(step @ w + state @ u), state)
        want.append(state)
    assert_close(run(model, x), np.stack(want, 1))

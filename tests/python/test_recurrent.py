"""Recurrent layers and long loops, against float64 recurrences and their finite differences."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import demitasse
from linear_model import assert_close

RANDOM = np.random.default_rng(0)
STEPS, UNITS = 12, 3  # Too long to be unrolled.
X = RANDOM.normal(size=(4, STEPS, 2)).astype("float32")
PRESENT = RANDOM.random((4, STEPS)) < 0.7


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def simple_step(x, states, w, u, b):
    return [np.tanh(x @ w + states[0] @ u + b)]


def lstm_step(x, states, w, u, b):
    i, f, g, o = np.split(x @ w + states[0] @ u + b, 4, -1)
    c = sigmoid(f) * states[1] + sigmoid(i) * np.tanh(g)
    return [sigmoid(o) * np.tanh(c), c]


def gru_step(x, states, w, u, b):
    (xz, xr, xh), (hz, hr, hh) = (
        np.split(x @ w + b[0], 3, -1),
        np.split(states[0] @ u + b[1], 3, -1),
    )
    z = sigmoid(xz + hz)
    return [z * states[0] + (1 - z) * np.tanh(xh + sigmoid(xr + hr) * hh)]


STEP_OF = {layers.SimpleRNN: simple_step, layers.LSTM: lstm_step, layers.GRU: gru_step}
each_kind = pytest.mark.parametrize("kind", STEP_OF)


def recurrence(kind, weights, x=X, present=True, order=1):
    """The outputs of all steps, and the last states."""
    present = np.broadcast_to(present, x.shape[:2])
    states, outputs = [np.zeros((len(x), UNITS))] * (2 if kind is layers.LSTM else 1), []
    for t in range(x.shape[1])[::order]:
        new = STEP_OF[kind](x[:, t].astype("float64"), states, *weights)
        states = [np.where(present[:, t, None], a, b) for a, b in zip(new, states, strict=True)]
        outputs.append(states[0])
    return np.stack(outputs, 1), states


def slope(function, array, step=1e-6):
    slopes = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        nudge = np.zeros(array.shape)
        nudge[index] = step
        slopes[index] = (function(array + nudge) - function(array - nudge)) / (2 * step)
    return slopes


@each_kind
@pytest.mark.parametrize("order", [1, -1])
def test_masked_outputs_states_and_gradients(kind, order, policy):
    layer = kind(UNITS, return_sequences=True, return_state=True, go_backwards=order < 0)
    layer.build(X.shape)
    weights = [weight.astype("float64") for weight in layer.get_weights()]

    def forward(x, mask):
        outputs, *states = layer(x, mask=mask)
        return ops.sum(ops.square(ops.cast(outputs, "float32"))), outputs, states

    step = demitasse.jit(demitasse.value_and_grad(forward, layer.trainable_weights))
    (_, outputs, states), gradients = step(X, PRESENT)

    tolerance = {"float32": 2e-5, "mixed_float16": 1e-2, "mixed_bfloat16": 6e-2}[policy]
    want_outputs, want_states = recurrence(kind, weights, X, PRESENT, order)
    assert_close(outputs, want_outputs, tolerance)
    assert_close(np.stack(states), np.stack(want_states), tolerance)
    for place, gradient in enumerate(gradients):

        def loss(weight, place=place):
            changed = [*weights[:place], weight, *weights[place + 1 :]]
            return np.sum(recurrence(kind, changed, X, PRESENT, order)[0] ** 2)

        want = slope(loss, weights[place])
        assert_close(gradient / np.abs(want).max(), want / np.abs(want).max(), tolerance)


@each_kind
def test_a_stateful_layer_goes_on_where_the_last_batch_ended(kind):
    layer = kind(UNITS, stateful=True)
    model = keras.Sequential([keras.Input(batch_shape=X.shape), layer])
    model.predict_on_batch(X)
    twice = recurrence(kind, layer.get_weights(), np.concatenate([X, X], 1))[0]
    assert_close(model.predict_on_batch(X), twice[:, -1])
    layer.reset_state()
    assert_close(model.predict_on_batch(X), twice[:, STEPS - 1])


@each_kind
def test_a_bidirectional_layer_is_zero_at_masked_steps(kind):
    layer = layers.Bidirectional(kind(UNITS, return_sequences=True))
    model = keras.Sequential([keras.Input(X.shape[1:]), layers.Masking(), layer])
    forward = recurrence(kind, layer.forward_layer.get_weights(), X, PRESENT)[0]
    backward = recurrence(kind, layer.backward_layer.get_weights(), X, PRESENT, -1)[0][:, ::-1]
    want = np.concatenate([forward, backward], -1) * PRESENT[..., None]
    assert_close(model.predict_on_batch(X * PRESENT[..., None]), want)


def test_a_cell_is_traced_once_however_long_the_sequence():
    calls = []

    class Counted(layers.SimpleRNNCell):
        def call(self, *args, **kwargs):
            calls.append(None)
            return super().call(*args, **kwargs)

    model = keras.Sequential([keras.Input((None, 2)), layers.RNN(Counted(UNITS))])
    calls.clear()
    x = RANDOM.normal(size=(1, 500, 2))
    want = recurrence(layers.SimpleRNN, model.get_weights(), x)[0][:, -1]
    assert_close(model.predict_on_batch(x), want, 1e-4)
    assert len(calls) == 1


LOOPS = {
    "scan": lambda w: ops.scan(lambda c, _: (c * w, None), 1.0, length=20)[0],
    "fori_loop": lambda w: ops.fori_loop(0, 20, lambda _, c: c * w, 1.0),
    "while_loop": lambda w: ops.while_loop(
        lambda n, _: n < 20 * w / 1.125, lambda n, c: (n + 1, c * w), (0, 1.0), 30
    )[1],
    "vectorized_map": lambda w: ops.prod(ops.vectorized_map(lambda x: x * w, ops.ones(20))),
    "switch": lambda w: ops.switch(ops.cast(w, "int32"), [ops.sin, lambda x: x**20], w),
    "remat": keras.remat(lambda w: w**20),
}


@pytest.mark.parametrize("compiled", [lambda f: f, demitasse.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("loop", LOOPS)
def test_the_gradient_of_a_twentieth_power(loop, compiled):
    w = keras.Variable(1.125)
    value, (gradient,) = compiled(demitasse.value_and_grad(lambda: LOOPS[loop](w.value), [w]))()
    assert_close(value, 1.125**20)
    assert_close(gradient, 20 * 1.125**19)

"""A linear model on exact data, whose training NumPy can follow in float64."""

import keras
import numpy as np

from harness import eighths

X, Y, START = eighths(1, 37, 4), eighths(2, 37, 2), eighths(3, 4, 2)
RATE = 0.25


def linear(optimizer=None, model_class=keras.Model, **compile_options):
    inputs = keras.Input((4,))
    model = model_class(inputs, keras.layers.Dense(2, use_bias=False, name="dense")(inputs))
    model.set_weights([START])
    model.compile(optimizer or keras.optimizers.SGD(RATE), "mse", **compile_options)
    return model


def kernel(model):
    return model.get_weights()[0]


def gradient(w, x=X, y=Y, weights=1.0):
    return 2 * x.T @ ((x @ w - y) * np.reshape(weights, (-1, 1))) / y.size


def descend(steps, batch_size=8, weights=None, rate=RATE):
    """The kernel after SGD on successive batches, starting again after the short last one."""
    w, starts = START, range(0, len(X), batch_size)
    for step in range(steps):
        rows = slice(start := starts[step % len(starts)], start + batch_size)
        w = w - rate * gradient(w, X[rows], Y[rows], 1.0 if weights is None else weights[rows])
    return w


def assert_close(got, want, tolerance=1e-5):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(np.asarray(got, "float64"), want, rtol=tolerance, atol=tolerance)

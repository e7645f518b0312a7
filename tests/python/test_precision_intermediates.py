"""The precision report shows a 16-bit overflow inside a layer whose outputs are in range."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import demitasse

X = np.array([[8000, 8000, 8000, 8000], [1, 2, 3, 4]], "float32")


@pytest.fixture(autouse=True)
def mixed_float16(fresh_keras):
    keras.config.set_dtype_policy("mixed_float16")


def create_dense(activation, name):
    return layers.Dense(2, activation, kernel_initializer=keras.initializers.Constant(4), name=name)


def report_rows(*stack, x=X):
    report = demitasse.precision_report(keras.Sequential([keras.Input(x.shape[1:]), *stack]), x)
    return {row.name: row for row in report.layers}, str(report)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid", "tanh"])
def test_logits_before_an_activation(activation):
    rows, text = report_rows(create_dense(activation, "head"))
    spread = rows["head"].activations
    assert (spread.smallest, spread.largest, spread.overflow) == (40, 128_000, 0.5)
    assert "matmul in 'head'" in text


def test_a_square_in_a_custom_layer():
    rows, _ = report_rows(layers.Lambda(lambda x: 1 / (1 + x * x), name="inverse"))
    assert (rows["inverse"].overflowing_op, rows["inverse"].activations.overflow) == (
        "multiply",
        0.5,
    )


def test_an_earlier_overflow_hides_no_later_one():
    rows, _ = report_rows(
        create_dense("softmax", "first"),
        layers.Rescaling(30_000, name="scale"),
        create_dense("softmax", "second"),
    )
    assert [row.overflowing_op for row in rows.values()] == ["matmul", None, "matmul"]
    assert rows["second"].activations.largest == 120_000


def test_the_gates_of_a_recurrent_layer():
    layer = layers.SimpleRNN(2, kernel_initializer=keras.initializers.Constant(4), name="rnn")
    assert report_rows(layer, x=X[None])[0]["rnn"].activations.overflow > 0


def test_an_op_in_the_call_of_a_model():
    class Squash(keras.Model):
        def call(self, x):
            return ops.tanh(x * 100)

    model = Squash(name="squash")
    model(X)
    [row] = demitasse.precision_report(model, X).layers
    assert (row.name, row.activations.largest) == ("squash", 800_000)


def test_float32_intermediates_and_infinite_masks_are_no_overflow():
    rows, text = report_rows(
        layers.Lambda(lambda x: ops.tanh(ops.square(ops.cast(x, "float32")))),
        layers.Lambda(lambda x: ops.softmax(ops.where(np.arange(4) > 0, x, -np.inf))),
    )
    assert not any(row.activations.overflow for row in rows.values()) and "inside" not in text

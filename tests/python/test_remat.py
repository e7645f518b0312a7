"""Remat: the same gradients from less memory."""

import re
import resource

import keras
import numpy as np
import pytest
from keras import layers, ops

import demitasse
from test_memory import limited

RANDOM = np.random.default_rng(0)
WIDTH = 32


def working_mebibytes(model):
    [(_, compiled)] = model.train_function._step._global_step._programs._latest_first()
    return int(re.search(r"arena of (\d+)", compiled.program.describe())[1]) / 2**20


class Block(layers.Layer):
    def __init__(self, wrap=lambda f: f, depth=8):
        super().__init__()
        self.wrap = wrap
        self.stack = [layers.Dense(WIDTH, "tanh", False, "identity") for _ in range(depth)]
        for layer in self.stack:
            layer.build((None, WIDTH))

    def compute_output_shape(self, shape):
        return shape

    def through(self, x):
        for layer in self.stack:
            x = layer(x)
        return x

    def call(self, x):
        return self.wrap(self.through)(x)


def tower(blocks, **options):
    model = keras.Sequential([keras.Input((WIDTH,)), *blocks])
    model.compile(keras.optimizers.SGD(1.0), lambda y, z: ops.sum(y * z, -1), **options)
    return model


def first_gradient(x, dy, depth):
    y, slope = x.astype("float64"), dy.astype("float64")
    for _ in range(depth):
        y = np.tanh(y)
        slope = slope * (1 - y * y)
    return x.T @ slope / len(x)


@pytest.mark.parametrize("way", ["remat", "scope"])
def test_blocks_keep_only_their_inputs(way):
    x, dy = RANDOM.normal(0, 0.2, (2, 8192, WIDTH)).astype("float32")  # 1 MiB each
    with keras.RematScope("full" if way == "scope" else None):
        model = tower([Block(keras.remat) if way == "remat" else Block() for _ in range(6)])
    model.train_on_batch(x, dy)
    got = np.eye(WIDTH) - model.get_weights()[0]
    np.testing.assert_allclose(got, first_gradient(x, dy, 48), atol=1e-6)
    assert working_mebibytes(model) < 48 / 2


@pytest.mark.parametrize("nested", [False, True])
def test_an_eager_gradient_keeps_only_the_inputs_of_blocks(nested):
    x, dy = RANDOM.normal(0, 0.2, (2, 1 << 16, WIDTH)).astype("float32")  # 8 MiB each
    blocks = [Block(keras.remat, 4) for _ in range(6)]
    model = keras.Sequential([keras.Input((WIDTH,)), *blocks])
    forward = keras.remat(model) if nested else model
    slope = demitasse.value_and_grad(lambda: ops.sum(forward(x) * dy) / len(x), model.weights[:1])
    with limited(resource.RLIMIT_DATA, "VmData", 2 * 24 * 8 * 2 // 3):
        [got] = slope()[1]
    np.testing.assert_allclose(got, first_gradient(x, dy, 24), atol=1e-6)


def noisy_model(mode, **options):
    keras.utils.set_random_seed(0)
    with keras.RematScope(mode, output_size_threshold=10, layer_names=["attention"]):
        tokens = keras.Input((12,), dtype="int32")
        x = layers.Embedding(30, 8, mask_zero=True)(tokens)
        x = x + layers.MultiHeadAttention(2, 4, dropout=0.3, name="attention")(x, x)
        x = layers.Dropout(0.3)(layers.Dense(8, "gelu", activity_regularizer="l2")(x))
        x = layers.RNN(layers.GRUCell(6, dropout=0.2))(x)
        x = layers.BatchNormalization()(x)
        model = keras.Model(tokens, layers.Dense(4, "softmax")(x))
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", **options)
    data = np.random.default_rng(1).integers(0, 30, (16, 12))
    return [[model.train_on_batch(data, data[:, 0] % 4) for _ in range(2)], *model.get_weights()]


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_masks_draws_losses_and_statistics_are_those_without_remat(run_eagerly):
    want = noisy_model(None, run_eagerly=run_eagerly)
    for mode in ("full", "activations", "list_of_layers"):
        for a, b in zip(noisy_model(mode, run_eagerly=run_eagerly), want, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize("wrap", [demitasse.jit, lambda f: f], ids=["compiled", "eager"])
def test_second_derivatives_and_gradients_inside_remat(wrap):
    def total(x):
        inner = keras.remat(lambda y: ops.sin(ops.sin(y)))
        return ops.exp(inner(x)) * ops.cos(x)

    slope = ops.grad(total)
    x = np.linspace(-1, 1, 7, dtype="float32")
    step, points = 1e-4, x.astype("float64") + np.array([[-1e-4], [0], [1e-4]])
    below, at, above = np.exp(np.sin(np.sin(points))) * np.cos(points)
    for outer in (slope, keras.remat(slope)):
        got = wrap(ops.grad(outer))(x)
        np.testing.assert_allclose(got, (above - 2 * at + below) / step**2, atol=1e-5)


class Repeated(Block):
    def call(self, x):
        return ops.fori_loop(0, 12, lambda _, y: self.wrap(self.through)(y), x)


def test_a_loop_over_a_block_keeps_only_its_carries():
    x, dy = RANDOM.normal(0, 0.2, (2, 8192, WIDTH)).astype("float32")
    plain, thrifty = tower([Repeated(depth=4)]), tower([Repeated(keras.remat, 4)])
    for model in (plain, thrifty):
        model.train_on_batch(x, dy)
    np.testing.assert_allclose(thrifty.get_weights(), plain.get_weights(), atol=1e-5)
    assert working_mebibytes(thrifty) < 48 / 2 < working_mebibytes(plain)


def test_a_step_that_does_not_fit_says_what_remat_would_need():
    x = np.zeros((1 << 17, WIDTH), "float32")  # 16 MiB
    model = tower([layers.Dense(WIDTH, "tanh") for _ in range(49)])
    advice = r"around each block of 7 layers .* from (\d+) MiB down to about (\d+) MiB"
    with limited(resource.RLIMIT_DATA, "VmData", 450):
        with pytest.raises(MemoryError, match=advice) as error:
            model.train_on_batch(x, x)
        present, promised = map(int, re.search(advice, str(error.value)).groups())
        advised = tower([Block(keras.remat, 7) for _ in range(7)])
        advised.train_on_batch(x, x)
    assert present > 450 and working_mebibytes(advised) == pytest.approx(promised, rel=0.2)

"""Recipes that users report mixed precision to break, against float64 NumPy."""

import keras
import numpy as np
import pytest
from keras import layers, ops, optimizers

import demitasse
from harness import (
    POLICY,
    ROUNDOFF,
    check_layers,
    close,
    dot_loss,
    eighths,
    f32,
    host,
    patches,
    slopes,
)


@pytest.mark.filterwarnings("ignore:.*The input y holds")
def test_accumulation_clipping_and_averaging_see_no_scaled_or_skipped_gradient():
    gradients = eighths(1, 6, 3)
    means = gradients.reshape(3, 2, 3).mean(1)
    want = -0.5 * np.sum(means * np.minimum(1, 0.25 / np.linalg.norm(means, axis=1))[:, None], 0)

    keras.config.set_dtype_policy("mixed_float16")
    dense = layers.Dense(3, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), dense])
    options = {"global_clipnorm": 0.25, "gradient_accumulation_steps": 2}
    model.compile(optimizers.SGD(0.5, use_ema=True, ema_momentum=0, **options), dot_loss)
    with_overflow = f32(np.insert(gradients, 3, np.inf, axis=0))
    model.fit(np.ones((7, 1)), with_overflow, batch_size=1, shuffle=False, verbose=0)
    close("kernel", dense.kernel, [want], 1e-5)


class GradientPenalty(layers.Layer):
    def __init__(self, shape):
        super().__init__(autocast=False)
        stack = [
            layers.Conv2D(4, 3, 2, use_bias=False),
            layers.LayerNormalization(epsilon=0.125, center=False, scale=False),
            layers.Activation("tanh"),
            layers.Flatten(),
            layers.Dense(1, use_bias=False),
        ]
        self.critic = keras.Sequential([keras.Input(shape[1:]), *stack])
        self.nudge = self.add_weight(shape, "zeros", trainable=False, autocast=False)

    def compute_output_shape(self, shape):
        return shape[:1]

    def call(self, x):
        def score():
            return ops.sum(ops.cast(self.critic(x + self.nudge), "float32"))

        _, (slope,) = demitasse.value_and_grad(score, [self.nudge])()
        return ops.square(ops.sqrt(ops.sum(ops.square(slope), (1, 2, 3))) - 1)


@pytest.mark.parametrize("dtype", POLICY)
def test_a_critic_learns_from_a_penalty_on_its_input_gradient(dtype):
    x, weights = eighths(1, 2, 5, 5, 1), [eighths(2, 3, 3, 1, 4) / 2, eighths(3, 16, 1)]

    def penalty(kernel, head):
        nudged = x[:, None] + 1e-20j * np.eye(25).reshape(25, 5, 5, 1)  # An exact derivative.
        windows = patches(nudged.reshape(50, 5, 5, 1), (3, 3), (2, 2))
        h = np.einsum("nrcipq,pqio->nrco", windows, kernel)
        h = h - h.mean(-1, keepdims=True)
        h = np.tanh(h / np.sqrt((h * h).mean(-1, keepdims=True) + 0.125))
        slope = (h.reshape(2, 25, 16) @ head).imag * 1e20
        return (np.linalg.norm(slope, axis=(1, 2)) - 1) ** 2

    keras.config.set_dtype_policy(POLICY[dtype])
    layer = GradientPenalty(x.shape)
    layer.critic.set_weights(weights)
    model = keras.Sequential([keras.Input(batch_shape=x.shape), layer])
    model.compile(optimizers.LossScaleOptimizer(optimizers.SGD(1.0), 16), dot_loss)
    model.train_on_batch(f32(x), np.ones(2))
    wanted = slopes(penalty, weights, np.ones(2))
    for start, variable, want in zip(weights, model.trainable_weights, wanted, strict=True):
        close(variable.path, start - host(variable), want, 16 * ROUNDOFF[dtype])


def test_rotary_embedding_at_far_positions():
    first, rates = 99990, 4.0 ** -np.arange(4)

    def rotate(x):
        angles = ops.outer(ops.cast(ops.arange(first, first + 8), "float32"), f32(rates))
        cos, sin = ops.cast(ops.cos(angles), x.dtype), ops.cast(ops.sin(angles), x.dtype)
        a, b = ops.split(x, 2, -1)
        return ops.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def reference(x):
        turned = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * np.outer(first + np.arange(8), rates))
        return np.concatenate([turned.real, turned.imag], -1)

    check_layers(lambda: [layers.Lambda(rotate)], reference, eighths(5, 2, 8, 8))

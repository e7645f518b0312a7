"""Train a small GAN in mixed precision with a hand-written loop, on points of a ring.

KERAS_BACKEND=demitasse python gan.py [STEPS]
"""

import sys
from typing import Any

import keras
import numpy as np
from keras import layers, ops

import demitasse

BATCH_SIZE, NOISE, RADIUS = 256, 8, 2.0


def network(inputs: int, outputs: int) -> keras.Model:
    hidden = [layers.Dense(128, activation="leaky_relu") for _ in range(2)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(outputs)])


def ring(rng: np.random.Generator) -> np.ndarray:
    angles = rng.uniform(0, 2 * np.pi, BATCH_SIZE)
    return np.stack([np.cos(angles), np.sin(angles)], -1) * rng.normal(RADIUS, 0.1, (BATCH_SIZE, 1))


def surprise(logits: Any, truth: float) -> Any:
    logits = ops.cast(logits, "float32")
    return ops.mean(ops.binary_crossentropy(ops.full_like(logits, truth), logits, from_logits=True))


def train(steps: int) -> np.ndarray:
    """Points from the trained generator."""
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy("mixed_bfloat16")
    generator, critic = network(NOISE, 2), network(2, 1)
    optimizers = {model: keras.optimizers.Adam(5e-4, beta_1=0.5) for model in (generator, critic)}
    seeds = keras.random.SeedGenerator(1)

    def fake() -> Any:
        return generator(keras.random.normal((BATCH_SIZE, NOISE), seed=seeds))

    def improve(model: keras.Model, loss_function: Any) -> Any:
        loss, gradients = demitasse.value_and_grad(loss_function, model.trainable_weights)()
        optimizers[model].apply(gradients, model.trainable_weights)
        return loss

    @demitasse.jit
    def step(real: Any) -> tuple[Any, Any]:
        return (
            improve(critic, lambda: surprise(critic(real), 1) + surprise(critic(fake()), 0)),
            improve(generator, lambda: surprise(critic(fake()), 1)),
        )

    rng = np.random.default_rng(0)
    for count in range(1, steps + 1):
        critic_loss, generator_loss = map(float, step(ring(rng)))
        if count % 500 == 0:
            print(f"step {count}: critic {critic_loss:.3f}, generator {generator_loss:.3f}")
    return np.asarray(ops.cast(fake(), "float32"))


if __name__ == "__main__":
    radii = np.linalg.norm(train(int(sys.argv[1]) if len(sys.argv) > 1 else 3000), axis=1)
    print(f"generated radius {radii.mean():.2f} +- {radii.std():.2f}; real {RADIUS:.2f} +- 0.10")

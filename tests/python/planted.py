"""Models with a fault planted in a known layer. Their gains are powers of two, so that in exact
arithmetic each is the linear model whose training NumPy can follow."""

import keras
from keras import layers, ops

from linear_model import RATE, START


class Detour(layers.Layer):
    """Applies each gain in turn, by matrix products: fusion cannot keep their operands wide."""

    def __init__(self, *gains, **options):
        super().__init__(**options)
        self.gains = gains

    def call(self, x):
        for gain in self.gains:
            x = x @ (ops.eye(x.shape[-1], dtype=x.dtype) * gain)
        return x


def planted(gains, float32=(), optimizer=None, **compile_options):
    """Under mixed_float16, with the layers named in `float32` kept in float32."""
    keras.config.set_dtype_policy("mixed_float16")

    def named(name):
        return {"name": name, "dtype": "float32" if name in float32 else None}

    model = keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(2, use_bias=False, **named("dense")),
            Detour(2.0, 0.5, **named("before")),
            Detour(*gains, **named("culprit")),
            Detour(0.5, 2.0, **named("after")),
        ],
        name="planted",
    )
    model.set_weights([START])
    model.compile(optimizer or keras.optimizers.SGD(RATE), "mse", **compile_options)
    return model


def overflowing(float32=(), **options):
    """Its activations pass 65504 inside 'culprit'."""
    return planted(
        (2.0**10, 2.0**10, 2.0**-10, 2.0**-10), float32, auto_scale_loss=False, **options
    )


def underflowing(float32=(), **options):
    """Its activations stay in range, but its gradients fall below 2**-25 inside 'culprit'."""
    model = planted((2.0**13, 2.0**-13), float32, **options)
    model.compile(
        keras.optimizers.SGD(RATE * 2**12), "mse", loss_weights=2.0**-12, auto_scale_loss=False
    )
    return model


def state(model):
    variables = model.variables + model.optimizer.variables + model.metrics_variables
    return [v.numpy().tobytes() for v in variables]

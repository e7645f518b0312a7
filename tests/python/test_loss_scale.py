"""Without the launcher too, a `LossScaleOptimizer` divides no gradient that was never scaled."""

import keras
import numpy as np
import pytest
from keras import ops

import demitasse

SLOPE = np.array([3.0, -4.0], "float32")

SCALINGS = {
    "none": lambda scaler, loss: loss,
    "scale_loss": lambda scaler, loss: scaler.scale_loss(loss),
    "dynamic_scale": lambda scaler, loss: loss * scaler.dynamic_scale,
    "initial_scale": lambda scaler, loss: loss * scaler.initial_scale,
}


@pytest.mark.parametrize("is_compiled", [False, True])
def test_each_step_gives_one_update(is_compiled):
    weight = keras.Variable(np.zeros(2, "float32"))
    scaler = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0))
    scaler.build([weight])

    def step(name):
        def compute_loss():
            return SCALINGS[name](scaler, ops.sum(weight * SLOPE))

        scaler.apply(demitasse.value_and_grad(compute_loss, [weight])()[1])

    for count, name in enumerate(SCALINGS, 1):
        (demitasse.jit(step) if is_compiled else step)(name)
        np.testing.assert_allclose(weight.numpy(), -count * SLOPE, err_msg=name)


def test_an_array_is_divided_as_in_keras():
    weight = keras.Variable(np.zeros(2, "float32"))
    scaler = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0))
    scaler.apply([SLOPE * scaler.initial_scale], [weight])
    np.testing.assert_allclose(weight.numpy(), -SLOPE)

"""Keras's options for optimizers and layers, against training that NumPy follows in float64."""

import keras
import ml_dtypes
import numpy as np
import pytest
from keras import layers, ops, optimizers

import demitasse
import gan
from linear_model import RATE, START, X, Y, assert_close, gradient, kernel, linear


def test_the_moving_average_replaces_the_weights_when_fit_ends():
    model = linear(optimizers.SGD(RATE, use_ema=True, ema_momentum=0.75))
    model.fit(X, Y, batch_size=len(X), epochs=4, verbose=0)
    average = w = START - RATE * gradient(START)
    for _ in range(3):
        w = w - RATE * gradient(w)
        average = 0.75 * average + 0.25 * w
    assert_close(kernel(model), average)


@pytest.mark.parametrize("option", ["clipnorm", "global_clipnorm"])
def test_clipping_by_norm(option):
    model = linear(optimizers.SGD(RATE, **{option: 0.125}))
    model.train_on_batch(X, Y)
    direction = gradient(START) / np.linalg.norm(gradient(START))
    assert_close(kernel(model), START - RATE * 0.125 * direction)


SCHEDULES = {
    "cosine": (
        optimizers.schedules.CosineDecay(0.0, 4, warmup_target=0.2, warmup_steps=2),
        [0, 0.1, 0.2, 0.1 + 0.1 * np.sqrt(0.5), 0.1],
    ),
    "pieces": (
        optimizers.schedules.PiecewiseConstantDecay([1, 3], [0.3, 0.2, 0.1]),
        [0.3, 0.3, 0.2, 0.2, 0.1],
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_advances_inside_the_compiled_step(name):
    schedule, rates = SCHEDULES[name]
    model, w = linear(optimizers.SGD(schedule)), START
    for rate in rates:
        model.train_on_batch(X, Y)
        w = w - rate * gradient(w)
    assert_close(kernel(model), w)


def test_lora_trains_the_factors_alone():
    model = linear()
    dense = model.get_layer("dense")
    dense.enable_lora(2)
    model.compile(optimizers.SGD(RATE), "mse")
    a, b = dense.lora_kernel_a.numpy(), dense.lora_kernel_b.numpy()
    for _ in range(3):
        model.train_on_batch(X, Y)
        g = gradient(START + a @ b)
        a, b = a - RATE * g @ b.T, b - RATE * a.T @ g
    assert_close(dense.kernel, START + a @ b)
    assert_close(kernel(model), START)


def test_rematerialised_layers_train_the_same():
    with keras.RematScope(mode="full"):
        model = linear()
    model.train_on_batch(X, Y)
    assert_close(kernel(model), START - RATE * gradient(START))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_every_float16_rounds_to_float8_as_in_ml_dtypes(dtype):
    x = np.arange(2**16, dtype="uint16").view("float16").astype("float32")
    with np.errstate(invalid="ignore"):
        want = x.astype(getattr(ml_dtypes, dtype)).astype("float32")
    rounded = ops.cast(x, dtype)
    assert rounded.dtype == dtype
    np.testing.assert_array_equal(ops.cast(rounded, "float32"), want)


def test_a_layer_quantised_to_float8_trains_and_follows_its_ranges():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2, use_bias=False)])
    model.set_weights([START])
    model.quantize("float8")
    model.compile(optimizers.SGD(RATE), "mse")
    model.train_on_batch(X, Y)
    dense = model.layers[0]
    assert_close(dense.kernel, START - RATE * gradient(START), 0.03)
    assert float(ops.max(dense.inputs_amax_history)) == np.abs(X).max()
    assert float(ops.max(dense.kernel_amax_history)) == np.abs(START).max()


def test_the_gan_example_learns_its_ring():
    radii = np.linalg.norm(gan.train(1500), axis=1)
    assert radii.mean() == pytest.approx(gan.RADIUS, abs=0.2) and radii.std() < 0.4


def test_dlpack_both_ways():
    tensor = demitasse.from_dlpack(X.T)
    assert_close(tensor, X.T)
    array = np.from_dlpack(tensor * 2)
    assert_close(array, 2 * X.T)


def test_a_tensor_cannot_be_changed_through_dlpack():
    tensor = keras.ops.ones(3)
    np.from_dlpack(tensor)[0] = 7
    with pytest.raises(ValueError, match="read-only"):
        np.from_dlpack(tensor, copy=False)[1] = 7
    with pytest.raises(BufferError, match="immutable"):
        tensor.__dlpack__(copy=False)  # Before DLPack 1.0, there is no such mark.
    assert_close(tensor, [1, 1, 1])


@pytest.mark.parametrize("top", [1, 255])
def test_equalization_compiles_and_spreads_levels_by_their_rank(top):
    levels = np.array([[10.5, 10.5, 20.5, 30.5, 30.5, 200.5], [7.5] * 6]).T.reshape(1, 2, 3, 2)
    layer = layers.Equalization((0, top))
    got = demitasse.jit(lambda x: layer(x, training=True))(levels * top / 255).numpy() * 255 / top
    np.testing.assert_allclose(got[..., 0].ravel(), [0, 0, 64, 191, 191, 255], atol=1e-4)
    np.testing.assert_allclose(got[..., 1], 7.5, atol=1e-4)


def test_a_step_with_rand_augment_is_compiled():
    """Falling back to single ops would warn, which is an error in these tests."""
    model = keras.Sequential([layers.RandAugment(), layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse")
    assert np.isfinite(model.train_on_batch(np.arange(96.0).reshape(2, 4, 4, 3), np.zeros(2)))

"""Which random samples are equal, and the distributions that `tf.random` adds to Keras's."""

import math

import keras
import numpy as np
import pytest

import demitasse
from demitasse import tf
from seeded_programs import PROGRAMS, compute_pattern


@pytest.mark.filterwarnings("ignore:The `tf.function`")
@pytest.mark.parametrize("name", PROGRAMS)
def test_equal_samples_are_those_of_tensorflow(name):
    program, expected_pattern = PROGRAMS[name]
    assert compute_pattern(tf, program) == expected_pattern


def test_a_step_that_is_not_compiled_keeps_ops_paired():
    class Difference(keras.Layer):
        def call(self, x):
            noise = [tf.random.normal([4], seed=1) for _ in range(2)]
            return tf.stack(noise)[None] if x[0, 0] > 0 else x

    model = keras.Sequential([Difference()])
    model.layers[0].build((1, 1))
    model.built = True
    with pytest.warns(UserWarning, match="cannot be compiled"):
        first, second = (model.predict_on_batch(np.ones((1, 1)))[0] for _ in range(2))
    np.testing.assert_array_equal(*first)
    np.testing.assert_array_equal(*second)
    assert (first != second).all()


def test_a_function_that_was_traced_without_a_seed_repeats_after_one_is_set():
    tf.random.set_seed(None)
    function = tf.function(lambda: tf.random.normal([4]))
    samples = [function().numpy()]
    for _ in range(2):
        tf.random.set_seed(1)
        samples.append(function().numpy())
    assert (samples[0] != samples[1]).all() and (samples[1] == samples[2]).all()


def test_a_retrace_for_a_changed_value_continues_the_streams():
    scale = [1.0]
    function = tf.function(lambda: tf.random.uniform([4], seed=1) * scale[0])
    function()
    scale[0] = 2.0
    expected = [tf.random.uniform([4], seed=1) for _ in range(2)][1] * 2
    np.testing.assert_array_equal(function(), expected)


def test_a_precision_report_compares_equal_noise_and_advances_no_stream():
    model = keras.Sequential(
        [keras.Input([4]), keras.layers.Lambda(lambda x: tf.nn.dropout(x, 0.5))]
    )
    tf.random.set_seed(1)
    expected = tf.random.normal([4])
    tf.random.set_seed(1)
    [row] = demitasse.precision_report(model, np.ones((8, 4))).layers
    assert row.activation_error == 0
    np.testing.assert_array_equal(tf.random.normal([4]), expected)


@pytest.mark.parametrize("draw", [tf.random.uniform, keras.random.uniform])
@pytest.mark.parametrize("convert", [float, tf.constant])
def test_reversed_bounds_are_uniform(draw, convert):
    samples = draw([4000], convert(3.0), convert(1.0)).numpy()
    np.testing.assert_allclose(np.quantile(samples, [0, 0.25, 0.5, 1]), [1, 1.5, 2, 3], atol=0.06)


@pytest.mark.parametrize("rate", [0.0, 0.3, 7.0, 5000.0])
def test_poisson_samples_have_their_rate_as_mean_and_variance(rate):
    samples = tf.random.poisson([4000], rate).numpy()
    assert abs(samples.mean() - rate) <= 4 * math.sqrt(rate / samples.size)
    assert abs(samples.var() - rate) <= 4 * math.sqrt((rate + 2 * rate**2) / samples.size)


def test_gamma_gradients_keep_the_level_of_the_cdf():
    alpha = tf.fill([64], 1.0)
    with tf.GradientTape() as tape:
        tape.watch(alpha)
        samples = tf.random.gamma([], alpha)
    # At alpha = 1, d x / d alpha = -exp(x) * the integral over [0, x] of exp(-t) (ln t + gamma).
    x, u = samples.numpy().astype("float64"), (np.arange(4000)[:, None] + 0.5) / 4000
    t = x * u**3
    integral = np.mean(np.exp(-t) * (np.log(t) + np.euler_gamma) * 3 * x * u**2, 0)
    np.testing.assert_allclose(tape.gradient(samples, alpha), -np.exp(x) * integral, rtol=1e-3)


def test_a_generator_has_the_state_of_tensorflow():
    generator = tf.random.Generator.from_seed(1 + 2**128 * 5)
    generator.normal([2, 3])
    assert generator.state.numpy().tolist() == [1 + 6 * 256, 0, 5]
    seeds = generator.make_seeds(8).numpy()
    assert seeds.dtype == np.int64 and np.abs(seeds[0]).max() > 2**32 and not seeds[1].any()

"""The distributions of random ops, and which of their samples are equal."""

import runpy

import numpy as np
import pytest
from scipy import stats

import seeded_programs

PROGRAMS = seeded_programs.PROGRAMS | seeded_programs.PIPELINE_PROGRAMS

SAMPLE_COUNT, SEED = 8000, [1, 2]
LOGITS = [[0.0, 1.0, -np.inf, 2.0, np.nan], [-np.inf] * 5]
# Each gives a matrix, in which a column holds the samples of one distribution.
DISTRIBUTIONS = {
    "normal": lambda r, n: r.normal([n, 2], [1.0, -3.0], 2),
    "normal float64": lambda r, n: r.normal([n, 1], 1, 2, "float64"),
    "truncated_normal": lambda r, n: r.truncated_normal([n, 1], stddev=0.5),
    "uniform": lambda r, n: r.uniform([n, 2], [0.0, 4.0], [1.0, -2.0]),
    "uniform float16": lambda r, n: r.uniform([n, 1], -1, 1, "float16"),
    "uniform int64": lambda r, n: r.uniform([n, 1], -(2**62), 2**62 + 1, "int64"),
    "uniform int32": lambda r, n: r.uniform([n, 1], -3, 9, "int32"),
    "gamma": lambda r, n: r.gamma([n], [0.05, 0.5, 3.0, 200.0], 2.0),
    "gamma float64": lambda r, n: r.gamma([n], [0.01, 4.0], dtype="float64"),
    "poisson": lambda r, n: r.poisson([n], [0.0, 0.2, 9.0, 3000.0]),
    "categorical": lambda r, n: r.categorical(LOGITS, n).numpy().T,
    "shuffle": lambda r, n: r.shuffle(np.arange(2 * n)).numpy().reshape(n, 2),
    "split": lambda r, n: r.split(np.array(SEED), n),
    "stateless_normal": lambda r, n: r.stateless_normal([n, 1], SEED),
    "stateless_truncated_normal": lambda r, n: r.stateless_truncated_normal([n, 1], SEED, 3.0),
    "stateless_uniform": lambda r, n: r.stateless_uniform([n, 1], SEED, 2, 5),
    "stateless_uniform bits": lambda r, n: r.stateless_uniform([n, 1], SEED, None, None, "uint32"),
    "stateless_gamma": lambda r, n: r.stateless_gamma([n, 2], SEED, [0.5, 3.0], [2.0, 0.1]),
    "stateless_poisson": lambda r, n: r.stateless_poisson([n, 2], SEED, [1.5, 40.0]),
    "stateless_binomial": lambda r, n: r.stateless_binomial([n, 2], SEED, [3.0, 900.0], 0.3),
    "stateless_categorical": lambda r, n: r.stateless_categorical(LOGITS, n, SEED).numpy().T,
    "Generator.normal": lambda r, n: r.Generator.from_seed(1).normal([n, 1], 1, 2),
    "Generator.uniform": lambda r, n: r.Generator.from_seed(1).uniform([n, 1], 0, 7, "int32"),
    "Generator.binomial": lambda r, n: r.Generator.from_seed(1).binomial([n, 1], 9.0, [0.8]),
    "Generator.uniform_full_int": lambda r, n: r.Generator.from_seed(1).uniform_full_int([n, 1]),
    "Generator.make_seeds": lambda r, n: r.Generator.from_seed(1).make_seeds(n).numpy().T,
}


def draw_samples(tf, name):
    tf.random.set_seed(0)
    if name == "dropout":
        return tf.nn.dropout(tf.ones([SAMPLE_COUNT, 1]), 0.25).numpy()
    return np.asarray(DISTRIBUTIONS[name](tf.random, SAMPLE_COUNT))


@pytest.mark.parametrize("name", [*DISTRIBUTIONS, "dropout"])
def test_distribution_is_that_of_tensorflow(name, runner):
    actual, expected = runner.run(draw_samples, name)
    assert isinstance(actual, np.ndarray), actual
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    test = stats.ks_2samp(actual.astype(float), expected.astype(float), method="asymp")
    assert test.pvalue.min() > 1e-4


def compute_pattern(tf, path, name):
    """AutoGraph cannot find the source of a pickled function, so this loads the file."""
    module = runpy.run_path(path)
    return module["compute_pattern"](tf, module[name])


@pytest.mark.parametrize("name", PROGRAMS)
def test_equal_samples_are_those_of_tensorflow(name, runner, is_full):
    if not is_full and name not in seeded_programs.PIPELINE_PROGRAMS:
        pytest.skip("tests/python checks the pattern, and the full size checks it on TensorFlow.")
    pattern = PROGRAMS[name][1]
    assert runner.run(compute_pattern, seeded_programs.__file__, name) == (pattern, pattern)


def test_a_parallel_map_keeps_generators_paired(tf):
    first, second = (tf.keras.layers.GaussianNoise(1.0, seed=1) for _ in range(2))
    dataset = tf.data.Dataset.from_tensor_slices(np.zeros((200, 2), "float32")).map(
        lambda x: (first(x, training=True), second(x, training=True)), num_parallel_calls=8
    )
    images, masks = next(iter(dataset.batch(200)))
    np.testing.assert_array_equal(images, masks)
    assert len(np.unique(images.numpy(), axis=0)) == 200

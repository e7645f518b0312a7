"""Global settings. Each script has a process of its own, since most cannot be undone."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import time, numpy as np, tensorflow as tf
def show(compute):
    try:
        result = compute()
        print(result.dtype.name, result.numpy().tolist())
    except Exception:
        print("raises")
"""
SCRIPTS = {
    "determinism": """
tf.config.experimental.enable_op_determinism()
show(lambda: tf.random.normal([]))
def delay(index):
    time.sleep(0.3 * (index == 0))
    return index
dataset = tf.data.Dataset.range(4).map(
    lambda i: tf.numpy_function(delay, [i], tf.int64), num_parallel_calls=4, deterministic=False
)
show(lambda: next(iter(dataset.batch(4))))
""",
    "seed before a library imports TensorFlow": """
tf.random.set_seed(3)
from keras.src.utils.module_utils import tensorflow as library_tf
show(lambda: next(iter(library_tf.data.Dataset.range(9).shuffle(9).batch(9))))
""",
    "NumPy behavior": """
from tensorflow.python.ops.numpy_ops import np_config
np_config.enable_numpy_behavior()
i, x = tf.constant([[1, 2], [3, 4]]), tf.constant([[0.5, 1.5], [2.5, 3.5]])
for compute in (
    lambda: i * x, lambda: i + 0.5, lambda: 2 * x, lambda: x - np.ones(2), lambda: i / 2,
    lambda: i @ x, lambda: i > 2.5, lambda: tf.Variable(x) * 2, lambda: x[[1, 0]],
    lambda: x[[0, 1], [1, 0]], lambda: x.transpose().ravel(), lambda: x.clip(1, 3).mean(0),
    lambda: i.astype(tf.float32).T.max(axis=1), lambda: tf.function(lambda i, x: i * x)(i, x),
):
    show(compute)
""",
    "check_numerics": """
x = tf.constant([0.0, 4.0])
tf.debugging.enable_check_numerics()
for compute in (
    lambda: tf.sqrt(x), lambda: tf.math.log(x), lambda: 1 / x,
    lambda: tf.math.divide_no_nan(1.0, x),
    lambda: tf.function(lambda x: tf.sqrt(x - 1))(x), lambda: tf.range(2) / 2,
):
    show(compute)
tf.debugging.disable_check_numerics()
show(lambda: 1 / x)
""",
    "print": """
import sys
x = tf.reshape(tf.range(64.0) / 7, [2, 4, 8])
for values in (
    [x], [tf.constant("text"), tf.constant(["a", "b"]), 1.5, None, "plain"], [tf.Variable(3)],
    [tf.constant("alone")],
    [{"k": [tf.constant([True, False]), 2]}], [tf.constant([1e-9, np.inf, 0.1], tf.float64)],
):
    tf.print(*values, output_stream=sys.stdout)
tf.print(x[0, 0], tf.zeros([0]), summarize=-1, sep=";", end="!", output_stream=sys.stdout)
""",
}


def run_script(path, backend, *launcher):
    environment = os.environ | {"KERAS_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3"}
    command = [sys.executable, *launcher, path]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", SCRIPTS)
def test_setting_has_the_effect_that_it_has_in_tensorflow(name, is_full, tmp_path):
    if not is_full:
        pytest.skip("It starts TensorFlow twice.")
    path = tmp_path / "script.py"
    path.write_text(PRELUDE + SCRIPTS[name])
    actual = run_script(path, "demitasse", "-m", "demitasse", "run")
    assert actual == run_script(path, "tensorflow")


def test_generators_advance_in_a_pipeline_without_the_launcher(is_full, tmp_path):
    if not is_full:
        pytest.skip("It starts TensorFlow twice.")
    path = tmp_path / "script.py"
    path.write_text("""
import keras, numpy as np, tensorflow as tf
def read_epochs():
    keras.utils.set_random_seed(1)
    generator = keras.random.SeedGenerator()
    first, second = (keras.layers.GaussianNoise(1.0, seed=3) for _ in range(2))
    dataset = tf.data.Dataset.from_tensors(np.zeros(4, "float32")).map(lambda x: (
        first(x, training=True), second(x, training=True),
        keras.random.normal([4], seed=generator), keras.random.normal([4]),
    ))
    return [x.numpy().tobytes() for _ in range(2) for element in dataset for x in element]
samples = read_epochs() + read_epochs()
print([samples.index(x) for x in samples])
""")
    assert run_script(path, "demitasse") == f"{[0, 0, 2, 3, 4, 4, 6, 7] * 2}\n"

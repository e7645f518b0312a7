"""Settings and arguments of `tf` take effect."""

import io
import os

import keras
import numpy as np
import pytest

import demitasse._engine as engine
from demitasse import tf
from keras_demitasse.src import random_streams


def test_input_signature_converts_nested_and_default_arguments():
    specs = [{"x": tf.TensorSpec([None], tf.float64)}, tf.TensorSpec([], tf.int64)]
    function = tf.function(lambda features, count=2: (features["x"], count), specs)
    x, count = function({"x": [0.1]})
    assert (x.dtype, x.numpy().tolist(), count.dtype) == (tf.float64, [0.1], tf.int64)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ([1, 2, 3], r"shape .* got \(3,\)"),
        ([[1, 2]], "shape"),
        ([1.5, 2], "requires int32"),
        (tf.constant([1.0, 2.0]), "requires int32 in argument 0, got float32"),
    ],
)
def test_input_signature_rejects_other_arguments(argument, message):
    with pytest.raises(TypeError, match=message):
        tf.function(lambda x: x, [tf.TensorSpec([2], tf.int32)])(argument)


def test_an_unknown_argument_of_function_raises():
    with pytest.raises(TypeError, match="input_signatures"):
        tf.function(input_signatures=[])


def test_a_concrete_function_keeps_its_python_arguments():
    function = tf.function(lambda x, scale=1, shift=0: x * scale + shift)
    spec, x = tf.TensorSpec([None]), tf.ones([1])
    assert function.get_concrete_function(spec, 3)(x).numpy() == [3]
    assert function.get_concrete_function(spec, shift=5)(x=x).numpy() == [6]
    with pytest.raises(TypeError, match="traced as 3, got 4"):
        function.get_concrete_function(spec, 3)(x, 4)
    with pytest.raises(TypeError, match="shape"):
        function.get_concrete_function(spec)(tf.ones([1, 1]))


def test_run_functions_eagerly_applies_to_fit():
    values = []
    layer = keras.layers.Lambda(lambda x: values.append(float(x[0, 0])) or x, output_shape=(1,))
    model = keras.Sequential([keras.Input([1]), layer, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    tf.config.run_functions_eagerly(True)
    try:
        model.fit(np.array([[1.0], [2.0]]), np.zeros(2), batch_size=1, shuffle=False, verbose=0)
    finally:
        tf.config.run_functions_eagerly(False)
    assert values[-2:] == [1, 2] and not model.run_eagerly


def test_determinism_requires_seeds(monkeypatch):
    monkeypatch.setattr(random_streams._settings, "requires_seed", False)
    monkeypatch.setattr("keras_demitasse.src.pipelines.configure_tensorflow", lambda *args: None)
    monkeypatch.setenv("DEMITASSE_DETERMINISTIC", "0")
    tf.config.experimental.enable_op_determinism()
    assert os.environ["DEMITASSE_DETERMINISTIC"] == "1"
    tf.random.set_seed(None)
    assert tf.random.normal([1], seed=1).shape == [1]
    for draw in (lambda: tf.random.normal([1]), tf.random.Generator.from_non_deterministic_state):
        with pytest.raises(RuntimeError, match="enable_op_determinism"):
            draw()


def test_the_thread_count_limits_the_engine():
    threading, default = tf.config.threading, engine.num_threads()
    for count, expected in (1, 1), (10_000, default), (0, default):
        threading.set_intra_op_parallelism_threads(count)
        assert (engine.num_threads(), threading.get_intra_op_parallelism_threads()) == (
            expected,
            count,
        )


def test_device_lists_follow_their_configuration(monkeypatch):
    monkeypatch.setattr("keras_demitasse.tf.devices._configurations", {})
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    assert [x.name for x in tf.config.list_logical_devices()] == ["/device:CPU:0", "/device:CPU:1"]
    tf.config.set_visible_devices([], "CPU")
    assert tf.config.get_visible_devices() == []
    tf.config.set_visible_devices(cpu)
    assert tf.config.get_visible_devices() == [cpu]


def test_a_setting_that_cannot_take_effect_raises():
    with pytest.raises(NotImplementedError, match="variable_creator_scope"):
        tf.variable_creator_scope(lambda create, **options: create(**options))


def test_print_summarizes_and_writes_to_files(tmp_path):
    stream = io.StringIO()
    tf.print(tf.range(10), {"a": tf.ones([2, 1])}, summarize=2, output_stream=stream)
    assert stream.getvalue() == "[0 1 ... 8 9] {'a': [[1]\n [1]]}\n"
    for value in 0.5, 1 / 3:
        tf.print(tf.constant(value), output_stream=f"file://{tmp_path}/log")
    assert (tmp_path / "log").read_text() == "0.5\n0.333333343\n"

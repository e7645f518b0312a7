"""The checkpoints in tests/data/checkpoints-0.1/ were written by version 0.1.0. Never rewrite them.

Each is of `create_state()` after `fill_variables`.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from demitasse import tf

DATA = Path(__file__).parents[2] / "data" / "checkpoints-0.1"
INPUTS = np.ones((2, 3), "float32")


class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = keras.Sequential(
            [keras.layers.Dense(2), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
        )
        self.heads = [keras.layers.Dense(2), keras.layers.Dense(2)]
        self.gain = tf.Variable(1.0)

    def call(self, x):
        x = self.body(x)
        return self.gain * self.heads[0](x) + self.heads[1](x)


def create_state():
    module = tf.Module()
    module.half = tf.Variable(tf.zeros(3, "bfloat16"))
    module.table = {"scale": tf.Variable(0.0), "pair": (tf.Variable(0.0), tf.Variable(0.0))}
    model = Net()
    model.compile(keras.optimizers.Adam(), "mse")
    return tf.train.Checkpoint(
        model=model,
        optimizer=keras.optimizers.SGD(momentum=0.9),
        module=module,
        metric=keras.metrics.Mean(),
        step=tf.Variable(0, dtype="int64"),
        generator=tf.random.Generator.from_seed(0),
    )


def build_state(state):
    state.model(INPUTS)
    state.model.optimizer.build(state.model.trainable_variables)
    state.optimizer.build(state.model.trainable_variables)
    return state


def list_model_variables(model):
    return [*model.weights, *model.optimizer.variables]


def list_state_variables(state):
    module = state.module
    return [
        *list_model_variables(state.model),
        *state.optimizer.variables,
        *(module.half, module.table["scale"], *module.table["pair"]),
        *state.metric.variables,
        state.step,
    ]


def get_expected_value(index, variable):
    return index + 1 + np.arange(np.prod(variable.shape, dtype=int)).reshape(variable.shape)


def fill_variables(variables):
    for index, variable in enumerate(variables):
        variable.assign(get_expected_value(index, variable))


def assert_filled(variables):
    for index, variable in enumerate(variables):
        np.testing.assert_array_equal(variable.numpy(), get_expected_value(index, variable))


def test_an_npz_checkpoint_is_restored_whole():
    state = build_state(create_state())
    state.restore(tf.train.latest_checkpoint(DATA / "npz")).assert_consumed()
    assert_filled(list_state_variables(state))
    assert int(state.save_counter) == 1
    assert list(state.generator.state.numpy()[:2]) == [7, 0]


def test_an_npz_checkpoint_waits_for_what_is_not_built():
    state = create_state()
    status = state.restore(DATA / "npz" / "ckpt-1")
    build_state(state)
    status.assert_consumed()
    assert_filled(list_state_variables(state))


def test_weights_under_a_checkpoints_name_are_restored_whole():
    model = build_state(create_state()).model
    model.load_weights(tf.train.latest_checkpoint(DATA / "weights"))
    assert_filled(list_model_variables(model))


def test_npz_checkpoints_are_ordered_by_number_and_never_deleted(tmp_path):
    for number in (10, 9, 2):
        shutil.copy(DATA / "npz" / "ckpt-1.npz", tmp_path / f"ckpt-{number}.npz")
    np.savez(tmp_path / "ckpt-99.npz", loss=[0.5])
    assert tf.train.latest_checkpoint(tmp_path) == str(tmp_path / "ckpt-10")
    state = build_state(create_state())
    manager = tf.train.CheckpointManager(state, tmp_path, max_to_keep=1)
    assert manager.restore_or_initialize() == str(tmp_path / "ckpt-10")
    prefix = manager.save()
    assert tf.train.latest_checkpoint(tmp_path) == prefix == str(tmp_path / "ckpt-2")
    assert len(list(tmp_path.glob("*.npz"))) == 4
    state = build_state(create_state())
    state.restore(prefix).assert_consumed()
    assert_filled(list_state_variables(state))


def test_weight_files_are_ordered_by_the_numbers_in_their_names(tmp_path):
    for name in ("cp-10.ckpt", "cp-9.ckpt", "final"):
        (tmp_path / f"{name}.weights.h5").touch()
    assert tf.train.latest_checkpoint(tmp_path) == str(tmp_path / "cp-10.ckpt")
    (tmp_path / "best.ckpt.weights.h5").touch()
    with pytest.raises(ValueError, match="do not give their order"):
        tf.train.latest_checkpoint(tmp_path)


def test_a_reader_gives_the_values_of_an_npz_checkpoint():
    reader = tf.train.load_checkpoint(DATA / "npz")
    key = "module/half/.ATTRIBUTES/VARIABLE_VALUE"
    assert reader.get_variable_to_dtype_map()[key] == tf.bfloat16
    state = build_state(create_state())
    index = [x is state.model.gain for x in list_state_variables(state)].index(True)
    assert reader.get_tensor("model/gain/.ATTRIBUTES/VARIABLE_VALUE") == index + 1

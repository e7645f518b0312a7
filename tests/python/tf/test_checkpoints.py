"""Restoring a checkpoint into other objects than those that were saved."""

import keras
import numpy as np
import pytest

from demitasse import tf
from linear_model import START, X, assert_close


class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.first = keras.layers.Dense(2, bias_initializer="ones")

    def call(self, x):
        return self.first(x)


@pytest.fixture
def saved(tmp_path):
    net = Net()
    net(X)
    net.first.kernel.assign(START)
    return tf.train.Checkpoint(net=net).save(tmp_path / "net")


def test_a_layers_weights_are_found_by_their_attributes_now_or_later(saved):
    layer = tf.train.Checkpoint(bias=tf.Variable(tf.zeros(2)))
    status = tf.train.Checkpoint(net=tf.train.Checkpoint(first=layer)).restore(saved)
    status.assert_existing_objects_matched()
    assert_close(layer.bias, [1, 1])
    layer.kernel = tf.Variable(tf.zeros((4, 2)))
    assert_close(layer.kernel, START)
    status.assert_consumed()


def test_a_reader_lists_and_gives_the_values(saved, tmp_path):
    kernel, bias = (f"net/first/{x}/.ATTRIBUTES/VARIABLE_VALUE" for x in ("kernel", "bias"))
    assert tf.train.list_variables(tmp_path)[1:3] == [(bias, [2]), (kernel, [4, 2])]
    reader = tf.train.load_checkpoint(saved)
    assert_close(reader.get_tensor(kernel), START)
    assert reader.get_variable_to_dtype_map()[bias] == tf.float32
    with pytest.raises(KeyError, match="has no 'net'"):
        reader.get_tensor("net")


def test_variables_that_a_module_makes_at_its_first_call_are_restored(tmp_path):
    class Lazy(tf.Module):
        def __init__(self):
            self.listed, self.named = [], {}

        def make(self, start):
            self.plain = tf.Variable(start)
            self.listed.append(tf.Variable(start + 1))
            self.named["one"] = tf.Variable(start + 2)

    first, second = Lazy(), Lazy()
    first.make(1.0)
    status = tf.train.Checkpoint(m=second).restore(
        tf.train.Checkpoint(m=first).save(tmp_path / "m")
    )
    second.make(10.0)
    status.assert_consumed()
    np.testing.assert_array_equal(second.variables, [2, 3, 1])

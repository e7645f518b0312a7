"""Names and arguments whose meaning differs between Keras 2 and Keras 3."""

import h5py
import keras
import numpy as np
import pytest
from keras import layers, ops

from demitasse import tf
from keras_demitasse.src.compat.keras_2 import dialect
from linear_model import START, X, Y, assert_close

LABELS, PREDICTIONS = Y[:, 0], (X @ START)[:, 0]


@pytest.fixture
def keras_2_script(monkeypatch):
    monkeypatch.setattr(dialect, "_is_selected", False)
    monkeypatch.setattr(keras.activations, "hard_sigmoid", keras.activations.hard_sigmoid)
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")


def create_regressor():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, use_bias=False)])
    model.set_weights([START[:, :1]])
    return model


def column_distance(y_true, y_pred):
    return abs(y_true - y_pred)


def flat_distance(y_true, y_pred):
    return abs(y_true - y_pred[:, 0])


def indexed_distance(y_true, y_pred):
    return abs(y_true[:, 0] - y_pred[:, 0])


class TotalDistance(keras.metrics.Sum):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(ops.mean(abs(y_true - y_pred)))


class DistanceLoss(keras.Loss):
    def call(self, y_true, y_pred):
        return ops.mean(abs(y_true - y_pred), axis=-1)


def test_flat_labels_reach_each_function_in_the_form_that_it_expects():
    model = create_regressor()
    metrics = [column_distance, flat_distance, indexed_distance, TotalDistance()]
    model.compile("sgd", DistanceLoss(), metrics=metrics)
    results = model.evaluate(X, LABELS, batch_size=len(X), verbose=0)
    assert_close(results, [np.abs(LABELS - PREDICTIONS).mean()] * 5)


def test_a_pairwise_metric_keeps_its_flat_labels():
    def concordance(y_true, y_pred):
        return ops.cast((y_true[:, None] > y_true) == (y_pred > y_pred[:, 0]), "float32")

    model = create_regressor()
    model.compile("sgd", "mse", metrics=[concordance])
    expected = np.mean((LABELS[:, None] > LABELS) == (PREDICTIONS[:, None] > PREDICTIONS))
    assert_close(model.test_on_batch(X, LABELS)[1], expected)


class TwoHeads(keras.Model):
    def call(self, x):
        return {"a": x[:, :2], "b": x[:, 2:]}


def evaluate_heads(metrics):
    model = TwoHeads()
    model.compile("sgd", "mse", metrics=metrics)
    logs = model.test_on_batch(X, {"a": Y, "b": Y}, return_dict=True)
    return {name: value for name, value in logs.items() if not name.endswith("loss")}


def test_a_flat_list_serves_every_output_of_a_subclassed_model():
    logs = evaluate_heads(["mae"])
    assert_close([logs["a_mae"], logs["b_mae"]], [abs(X[:, i : i + 2] - Y).mean() for i in (0, 2)])


def test_keras_3_assigns_a_metric_to_each_output():
    assert set(evaluate_heads(["mae", "mse"])) == {"a_mae", "b_mse"}
    assert_close(layers.Activation("hard_sigmoid")(np.ones(1)), [4 / 6])


def test_a_keras_2_script_gets_its_own_meanings(keras_2_script):
    assert set(evaluate_heads(["mae", "mse"])) == {"a_mae", "a_mse", "b_mae", "b_mse"}
    one = np.ones(1, "float32")
    functions = (
        layers.Activation("hard_sigmoid"),
        tf.keras.activations.hard_sigmoid,
        layers.ConvLSTM2D(1, 1).recurrent_activation,
    )
    assert_close([function(one) for function in functions], [[0.7]] * 3)
    masked = layers.Masking()(np.array([[[1.0], [0.0]]]))
    product = layers.Multiply()([masked, ops.full((1, 2, 1), 3.0)])
    assert_close(product, [[[3], [0]]])
    assert_close(layers.GlobalAveragePooling1D()(product), [[3]])


@pytest.mark.parametrize("file_name", ["model.keras", "model.h5"])
def test_a_keras_3_file_keeps_its_slope_in_a_keras_2_script(request, tmp_path, file_name):
    model = keras.Sequential([keras.Input((1,)), layers.Activation("hard_sigmoid")])
    model.save(tmp_path / file_name)
    request.getfixturevalue("keras_2_script")
    assert_close(keras.models.load_model(tmp_path / file_name)(np.ones((1, 1))), [[4 / 6]])


def test_keras_2_weights_select_the_activation_that_trained_them(tmp_path):
    stack = [layers.ConvLSTM1D(1, 1, activation=None), layers.Activation("hard_sigmoid")]
    model = keras.Sequential([keras.Input((1, 1, 1)), *stack])
    model.set_weights([np.ones((1, 1, 4)), np.zeros((1, 1, 4)), np.zeros(4)])
    model.save_weights(tmp_path / "weights.h5")
    with h5py.File(tmp_path / "weights.h5", "a") as file:
        file.attrs["keras_version"] = "2.9.0"
    model.predict(np.ones((1, 1, 1, 1)), verbose=0)
    model.load_weights(tmp_path / "weights.h5")
    assert_close(model.predict(np.ones((1, 1, 1, 1)), verbose=0), [[[0.2 * 0.7 * 0.7 + 0.5]]])


@pytest.mark.parametrize("file_name", ["model.keras", "model.h5"])
def test_a_file_keeps_the_terms_of_add_loss_and_add_metric(tmp_path, file_name):
    x, penalty = keras.Input((4,)), layers.Dense(2, use_bias=False)
    model = keras.Model(x, layers.Dense(1)(x))
    model.add_loss(tf.reduce_mean(tf.square(penalty(x))))
    model.add_metric(x * 2, name="doubled")
    penalty.set_weights([START])
    model.compile("sgd")
    model.save(tmp_path / file_name)
    logs = keras.models.load_model(tmp_path / file_name).test_on_batch(X, return_dict=True)
    assert_close([logs["loss"], logs["doubled"]], [np.mean((X @ START) ** 2), 2 * X.mean()])


def test_model_from_config_reads_a_keras_2_config():
    config = {"name": "dense", "batch_input_shape": [None, 4], "units": 2, "use_bias": False}
    entry = {"class_name": "Sequential", "config": [{"class_name": "Dense", "config": config}]}
    model = tf.keras.models.model_from_config(entry)
    model.set_weights([START])
    assert_close(model(X), X @ START)

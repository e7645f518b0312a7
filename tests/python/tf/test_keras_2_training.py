"""What Keras 2's `compile`, `fit` and callbacks did."""

import keras
import numpy as np
import pytest
from keras import callbacks, layers

from demitasse import tf
from linear_model import RATE, START, X, Y, assert_close, descend, gradient, kernel, linear


@pytest.mark.filterwarnings("ignore:`trainable` of")
def test_a_discriminator_that_is_frozen_after_its_compilation_still_trains_itself():
    traces = []

    class Counted(keras.Model):
        def train_step(self, data):
            traces.append(self.name)
            return super().train_step(data)

    critic, x = linear(model_class=Counted), keras.Input((4,))
    critic.trainable = False
    shift = layers.Dense(4, kernel_initializer="identity")
    combined = Counted(x, critic(shift(x)))
    combined.compile("sgd", "mse")
    for _ in range(3):
        critic.train_on_batch(X, Y)
        combined.train_on_batch(X, Y)
    assert_close(kernel(critic), descend(3, len(X)))
    assert shift.get_weights()[1].any() and not critic.trainable_weights
    assert traces == [critic.name, combined.name]


@pytest.mark.parametrize("method", ["fit", "train_on_batch"])
def test_training_warns_that_freezing_needs_another_compilation(method):
    model = linear()
    model.trainable = False
    with pytest.warns(UserWarning, match="only once you call `compile` again"):
        model.fit(X, Y, len(X), verbose=0) if method == "fit" else model.train_on_batch(X, Y)
    assert_close(kernel(model), descend(1, len(X)))


def test_lists_of_numbers_are_data_and_steps_may_be_fractions():
    model, x, y = linear(), X.tolist(), Y.tolist()
    assert_close(model.predict(x[:1], verbose=0), X[:1] @ START)
    options = {"steps_per_epoch": 20 / 8, "validation_data": [x, y], "shuffle": False}
    logs = model.fit(x, y, 8, verbose=0, **options).history
    assert_close(kernel(model), descend(3))
    assert_close(logs["val_loss"], [np.mean((X @ descend(3) - Y) ** 2)])


def test_metrics_come_third_are_named_and_serve_every_output():
    model, error = linear(), np.abs(X @ START - Y).mean()
    model.compile("sgd", "mse", ["mae"], sample_weight_mode=None)
    assert_close(model.evaluate(X, Y, verbose=0)[1], error)
    assert model.metrics_names == ["loss", "mae"]
    ends = [layers.Rescaling(n, name=name)(model.output) for n, name in ((1, "a"), (0, "b"))]
    both = keras.Model(model.input, ends)
    both.compile("sgd", "mse", metrics=[keras.metrics.MeanAbsoluteError("mae")])
    logs = both.evaluate(X, [Y, Y], verbose=0, return_dict=True)
    assert_close([logs["a_mae"], logs["b_mae"]], [error, np.abs(Y).mean()])


def test_a_schedule_may_give_a_tensor_and_is_logged_as_lr():
    model = linear()
    halving = callbacks.LearningRateScheduler(lambda epoch, lr: lr * tf.constant(0.5))
    logs = model.fit(X, Y, len(X), verbose=0, callbacks=[halving]).history
    assert logs["lr"] == [RATE / 2] == [model.optimizer._decayed_lr(tf.float32)]
    assert_close(kernel(model), START - RATE / 2 * gradient(START))
    assert model.optimizer.variables() == model.optimizer.variables


def test_a_checkpoint_is_written_once_a_period(tmp_path):
    saver = callbacks.ModelCheckpoint(tmp_path / "{epoch}.h5", save_weights_only=True, period=2)
    linear().fit(X, Y, epochs=5, verbose=0, callbacks=[saver])
    assert sorted(x.name for x in tmp_path.iterdir()) == ["2.h5", "4.h5"]


@pytest.mark.parametrize(("name", "epochs"), [("my_acc", 4), ("distance", 2)])
def test_the_direction_of_a_monitored_value_is_guessed_from_its_name(name, epochs):
    class Rising(callbacks.Callback):
        def __init__(self, model):
            self.model = model

        def on_epoch_end(self, epoch, logs):
            logs[name] = epoch

    model = linear()
    both = [Rising(model), callbacks.EarlyStopping(name, patience=1)]
    with pytest.warns(UserWarning, match="guesses `mode"):
        assert len(model.fit(X, Y, epochs=4, verbose=0, callbacks=both).epoch) == epochs


def test_a_step_without_variables_leaves_the_optimizer_for_later_ones():
    optimizer, weight = tf.optimizers.SGD(0.5), tf.Variable(1.0)
    optimizer.apply_gradients(zip([], [], strict=True))
    optimizer.apply_gradients([(tf.constant(1.0), weight)])
    assert (float(weight), int(optimizer.iterations)) == (0.5, 1)

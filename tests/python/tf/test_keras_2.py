"""Habits from Keras 2, and checkpoints."""

import h5py
import keras
import numpy as np
import pytest
from keras import layers

from demitasse import tf
from linear_model import RATE, START, X, Y, assert_close, descend, gradient, kernel, linear

K = tf.keras.backend


@pytest.mark.parametrize("name", ["x.h5", "new folder/x.hdf5", "cp-0001.ckpt", "x.weights.h5"])
def test_weights_are_saved_and_loaded_under_any_name(tmp_path, name):
    trained, other = linear(), linear()
    trained.fit(X, Y, verbose=0)
    trained.save_weights(tmp_path / name)
    other.load_weights(tmp_path / name)
    assert_close(kernel(other), kernel(trained), 0)
    assert abs(kernel(other) - START).max() > 0.01


class Inner(keras.Model):
    def __init__(self):
        super().__init__()
        self.top = layers.Dense(START.shape[1], use_bias=False)

    def call(self, x):
        return self.top(x)


class WithItsOwnBuild(Inner):
    def build(self, input_shape):
        self.width = input_shape[-1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.Sequential([layers.Dense(START.shape[1], use_bias=False)]),
        Inner,
        WithItsOwnBuild,
    ],
)
@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
@pytest.mark.parametrize("first_use", ["call", "function", "predict", "build", "fit"])
def test_a_model_without_weights_gets_a_checkpoints_once_it_is_built(tmp_path, make, first_use):
    saved, model = make(), make()
    saved(X)
    saved.save_weights(tmp_path / "older.ckpt")
    saved.set_weights([START])
    saved.save_weights(tmp_path / "cp.ckpt")
    model.load_weights(tmp_path / "older.ckpt").expect_partial()
    model.load_weights(tmp_path / "cp.ckpt")
    if first_use == "fit":
        model.compile(keras.optimizers.SGD(RATE), "mse")
        model.fit(X, Y, batch_size=len(X), verbose=0)
        assert_close(model.weights[0], START - RATE * gradient(START))
        return
    if first_use == "build":
        model.build((None, X.shape[1]))
    use = {"function": tf.function(model), "predict": model.predict}.get(first_use, model)
    assert_close([use(X), model(X)], [X @ START] * 2)


def test_a_checkpoint_that_waited_and_does_not_fit_is_an_error_at_every_call(tmp_path):
    saved, model = Inner(), Inner()
    saved(X[:, :2])
    saved.save_weights(tmp_path / "cp.ckpt")
    model.load_weights(tmp_path / "cp.ckpt")
    for _ in range(2):
        with pytest.raises(ValueError, match=r"shape \(2, 2\) for 'top/kernel'"):
            model(X)


def test_an_h5_file_of_weights_has_the_layout_of_keras_2(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2, name="top")])
    model.save_weights(tmp_path / "x.h5", save_format="h5")
    with h5py.File(tmp_path / "x.h5") as file:
        assert list(file.attrs["layer_names"]) == ["top"]
        assert_close(file["top"][file["top"].attrs["weight_names"][0]], model.weights[0], 0)


def test_callbacks_and_models_save_under_any_name(tmp_path):
    model, other = linear(), linear()
    callback = keras.callbacks.ModelCheckpoint(tmp_path / "cp-{epoch}.ckpt", save_weights_only=True)
    model.fit(X, Y, epochs=2, callbacks=[callback], verbose=0, workers=2)
    other.load_weights(tf.train.latest_checkpoint(tmp_path)).expect_partial()
    with pytest.warns(UserWarning, match="no SavedModel"):
        model.save(tmp_path / "models" / "mine")
    loaded = tf.keras.models.load_model(tmp_path / "models" / "mine")
    assert_close([kernel(other), kernel(loaded)], [kernel(model)] * 2, 0)


def test_lr_and_decay():
    model = linear()
    model.compile(tf.keras.optimizers.legacy.SGD(lr=1), "mse")
    K.set_value(model.optimizer.lr, K.get_value(model.optimizer.lr) * RATE)
    model.fit(X, Y, len(X), epochs=2, verbose=0)
    assert_close(kernel(model), descend(2, len(X)))
    w, decaying = tf.Variable(0.0), tf.optimizers.SGD(lr=1.0, decay=1.0)
    for _ in range(3):
        decaying.minimize(lambda: -w, [w])
    assert_close(w, 1 + 1 / 2 + 1 / 3)


def test_backend_functions_compute_on_the_engine_and_pass_gradients():
    model = linear()
    model.compile(keras.optimizers.SGD(RATE), lambda y, p: K.mean(K.square(p - y), axis=-1))
    model.fit(X, Y, len(X), verbose=0)
    assert_close(kernel(model), descend(1, len(X)))
    x = K.constant(X)
    assert (K.int_shape(x), K.dtype(x), K.ndim(x)) == (X.shape, "float32", 2)
    assert_close(K.eval(K.dot(x, K.variable(START))), X @ START)
    assert_close(K.batch_dot(x, x, axes=1), (X * X).sum(1, keepdims=True))
    assert_close(K.switch(x > 0, x, K.zeros_like(x)), np.maximum(X, 0))
    assert_close(K.concatenate([K.flatten(x), K.clip(x, 0, 1)[0]]), [*X.flat, *X[0].clip(0, 1)])
    assert_close(K.std(x, axis=0), X.std(0))
    assert K.random_normal((2, 3)).shape == K.random_uniform_variable((2, 3), 0, 1).shape == (2, 3)
    totals = K.rnn(lambda row, state: (row + state[0], [row + state[0]]), x[None], [x[:1] * 0])[1]
    assert_close(totals[0], X.cumsum(0))


def test_ctc_takes_probabilities_with_the_blank_last():
    probabilities = np.array([[[0.6, 0.1, 0.3], [0.2, 0.1, 0.7]]], "float32")
    cost = K.ctc_batch_cost([[0, -1]], probabilities, [[2]], [[1]])
    assert_close(cost, [[-np.log(0.6 * 0.2 + 0.6 * 0.7 + 0.3 * 0.2)]])
    assert K.ctc_decode(probabilities, [2])[0][0].tolist() == [[0, -1]]


def test_experimental_mixed_precision():
    precision = tf.keras.mixed_precision.experimental
    precision.set_policy(precision.Policy("mixed_float16"))
    assert layers.Dense(1).compute_dtype == "float16"
    optimizer = precision.LossScaleOptimizer(keras.optimizers.SGD(), loss_scale="dynamic")
    assert optimizer.get_scaled_loss(tf.constant(2.0)) == 2**16
    assert precision.LossScaleOptimizer(keras.optimizers.SGD(), loss_scale=128).loss_scale == 128


def test_layers_take_old_arguments():
    stateful = layers.SimpleRNN(2, stateful=True, batch_input_shape=(1, 3, 4))
    model = keras.Sequential([stateful])
    first, second = (model.predict_on_batch(X[None, :3]) for _ in range(2))
    model.reset_states()
    assert (first != second).all() and (model.predict_on_batch(X[None, :3]) == first).all()
    assert keras.Model(model.input, model.output).output_shape == stateful.output_shape == (1, 2)
    doubled = layers.Lambda(lambda x: K.concatenate([x, x]), output_shape=(10,))
    assert doubled(keras.Input(shape=5)).shape.as_list() == [None, 10]
    assert keras.Input(shape=5).shape == (None, 5)
    assert layers.Layer().add_weight("kernel", [2, 3]).shape == (2, 3)


def test_a_checkpoint_waits_for_layers_and_optimizers_that_are_not_built(tmp_path):
    def start():
        model = keras.Sequential([layers.Dense(3), layers.BatchNormalization(), layers.Dense(2)])
        state = tf.train.Checkpoint(model=model, optimizer=keras.optimizers.Adam(0.1))

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(X, training=True) ** 2)
            state.optimizer.minimize(loss, model.trainable_variables, tape)

        return model, step, tf.train.CheckpointManager(state, tmp_path / "run", max_to_keep=2)

    model, step, manager = start()
    assert manager.restore_or_initialize() is None
    for _ in range(3):
        step()
        manager.save()
    assert [path[-6:] for path in manager.checkpoints] == ["ckpt-2", "ckpt-3"]
    resumed, resumed_step, manager = start()
    status = manager.checkpoint.restore(manager.latest_checkpoint)
    step(), resumed_step()
    status.assert_consumed()
    for pair in zip(resumed.get_weights(), model.get_weights(), strict=True):
        assert_close(*pair)


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    path = tf.train.Checkpoint(v=tf.Variable([1, 2])).save(tmp_path / "c")
    with pytest.raises(ValueError, match=r"shape \(2,\) for 'v'"):
        tf.train.Checkpoint(v=tf.Variable([1])).restore(path)


def test_a_symbolic_loss_and_metrics_join_the_step_with_the_same_noise():
    class Noisy(layers.Layer):
        def call(self, x):
            self.add_metric(K.mean(x), name="level")
            return x + K.random_normal(K.shape(x))

    x = keras.Input((4,))
    clean = layers.Dense(2, use_bias=False)(x)
    noisy = Noisy()(clean)
    model = keras.Model(x, noisy)
    model.set_weights([START])
    model.add_loss(K.square(clean))
    model.add_metric(K.mean(noisy), name="seen")
    model.compile(keras.optimizers.SGD(RATE), lambda y, p: 0 * p, metrics=[lambda y, p: K.mean(p)])
    logs = model.train_on_batch(X, Y, return_dict=True)
    assert_close(kernel(model), START - RATE * gradient(START, y=0 * Y))
    assert_close([logs["loss"], logs["level"]], [np.mean((X @ START) ** 2), np.mean(X @ START)])
    assert_close(logs["seen"], logs["lambda"])


def test_training_may_go_by_position_or_be_left_out_and_a_lambda_is_cloned():
    class Block(layers.Layer):
        def call(self, x, training):
            return x * (2 if training else 1)

    def negated(x):
        return -x

    x = keras.Input((4,))
    model = keras.models.clone_model(keras.Model(x, layers.Lambda(negated)(Block()(x))))
    assert_close([model(X), model(X, training=True), Block()(X, True)], [-X, -2 * X, 2 * X])


def test_keras_own_layers_take_training_by_position():
    dropout, state = layers.Dropout(0.5), [tf.zeros((len(X), 3))]
    assert_close(dropout(X, False), X, 0)
    assert set(np.unique(dropout(tf.ones(99), True))) == {0, 2}
    assert_close(np.mean(layers.BatchNormalization()(X + 5, True), 0), np.zeros(4), 1e-5)
    cell = layers.GRUCell(3, dropout=0.5)
    assert_close(cell(X, state, False)[0], cell(X, state, training=False)[0], 0)


def test_a_model_that_is_never_called_itself_saves_its_weights(tmp_path):
    first, second = keras.Model(), keras.Model()
    first.part, second.part = linear(), linear()
    first.part.set_weights([2 * START])
    first.save_weights(tmp_path / "gan")
    second.load_weights(tmp_path / "gan")
    assert_close(kernel(second.part), 2 * START, 0)


def test_loading_a_model_ignores_tensorflows_options(tmp_path):
    linear().save(tmp_path / "model.keras")
    assert_close(kernel(keras.models.load_model(tmp_path / "model.keras", options=object())), START)

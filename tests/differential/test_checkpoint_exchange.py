"""Checkpoints go from Demitasse to TensorFlow and back, and training continues identically."""

import functools
import os
import shutil
import tempfile

import numpy as np
import pytest

from outcomes import Raised

INPUTS = np.random.default_rng(0).normal(size=(6, 4, 3)).astype("float32")
TARGETS = np.random.default_rng(1).normal(size=(6, 2)).astype("float32")


def create_dense(tf):
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Flatten(), layers.Dense(2), layers.Dense(2)])


def create_sequential(tf):
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            *(layers.Conv1D(3, 2, use_bias=False), layers.BatchNormalization(), layers.ReLU()),
            *(layers.Flatten(), layers.Dense(2)),
        ]
    )


def create_functional(tf):
    layers = tf.keras.layers
    inputs = tf.keras.Input((4, 3))
    shared = layers.Dense(3, activation="tanh")
    left, right = layers.Dense(3)(shared(inputs) * 2), layers.Dense(3)(shared(inputs[:, ::-1]))
    hidden = layers.MultiHeadAttention(1, 2, use_bias=False)(left, right) + inputs
    hidden = tf.keras.Sequential([layers.LayerNormalization(), layers.Flatten()])(hidden)
    return tf.keras.Model(inputs, layers.Dense(2)(hidden))


def create_recurrent(tf):
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            tf.keras.Input((4, 3)),
            layers.Masking(),
            layers.Bidirectional(layers.GRU(2, return_sequences=True)),
            layers.TimeDistributed(layers.Dense(2)),
            layers.RNN([layers.LSTMCell(2), layers.SimpleRNNCell(2)]),
            layers.Dense(2),
        ]
    )


def create_subclassed(tf):
    layers = tf.keras.layers

    class Gain(layers.Layer):
        def build(self, input_shape):
            self.factor = self.add_weight(name="gain", shape=(2,), initializer="ones")

        def call(self, inputs):
            return inputs * self.factor

    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.flatten, self.gain = layers.Flatten(), Gain()
            self.blocks = [layers.Dense(2, activation="tanh"), layers.Dense(2)]
            self.heads = {"a/b.c": layers.Dense(2)}

        def call(self, inputs):
            hidden = self.blocks[1](self.blocks[0](self.flatten(inputs)))
            return self.gain(self.heads["a/b.c"](hidden))

    return Net()


MODELS = {
    "dense": create_dense,
    "sequential": create_sequential,
    "functional": create_functional,
    "recurrent": create_recurrent,
    "subclassed": create_subclassed,
}
OPTIMIZERS = {
    "Adam": ("Adam", {}),
    "amsgrad": ("Adam", {"amsgrad": True}),
    "SGD": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "RMSprop": ("RMSprop", {"momentum": 0.5, "centered": True}),
    **{name: (name, {}) for name in ("Adadelta", "Adagrad", "Adamax", "Ftrl", "Nadam")},
}
LEGACY_OPTIMIZERS = {f"legacy {key}": value for key, value in OPTIMIZERS.items()}
LEGACY_OPTIMIZERS["legacy decay"] = ("SGD", {"momentum": 0.9, "decay": 0.5})
OPTIMIZERS |= {name: (name, {}) for name in ("AdamW", "Lion", "Adafactor")}
OPTIMIZERS |= {"ema": ("Adam", {"use_ema": True}), "schedule": ("Adam", {}), "scaled": ("Adam", {})}


def create_optimizer(tf, key, learning_rate):
    module = tf.keras.optimizers.legacy if key in LEGACY_OPTIMIZERS else tf.keras.optimizers
    name, arguments = (OPTIMIZERS | LEGACY_OPTIMIZERS)[key]
    if key == "schedule":
        learning_rate = tf.keras.optimizers.schedules.ExponentialDecay(0.05, 1, 0.5)
    optimizer = getattr(module, name)(learning_rate, **arguments)
    if key == "scaled":
        return tf.keras.mixed_precision.LossScaleOptimizer(optimizer, dynamic_growth_steps=2)
    return optimizer


def create_training_state(tf, model_key, optimizer_key, learning_rate):
    model = MODELS[model_key](tf)
    optimizer = create_optimizer(tf, optimizer_key, learning_rate)
    # TensorFlow takes far longer to trace a step than to run these few.
    model.compile(optimizer, "mse", run_eagerly=tf.keras.backend.backend() == "tensorflow")
    return tf.train.Checkpoint(model=model, optimizer=optimizer, step=tf.Variable(0))


def train_steps(state, count):
    losses = []
    for _ in range(count):
        state.model.reset_metrics()
        losses.append(float(state.model.train_on_batch(INPUTS, TARGETS)))
        state.step.assign_add(1)
    return [*losses, int(state.step.numpy()), int(state.optimizer.iterations.numpy())]


def save_and_continue(tf, directory, model_key, optimizer_key):
    tf.keras.utils.set_random_seed(1)
    state = create_training_state(tf, model_key, optimizer_key, 0.05)
    manager = tf.train.CheckpointManager(state, directory, 1)
    for _ in range(3):
        train_steps(state, 1)
        manager.save()
    return train_steps(state, 3)


def restore_and_continue(tf, directory, model_key, optimizer_key, is_deferred, assertion):
    tf.keras.utils.set_random_seed(2)
    state = create_training_state(tf, model_key, optimizer_key, 0.5)
    if not is_deferred:
        train_steps(state, 1)
    manager = tf.train.CheckpointManager(state, directory, 1)
    status = state.restore(manager.latest_checkpoint).expect_partial()
    losses = train_steps(state, 3)
    getattr(status, assertion)()
    assert manager.save().endswith("ckpt-4")
    return losses


def run_on_oracle(runner, function, *arguments):
    outcome = runner.oracle.run(function, *arguments)
    assert not isinstance(outcome, Raised), outcome
    return outcome


def check_round_trip(
    runner, tmp_path, keys, oracle_assertion, oracle_deferrals, deferrals=(False, True)
):
    run_locally = lambda function, *arguments: function(runner.tf, *arguments)  # noqa: E731
    run_remotely = functools.partial(run_on_oracle, runner)
    for source, destination, assertion, choices in (
        (run_remotely, run_locally, "assert_consumed", deferrals),
        (run_locally, run_remotely, oracle_assertion, oracle_deferrals),
    ):
        saved_directory = tempfile.mkdtemp(dir=tmp_path)
        expected = source(save_and_continue, saved_directory, *keys)
        for is_deferred in choices:
            directory = shutil.copytree(saved_directory, f"{saved_directory}-{is_deferred}")
            actual = destination(restore_and_continue, directory, *keys, is_deferred, assertion)
            context = f"{is_deferred=}, to Demitasse: {destination is run_locally}"
            np.testing.assert_allclose(actual, expected, rtol=1e-4, err_msg=context)
            assert sorted(os.listdir(directory)) == [
                *("checkpoint", "ckpt-4.data-00000-of-00001", "ckpt-4.index")
            ]


@pytest.fixture
def requires_full(is_full):
    if not is_full:
        pytest.skip("needs --size=full")


def test_adam_continues_in_both_directions(runner, tmp_path):
    check_round_trip(runner, tmp_path, ("sequential", "Adam"), "assert_consumed", [True], [True])


@pytest.mark.parametrize(
    "keys",
    [*((x, "Adam") for x in MODELS if x != "dense"), *(("dense", x) for x in OPTIMIZERS)],
    ids=str,
)
def test_training_continues_under_keras_3(requires_full, runner, tmp_path, keys):
    # Under Keras 3, deferred restoration of these fails with TensorFlow's own files too.
    can_defer = not {"recurrent", "subclassed", "scaled"} & set(keys)
    check_round_trip(runner, tmp_path, keys, "assert_consumed", {False, can_defer})


@pytest.mark.parametrize(
    "keys",
    [
        *(
            (model, optimizer)
            for model in MODELS
            if model != "dense"
            for optimizer in ("Adam", "legacy Adam")
        ),
        *(("dense", optimizer) for optimizer in OPTIMIZERS | LEGACY_OPTIMIZERS),
    ],
    ids=str,
)
def test_training_continues_under_keras_2(requires_full, keras_2_runner, tmp_path, keys):
    is_scaled = keys[1] == "scaled"  # The file also has Keras 3's `inner_optimizer`.
    # Keras 2's newer Nadam has a counter in Python, so it does not continue its own files exactly.
    oracle_deferrals = () if keys[1] == "Nadam" else (False, True)
    assertion = "assert_existing_objects_matched" if is_scaled else "assert_consumed"
    check_round_trip(keras_2_runner, tmp_path, keys, assertion, oracle_deferrals)


def create_classifier(tf):
    layers = tf.keras.layers
    normalization = layers.Normalization()
    normalization.adapt(INPUTS)
    return tf.keras.Sequential(
        [
            *(tf.keras.Input(batch_shape=INPUTS.shape), normalization, layers.Dropout(0.0)),
            *(layers.GRU(2, stateful=True), layers.Dense(2)),
        ]
    )


def save_weights_in_fit(tf, directory):
    model = create_classifier(tf)
    model.layers[0].adapt(INPUTS * 3 + 1)
    model.compile(tf.keras.optimizers.Adam(0.05), "mse", run_eagerly=True)
    path = os.path.join(directory, "cp-{epoch:02}.ckpt")
    callback = tf.keras.callbacks.ModelCheckpoint(path, save_weights_only=True)
    model.fit(INPUTS, TARGETS, len(INPUTS), 2, verbose=0, callbacks=[callback], shuffle=False)


def load_weights_then_compile(tf, directory):
    model = create_classifier(tf)
    status = model.load_weights(tf.train.latest_checkpoint(directory))
    model.compile(tf.keras.optimizers.Adam(0.5), "mse", run_eagerly=True)
    losses = [float(model.train_on_batch(INPUTS, TARGETS))]
    model.reset_metrics()
    losses.append(float(model.train_on_batch(INPUTS, TARGETS)))
    status.assert_consumed()
    return [*losses, float(model.optimizer.learning_rate.numpy())]


def test_save_weights_goes_both_ways_under_keras_2(requires_full, keras_2_runner, tmp_path):
    tf, directories = keras_2_runner.tf, [str(tmp_path / name) for name in ("from", "to")]
    run_on_oracle(keras_2_runner, save_weights_in_fit, directories[0])
    save_weights_in_fit(tf, directories[1])
    assert sorted(os.listdir(directories[0])) == sorted(os.listdir(directories[1]))
    for directory in directories:
        expected = run_on_oracle(keras_2_runner, load_weights_then_compile, directory)
        np.testing.assert_allclose(load_weights_then_compile(tf, directory), expected, rtol=1e-4)


def create_encoder(tf, factor):
    class Encoder(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.offset = self.add_weight(name="offset", shape=(2,), initializer="zeros")
            self.flatten, self.dense = tf.keras.layers.Flatten(), tf.keras.layers.Dense(2)
            self.scale = tf.Module()
            self.scale.factor = tf.Variable(float(factor), trainable=False)

        def call(self, inputs):
            return (
                self.dense(self.flatten(inputs)) * self.scale.factor + self.offset**2 + self.offset
            )

    return Encoder()


def train_encoder(tf, directory, is_saving):
    model = create_encoder(tf, 2 * is_saving)
    model.compile(tf.keras.optimizers.Adam(0.05), "mse", run_eagerly=True)
    state = tf.train.Checkpoint(model=model, optimizer=model.optimizer, step=tf.Variable(0))
    train_steps(state, 2)
    if is_saving:
        state.save(os.path.join(directory, "ckpt"))
        tf.saved_model.save(model.scale, os.path.join(directory, "module"))
    else:
        state.restore(tf.train.latest_checkpoint(directory)).assert_consumed()
    return train_steps(state, 3)


def test_keras_2_lists_a_models_own_weights_last(requires_full, keras_2_runner, tmp_path):
    tf = keras_2_runner.tf
    expected = run_on_oracle(keras_2_runner, train_encoder, str(tmp_path), True)
    np.testing.assert_allclose(train_encoder(tf, tmp_path, False), expected, rtol=1e-4)
    saved_variables = tf.train.Checkpoint(factor=tf.Variable(0.0))
    saved_variables.restore(tmp_path / "module").assert_consumed()
    assert float(saved_variables.factor) == 2

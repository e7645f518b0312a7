"""A compiled step follows the Python state that its components read, as an eager step does."""

import types

import keras
import numpy as np
import pytest
from keras import layers, ops, optimizers

import demitasse
from keras_demitasse.src import programs
from keras_demitasse.src.guards import guard, polling
from linear_model import START, X, Y, assert_close

GAIN = 1.0


class ScaleByClass(layers.Layer):
    gain = 1.0

    def call(self, x):
        return x * self.gain


class Apply(layers.Layer):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def call(self, x):
        return self.function(self, x)

    def compute_output_shape(self, shape):
        return shape


class CheckedRescaling(layers.Rescaling):
    def call(self, x):
        assert len(self.scale) == x.shape[-1]
        return super().call(x)


def build_model(layer=None, loss="mse", optimizer=None, metrics=None, run_eagerly=False, **options):
    dense = layers.Dense(2, use_bias=False, **options)
    model = keras.Sequential([keras.Input((4,)), dense, layer or layers.Identity()])
    dense.kernel.assign(START)
    model.compile(optimizer or optimizers.SGD(0.1), loss, metrics=metrics, run_eagerly=run_eagerly)
    return model


class Schedule(optimizers.schedules.LearningRateSchedule):
    def __init__(self, state):
        self.state = state

    def __call__(self, step):
        return 0.1 * self.state.gain


# Each gives the options of a model that reads `state.gain`, `state.array` or `state.values`.
COMPONENTS = {
    "lambda": lambda state: {"layer": layers.Lambda(lambda x: x * state.gain)},
    "lambda_arguments": lambda state: {
        "layer": layers.Lambda(ops.multiply, arguments={"x2": state.array})
    },
    "array_attribute": lambda state: {"layer": Apply(lambda s, x: x * s.array, array=state.array)},
    "nested_array": lambda state: {
        "layer": Apply(lambda s, x: x * s._table["a"][0], _table={"a": [state.array]})
    },
    "object_attribute": lambda state: {"layer": Apply(lambda s, x: x * s.state.gain, state=state)},
    "builtin_layer": lambda state: {"layer": layers.Rescaling(state.array)},
    "subclassed_layer": lambda state: {"layer": CheckedRescaling(state.array)},
    "activation": lambda state: {"activation": lambda x: x * state.gain},
    "regularizer": lambda state: {"kernel_regularizer": lambda w: ops.sum(w * w) * state.gain},
    "constraint": lambda state: {"kernel_constraint": lambda w: w * state.gain},
    "loss": lambda state: {"loss": lambda y, z: ops.mean((y - z) ** 2 * state.values, axis=-1)},
    "builtin_loss": lambda state: {"loss": keras.losses.CategoricalFocalCrossentropy(state.values)},
    "metric": lambda state: {"metrics": [lambda y, z: ops.mean(z * state.array)]},
    "schedule": lambda state: {"optimizer": optimizers.SGD(Schedule(state))},
    "rate_function": lambda state: {"optimizer": optimizers.SGD(lambda: 0.1 * state.gain)},
    "builtin_schedule": lambda state: {
        "optimizer": optimizers.SGD(optimizers.schedules.PiecewiseConstantDecay([9], state.values))
    },
}


@pytest.mark.parametrize("name", COMPONENTS)
def test_a_change_between_steps_takes_effect_for_every_shape(name):
    def train(run_eagerly):
        state = types.SimpleNamespace(gain=1.0, array=np.ones(2, "float32"), values=[0.1, 0.1])
        model, logs = build_model(**COMPONENTS[name](state), run_eagerly=run_eagerly), []
        for gain in (1.0, 0.5):
            state.gain, state.array[0], state.values[0] = gain, gain, 0.1 * gain
            logs += [model.train_on_batch(X[:row_count], Y[:row_count]) for row_count in (4, 3)]
        return np.append(logs, model.get_weights())

    assert_close(train(run_eagerly=False), train(run_eagerly=True))


@pytest.mark.parametrize("compile_model", [lambda m: m.predict_on_batch, demitasse.jit])
def test_globals_and_class_attributes_are_guarded(compile_model, monkeypatch):
    stack = [keras.Input((4,)), ScaleByClass(), layers.Lambda(lambda x: x * GAIN)]
    predict = compile_model(keras.Sequential(stack))
    assert_close(predict(X), X)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert_close(predict(X), 2 * X)
    monkeypatch.setattr(ScaleByClass, "gain", 3.0)
    assert_close(predict(X), 6 * X)
    monkeypatch.setattr(ScaleByClass, "call", lambda self, x: x)
    assert_close(predict(X), 2 * X)


def test_evaluate_uses_a_rebound_global_and_an_array_changed_in_place(monkeypatch):
    class_weights = np.ones(2, "float32")
    model = keras.Sequential([keras.Input((2,)), Apply(lambda _, x: x * GAIN * class_weights)])
    model.compile(loss="mae")
    x, y = np.ones((8, 2), "float32"), np.zeros((8, 2), "float32")
    assert model.evaluate(x, y, verbose=0) == 1.0
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert model.evaluate(x, y, verbose=0) == 2.0
    class_weights[0] = 3.0
    assert model.evaluate(x, y, verbose=0) == 4.0


def test_a_table_and_a_setting_of_keras_are_guarded():
    table = pytest.importorskip("pandas").DataFrame({"gain": [1.0], "name": ["first"]})
    scale = demitasse.jit(lambda x: x * table["gain"].to_numpy() + keras.config.epsilon())
    scale(X)
    table.loc[0, "gain"] = 2.0
    assert_close(scale(X), 2 * X)
    epsilon = keras.config.epsilon()
    try:
        keras.config.set_epsilon(0.5)
        assert_close(scale(X), 2 * X + 0.5)
    finally:
        keras.config.set_epsilon(epsilon)


def test_an_argument_of_a_compiled_function_is_guarded():
    state, scale = types.SimpleNamespace(gain=1.0), demitasse.jit(lambda x, s: x * s.gain)
    for state.gain in (1.0, 2.0):
        assert_close(scale(X, state), X * state.gain)


def test_unread_and_self_modified_state_causes_no_retrace():
    history = {"step": 0, "shapes": []}

    def scale(layer, x):
        history["shapes"].append(x.shape)
        layer.last_input = x
        return x * layer.state["gain"] * (history["step"] if layer.is_annealed else 1)

    def count_step(batch, logs):
        history["step"] += 1
        layer.state["step"] += 1

    model = build_model(layer := Apply(scale, state={"gain": 1.0, "step": 0}, is_annealed=False))
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=count_step)
    model.fit(X[:5], Y[:5], 3, 4, 0, [callback], validation_data=(X[:4], Y[:4]))
    assert history["shapes"] == [(3, 2), (2, 2), (3, 2), (1, 2)]


def test_a_value_that_changes_at_each_step_stays_correct(monkeypatch):
    monkeypatch.setattr(programs, "_MAX_PROGRAMS_PER_KEY", 4)
    model = keras.Sequential([keras.Input((4,)), layers.Lambda(lambda x: x * GAIN)])
    with pytest.warns(UserWarning, match="`GAIN` in .*<lambda>`, lately from 8 to 9. Keep it in"):
        for gain in range(12):
            monkeypatch.setitem(globals(), "GAIN", gain)
            assert_close(model.predict_on_batch(X), gain * X)
    assert len(model.predict_function._step._programs._latest_first()) == 4


def test_predict_compares_a_large_array_in_full(monkeypatch):
    monkeypatch.setattr(polling, "_FULL_CHECK_INTERVAL", 1e9)
    table = np.zeros(guard.MAX_COMPARED_BYTES, "float32")
    model = keras.Sequential([keras.Input((4,)), Apply(lambda _, x: x + table.sum())])
    for table[12345] in (0, 0, 1):
        assert_close(model.predict(X, verbose=0), X + table[12345])

"""A step that is not finite gets one warning, which names the cause and a remedy that works."""

import re
import warnings

import keras
import numpy as np
import pytest
from keras import layers, ops, optimizers

from demitasse import NumericsWarning, value_and_grad
from demitasse import _engine as engine
from keras_demitasse.src.diagnostics import replay
from linear_model import RATE, START, X, Y, assert_close, descend, kernel, linear
from planted import Detour, overflowing, planted, state

IN_ORDER = {"batch_size": 8, "shuffle": False, "verbose": 0}
pytestmark = pytest.mark.filterwarnings("error::demitasse.NumericsWarning")


def the_warning(action, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action(*args, **kwargs)
    assert [w.category for w in caught] == [NumericsWarning]
    assert caught[0].filename == __file__
    return str(caught[0].message)


def advised(message):
    return re.findall(r"'(.+?)'", message.partition('dtype="float32" on')[2])


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_an_overflow_is_named_and_the_advice_cures_it(run_eagerly):
    message = the_warning(overflowing(run_eagerly=run_eagerly).fit, X, Y, epochs=2, **IN_ORDER)
    assert "forward pass, at matmul in layer 'culprit'" in message
    assert (
        f"reaches {np.abs(X[:8] @ START).max() * 2**20:.3g}, but float16 ends at 65504" in message
    )
    assert advised(message) == ["culprit"]

    cured = overflowing(advised(message), run_eagerly=run_eagerly)
    cured.fit(X, Y, **IN_ORDER)
    assert_close(kernel(cured), descend(5), 2e-3)


def test_an_overflow_is_named_in_evaluate():
    assert advised(the_warning(overflowing().evaluate, X, Y, verbose=0)) == ["culprit"]


def steep(float32=(), **options):
    """Its activations stay finite, but its gradients pass 65504 inside 'culprit'."""
    return planted((2.0**-10, 2.0**-10, 2.0**10, 2.0**10), float32, **options)


def test_an_overflow_in_the_backward_pass_is_named():
    model = steep(auto_scale_loss=False)
    message = the_warning(model.train_on_batch, X[:2], Y[:2] + 4)
    assert "backward pass, at the gradient of matmul in layer 'culprit'" in message
    assert advised(message) == ["culprit"]


def test_skipped_steps_are_explained_and_the_advice_cures_them():
    model = steep()
    message = the_warning(model.fit, X, Y + 4, epochs=3, **IN_ORDER)
    assert "skipped 8 steps" in message and "backward pass" in message
    assert_close(kernel(model), START, 0)

    cured = steep(advised(message), optimizer=optimizers.LossScaleOptimizer(optimizers.SGD(RATE)))
    cured.fit(X, Y, **IN_ORDER)
    assert_close(kernel(cured), descend(5), 2e-3)


def test_a_scale_that_is_finding_its_level_is_no_fault():
    scaler = optimizers.LossScaleOptimizer(optimizers.SGD(RATE), initial_scale=2.0**27)
    model = planted((1.0,), optimizer=scaler)
    model.fit(X, Y, epochs=5, **IN_ORDER)
    assert float(scaler.dynamic_scale) <= 2.0**19
    assert np.mean((X @ kernel(model) - Y) ** 2) < np.mean((X @ START - Y) ** 2) / 2


def test_a_scale_far_too_high_is_explained():
    scaler = optimizers.LossScaleOptimizer(optimizers.SGD(RATE), initial_scale=2.0**50)
    message = the_warning(planted((1.0,), optimizer=scaler).fit, X, Y, epochs=5, **IN_ORDER)
    assert "skipped 16 steps" in message and "A lower `initial_scale`" in message


def test_a_custom_train_step_is_watched_too():
    class Custom(keras.Model):
        def train_step(self, data):
            x, y = data[:2]
            weights = self.trainable_weights
            loss, gradients = value_and_grad(lambda: ops.mean(ops.log(self(x) - y)), weights)()
            self.optimizer.apply(gradients, weights)
            return {"loss": loss}

    assert "forward pass, at log" in the_warning(linear(model_class=Custom).train_on_batch, X, Y)


@pytest.mark.parametrize("role", ["x", "y", "sample_weight"])
def test_a_nan_in_the_input_is_named_and_filling_it_in_cures_it(policy, role):
    data = {"x": X[:8].copy(), "y": Y[:8].copy(), "sample_weight": np.ones(8)}
    position = (5, 1)[: data[role].ndim]
    kept, data[role][position] = data[role][position], np.nan
    message = the_warning(linear().train_on_batch, **data)
    assert f"The input {role} holds 1 NaN value, the first at {list(position)}" in message
    assert "remove or fill in" in message

    data[role][position] = kept
    cured = linear(auto_scale_loss=False)
    cured.train_on_batch(**data)
    assert_close(kernel(cured), descend(1), 1e-2)


def test_a_nan_in_a_named_input_gives_its_key():
    inputs = {name: keras.Input((4,), name=name) for name in ("age", "dose")}
    model = keras.Model(inputs, layers.Dense(2)(inputs["age"] + inputs["dose"]))
    model.compile("sgd", "mse")
    x = {"age": X, "dose": np.where(X == 1, np.inf, X)}
    message = the_warning(model.train_on_batch, x, Y)
    assert f"The input x['dose'] holds {np.sum(X == 1)} infinite values" in message


def test_a_nan_in_a_weight_is_named():
    model = linear()
    model.set_weights([np.where(np.eye(4, 2), np.nan, START)])
    assert "The weight 'dense/kernel' holds 2 NaN" in the_warning(model.train_on_batch, X, Y)


def test_a_fault_that_float32_shares_gets_other_advice(policy):
    root = layers.Lambda(lambda x: ops.sqrt(x - 100), name="root")
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2), root])
    model.compile("sgd", "mse")
    message = the_warning(model.train_on_batch, X, Y)
    assert "at sqrt in layer 'root'" in message and "in float32 too" in message


def test_the_infinity_of_a_mask_is_not_blamed():
    keras.config.set_dtype_policy("mixed_float16")
    keep = np.array([1, 1, 1, 0], "float16")
    stack = [
        layers.Lambda(lambda x: ops.softmax(x + (1 - ops.array(keep)) * -1e9), name="mask"),
        Detour(2.0**10, 2.0**10, 2.0**-10, name="culprit"),
    ]
    model = keras.Sequential([keras.Input((4,)), *stack])
    model.compile("sgd", "mse")
    assert "in layer 'culprit'" in the_warning(model.test_on_batch, X, X)


def test_as_an_error_it_leaves_all_state_intact():
    stack = [layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(2)]
    model = keras.Sequential([keras.Input((4,)), *stack])
    model.compile("adam", "mse")
    model.train_on_batch(X, Y)
    model.reset_metrics()
    before = state(model)
    with pytest.raises(NumericsWarning):
        model.train_on_batch(np.where(X == 1, np.nan, X), Y)
    assert state(model) == before
    assert np.isfinite(model.train_on_batch(X, Y))


def miscompiled(backward):
    """The identity, except in a compiled step."""

    @ops.custom_gradient
    def identity(x):
        spoilt = np.nan if engine.is_tracing() else 1.0
        return x * (1.0 if backward else spoilt), lambda upstream: upstream * spoilt

    dense = layers.Dense(2, use_bias=False, name="dense")
    model = keras.Sequential([keras.Input((4,)), dense, layers.Lambda(identity, (2,))])
    model.set_weights([START])
    model.compile(optimizers.SGD(RATE), "mse")
    return model


@pytest.mark.parametrize("backward", [False, True])
def test_the_engine_owns_up_when_only_the_compiled_step_fails(backward):
    model = miscompiled(backward)
    message = the_warning(model.fit, X, Y, **IN_ORDER)
    assert "the engine is at fault" in message and "run_eagerly=True" in message
    assert_close(kernel(model), descend(5))
    assert "The input x holds" in the_warning(model.train_on_batch, X * np.nan, Y)


def test_the_engine_owns_up_when_loss_scaling_hides_its_fault():
    keras.config.set_dtype_policy("mixed_float16")
    model = miscompiled(backward=True)
    message = the_warning(model.fit, X, Y, epochs=5, **IN_ORDER)
    assert "skipped 17 steps" in message and "the engine is at fault" in message
    assert np.mean((X @ kernel(model) - Y) ** 2) < np.mean((X @ START - Y) ** 2)


def test_healthy_steps_are_never_replayed(policy, monkeypatch):
    replays = []
    monkeypatch.setattr(replay, "rehearsal", lambda *args: replays.append(args))
    model = linear()
    model.fit(X, Y, epochs=4, **IN_ORDER)
    assert not replays
    assert_close(kernel(model), descend(20), 2e-2)

"""Steps on data of ever new lengths."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers, optimizers

from keras_demitasse.src import programs

RANDOM = np.random.default_rng(0)


class Counted(layers.Layer):
    calls = 0

    def call(self, x):
        type(self).calls += 1
        return x


def pooled(optimizer, **options):
    keras.utils.set_random_seed(0)
    stack = [Counted(), layers.Dense(4, "tanh"), layers.GlobalAveragePooling1D(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((None, 3)), *stack])
    model.compile(optimizer, "mse", **options)
    return model


def train(model, length):
    x = np.random.default_rng(length).normal(size=(4, length, 3)).astype("float32")
    return model.train_on_batch(x, x[:, 0, :1])


def test_sixty_lengths_are_traced_once_each_and_without_a_warning():
    model = pooled("adam")
    Counted.calls = 0
    with warnings.catch_warnings(action="error"):
        for length in [*range(1, 61)] * 2:
            train(model, length)
    assert Counted.calls == 60


def test_the_programs_of_a_step_stay_within_their_share_of_memory(monkeypatch):
    model = pooled("adam")
    train(model, 1)
    kept = model.train_function._step._global_step._programs
    each = kept._latest_first()[0][1].held_bytes()
    monkeypatch.setattr(
        programs, "_SHARE_OF_MEMORY", 7.5 * each / programs.engine.available_memory()
    )
    with pytest.warns(UserWarning, match="shape of `x`"):
        for length in range(2, 25):
            train(model, length)
    assert 6 <= len(kept._latest_first()) <= 8


def test_an_optimizer_is_traced_once_for_all_lengths_and_again_when_it_changes():
    traces = []

    class Halving(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            traces.append(step)
            return 0.1 * 0.5 ** keras.ops.cast(step, "float32")

    def run(**options):
        model = pooled(optimizers.Adam(Halving()), **options)
        counts = []
        for turn, length in enumerate((3, 4, 5, 6, 7, 3, 8, 4)):
            if turn == 3:
                model.optimizer.beta_1 = 0.5
            if turn == 6:
                model.layers[1].trainable = False
            traces.clear()
            train(model, length)
            counts.append(len(traces))
        return model.get_weights(), [count > 0 for count in counts]

    (got, was_traced), (want, _) = run(), run(run_eagerly=True)
    assert was_traced[:5] == [True, False, False, True, False]
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)

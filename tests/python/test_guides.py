"""The snippets of the docs that need no `tf`. They may use the names in `given`."""

import warnings

import keras
import numpy as np
import pytest

import demitasse
from linear_model import RATE, START, X, Y, assert_close, descend, kernel, linear
from snippets import list_pages, run_snippets


def given():
    modules = {"demitasse": demitasse, "keras": keras, "np": np, "warnings": warnings}
    training = {"optimizer": keras.optimizers.SGD(RATE), "mse": keras.losses.MeanSquaredError()}
    return modules | training | {"model": linear(), "x": X, "y": Y, "__name__": "__main__"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda page: run_snippets(page, given())


@pytest.mark.parametrize("page", list_pages(uses_tf=False))
def test_the_snippets_run_and_leave_the_model_finite(run, page):
    assert all(np.isfinite(weight).all() for weight in run(page)["model"].get_weights())


def test_the_custom_train_step_trains_and_reports_its_loss_and_metrics(run, policy):
    model = linear(model_class=run("docs/keras.md")["Model"], metrics=["mae"])
    logs = model.fit(X, Y, len(X), verbose=0).history
    errors = X @ START - Y
    assert_close(logs["loss"], [np.mean(errors**2)], 1e-2)
    assert_close(logs["mae"], [np.abs(errors).mean()], 1e-2)
    assert_close(kernel(model), descend(1, len(X)), 1e-2)


def test_the_gradient_penalty_is_that_of_a_linear_model(run):
    [gradient] = run("docs/keras.md")["gradients"]
    assert_close(gradient, np.tile(START.sum(1, keepdims=True) / 2, 2))


def test_the_hand_written_step_trains(run):
    names = run("docs/keras.md")
    assert_close(names["step"](X, Y), np.mean((X @ START - Y) ** 2))
    assert_close(kernel(names["model"]), descend(1, len(X)))

"""`demitasse.precision_report`, against NumPy's own float16."""

import collections
from html.parser import HTMLParser

import keras
import numpy as np
import pytest
from keras import layers

import demitasse
from linear_model import START, X, Y, assert_close, descend, kernel, linear
from planted import overflowing, planted, state, underflowing


def row(report, name):
    return next(layer for layer in report.layers if layer.name == name)


def test_a_healthy_model_needs_no_float32(policy):
    report = demitasse.precision_report(linear(), X, Y)
    assert (report.float32_layers, report.fault) == ([], None)
    assert_close(report.float32_loss, np.mean((X @ START - Y) ** 2))
    assert "No layer needs float32" in str(report)


def test_ranges_shares_and_errors():
    keras.config.set_dtype_policy("mixed_float16")
    x = np.array([[0, 1e-9, 3e-7, 1e-3, 0.3, 1, 70, 900]], "float16").astype("float32")
    gains = np.array([1, 1, 2**-10, 1, 1, 1, 1, 100], "float32")
    model = keras.Sequential([keras.Input((8,)), layers.Dense(8, use_bias=False, name="dense")])
    model.set_weights([np.diag(gains)])
    exact = (x * gains)[x != 0].astype("float64")

    spread = row(demitasse.precision_report(model, x), "dense").activations
    assert_close([spread.smallest / exact.min(), spread.largest / exact.max()], [1, 1])
    assert (spread.overflow, spread.underflow) == (1 / 6, 1 / 6)
    assert spread.exponents == collections.Counter(np.floor(np.log2(exact)).astype(int).tolist())

    x = np.linspace(0.1, 0.8, 8, dtype="float32")[None]
    stored = (x.astype("float16") * gains).astype("float16")
    error = np.linalg.norm(stored - x * gains) / np.linalg.norm(x * gains)
    assert_close(
        row(demitasse.precision_report(model, x), "dense").activation_error / error, 1, 1e-2
    )


def test_gradients_are_shown_times_the_loss_scale():
    report = demitasse.precision_report(planted((1.0,)), X, Y)
    want = np.abs(2 * (X @ START - Y) / Y.size).max()
    assert report.loss_scale == 2**15
    assert_close(row(report, "after").gradients.largest, want * 2**15)


def test_an_overflow_is_named():
    report = demitasse.precision_report(overflowing(), X, Y)
    assert report.float32_layers == ["culprit"]
    assert "matmul in layer 'culprit'" in report.fault
    assert demitasse.precision_report(overflowing(["culprit"]), X, Y).float32_layers == []


def test_a_gradient_underflow_is_named_and_the_advice_cures_it():
    model = underflowing()
    report = demitasse.precision_report(model, X, Y)
    assert (report.float32_layers, report.fault) == (["culprit"], None)
    assert row(report, "dense").gradient_error == 1
    model.train_on_batch(X, Y)
    assert_close(kernel(model), START, 0)

    cured = underflowing(report.float32_layers)
    cured.train_on_batch(X, Y)
    assert_close(kernel(cured), descend(1, len(X)), 2e-3)


def test_a_fault_across_two_layers_names_both():
    keras.config.set_dtype_policy("mixed_float16")
    gains = {"a": 1.0, "up": 2.0**20, "down": 2.0**-20, "b": 1.0}
    stack = [layers.Lambda(lambda x, g=g: x * g, name=name) for name, g in gains.items()]
    model = keras.Sequential([keras.Input((4,)), *stack])
    assert demitasse.precision_report(model, X).float32_layers == ["up", "down"]


def test_a_long_list_of_layers_is_counted_and_marked():
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = keras.Sequential([keras.Input((4,)), *(layers.Dense(4) for _ in range(9))])
    text = str(demitasse.precision_report(model, X, tolerance=1e-6))
    assert "the 9 marked layers" in text and text.count(" * ") == 9


def test_a_layer_of_a_nested_model_is_named_by_its_path():
    model = keras.Sequential([keras.Input((4,)), overflowing()])
    assert demitasse.precision_report(model, X).float32_layers == ["planted/culprit"]


def test_a_nan_in_the_input_is_named():
    report = demitasse.precision_report(planted((1.0,)), np.where(X == 1, np.nan, X), Y)
    assert f"The input x holds {np.sum(X == 1)} NaN values" in report.fault
    assert report.float32_layers == []


def test_it_changes_no_state(policy):
    stack = [
        layers.Reshape((2, 2)),
        layers.GRU(3, stateful=True),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
        layers.Dense(2),
    ]
    model = keras.Sequential([keras.Input(batch_shape=X.shape), *stack])
    model.compile("adam", "mse")
    model.train_on_batch(X, Y)

    def everything():
        policies = [layer.dtype_policy.name for layer in model.layers]
        return state(model), stack[1].states[0].numpy().tobytes(), policies

    before = everything()
    demitasse.precision_report(model, X, Y, tolerance=1e-4)
    assert everything() == before


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = collections.Counter(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1

    def handle_data(self, data):
        self.text += data


def test_layer_names_stay_text(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    name = '<img src="x">&amp;\x1b[2J'
    model = keras.Sequential(
        [keras.Input((4,)), layers.Lambda(lambda x: x * 1e6, name=name)], name="<script>"
    )
    report = demitasse.precision_report(model, X)
    report.save(tmp_path / "report.html")
    for html in ((tmp_path / "report.html").read_text(), report._repr_html_()):
        page = Page(html)
        assert name in page.text and "<script>" in page.text
        assert page.tags["svg"] and not page.tags["img"] and not page.tags["script"]
    assert "\x1b" not in str(report)


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected a Keras model"):
        demitasse.precision_report(layers.Dense(1), X)
    with pytest.raises(ValueError, match="must be built"):
        demitasse.precision_report(keras.Sequential([layers.Dense(1)]), X)
    with pytest.raises(ValueError, match="no loss"):
        demitasse.precision_report(keras.Sequential([keras.Input((4,)), layers.Dense(2)]), X, Y)
    with pytest.raises(ValueError, match="tolerance"):
        demitasse.precision_report(linear(), X, Y, tolerance=0)
    with pytest.raises(ValueError, match="empty"):
        demitasse.precision_report(linear(), X[:0], Y[:0])

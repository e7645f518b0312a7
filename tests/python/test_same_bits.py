"""A compiled step gives what the script wrote: its casts round, and its zeros stay zeros."""

import keras
import ml_dtypes
import numpy as np
import pytest
from keras import layers, ops

import demitasse
from harness import close, eighths, f32, host, softmax

pytestmark = pytest.mark.filterwarnings("error::demitasse.NumericsWarning")

HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}
VALUES = f32([[1.001, 3.14159, 70000, 1e-9, 1e-7, -257]])


def rounded(x, dtype):
    with np.errstate(over="ignore"):
        return x.astype(HALVES[dtype]).astype("float32")


def test_attention_over_left_padded_text_trains(policy):
    x, kernel = eighths(1, 2, 6, 8), eighths(2, 8, 8)
    keep = np.arange(6) >= np.array([[2], [0]])
    allowed = np.tri(6, dtype=bool) & keep[:, None]

    def loss(kernel):
        scores = x @ kernel @ x.swapaxes(1, 2) * 0.3
        return np.mean((softmax(np.where(allowed, scores, -1e9)) @ x - x) ** 2)

    def attend(query, x):
        scores = ops.matmul(query, ops.swapaxes(x, 1, 2)) * 0.3
        return ops.matmul(ops.softmax(ops.where(allowed, scores, -1e9)), x)

    inputs = keras.Input((6, 8), batch_size=2)
    query = layers.Dense(8, use_bias=False)(inputs)
    model = keras.Model(inputs, layers.Lambda(lambda pair: attend(*pair))([query, inputs]))
    model.set_weights([kernel])
    model.compile(keras.optimizers.SGD(1.0), "mse", auto_scale_loss=False)
    close("loss", np.array(model.train_on_batch(x, x)), loss(kernel), 0.01)
    nudges = 1e-6 * np.eye(64).reshape(64, 8, 8)
    slope = [(loss(kernel + nudge) - loss(kernel - nudge)) / 2e-6 for nudge in nudges]
    close("gradient", kernel - host(model.weights[0]), np.reshape(slope, (8, 8)), 0.03)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("cast", [ops.cast, ops.convert_to_tensor, lambda x, to: x.astype(to)])
def test_a_round_trip_rounds(cast, dtype):
    trip = demitasse.jit(lambda x: cast(cast(x, dtype), "float32"))
    np.testing.assert_array_equal(trip(VALUES), rounded(VALUES, dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_number_splits_into_a_high_and_a_low_part_after_export_too(dtype, tmp_path):
    x, inputs = VALUES[:, :2], keras.Input((2,))
    model = keras.Model(inputs, inputs - ops.cast(ops.cast(inputs, dtype), "float32"))
    np.testing.assert_array_equal(model.predict_on_batch(x), x - rounded(x, dtype))
    demitasse.export(model, tmp_path / "model")
    assert (tmp_path / "model").read_bytes().count(b"rounds") == 1


@pytest.mark.parametrize("dtype", HALVES)
def test_a_cast_rounds_what_the_policy_has_cast_already(dtype):
    class Quantised(layers.Layer):
        def build(self, shape):
            self.weight = self.add_weight(shape[1:], keras.initializers.Constant(1.0003))

        def call(self, x):
            return sum(ops.cast(ops.cast(one, dtype), "float32") for one in (x, self.weight))

    model = keras.Sequential([keras.Input((6,)), Quantised(dtype=f"mixed_{dtype}")])
    np.testing.assert_array_equal(model.predict_on_batch(VALUES), rounded(VALUES, dtype) + 1)


def test_rows_of_a_table_that_was_cast_are_rounded():
    take = demitasse.jit(lambda x: ops.cast(ops.take(ops.cast(x, "bfloat16"), [0, 1]), "float32"))
    np.testing.assert_array_equal(take(VALUES), rounded(VALUES, "bfloat16")[0, :2])


def holed_mask():
    mask = np.ones((2, 24, 24, 64), "float32")
    mask[:, 5:18, 7:20] = 0
    return mask


def window_counts(mask, size):
    padded = np.pad(mask.sum(-1), [(0, 0), *[(size // 2,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    return np.broadcast_to(windows.sum((-2, -1))[..., None], mask.shape)


@pytest.mark.parametrize("run", [lambda function: function, demitasse.jit])
@pytest.mark.parametrize("conv", [ops.conv, ops.conv_transpose])
@pytest.mark.parametrize("ones", [np.ones, ops.ones])
@pytest.mark.parametrize("size", [3, 5])
def test_a_constant_kernel_keeps_zeros_and_a_nan_to_their_windows(run, conv, ones, size):
    mask = holed_mask()
    mask[0, 2, 2, 0] = np.nan
    count = run(lambda x: conv(x, ones((size, size, 64, 64), "float32"), 1, "same"))
    np.testing.assert_array_equal(count(mask), window_counts(mask, size))


def test_the_gradient_through_a_constant_kernel_keeps_zeros():
    x, mask = keras.Variable(np.zeros((2, 24, 24, 64), "float32")), holed_mask()

    def total():
        return ops.sum(ops.conv(x, ops.ones((3, 3, 64, 64)), padding="same") * mask)

    _, (slope,) = demitasse.jit(demitasse.value_and_grad(total, [x]))()
    np.testing.assert_array_equal(slope, window_counts(mask, 3))


def methods_for_a_layer():
    layer = layers.Conv2D(64, 3, padding="same", kernel_initializer="ones")
    layer.build(holed_mask().shape)
    signature = [("float32", holed_mask().shape)]
    program = demitasse._engine.Program(lambda x: [layer(x[0])], signature, False)
    return program.describe(), program([ops.array(holed_mask())])[0]


def test_a_layer_uses_winograd_unless_it_is_switched_off(monkeypatch):
    assert "winograd" in methods_for_a_layer()[0]
    monkeypatch.setenv("DEMITASSE_WINOGRAD", "never")
    np.testing.assert_array_equal(methods_for_a_layer()[1], window_counts(holed_mask(), 3))
    monkeypatch.setenv("DEMITASSE_WINOGRAD", "sometimes")
    with pytest.raises(ValueError, match=r"DEMITASSE_WINOGRAD.*auto, never"):
        methods_for_a_layer()


def test_momenta_decay_to_zero_and_never_to_subnormals():
    model = keras.Sequential([keras.Input((64,)), layers.Dense(64, use_bias=False)])
    model.compile("adam", "mse")
    zeros = np.zeros((1, 64), "float32")
    model.train_on_batch(zeros, zeros)
    (momentum,) = [v for v in model.optimizer.variables if "momentum" in v.path]
    start = np.resize(f32([1e-39, 1.2e-38, 1e-30]), momentum.shape)
    momentum.assign(start)
    model.train_on_batch(zeros, zeros)
    np.testing.assert_allclose(momentum, np.where(start > 1e-35, 0.9 * start, 0), 1e-6)
    assert np.float32(1e-39) * 2 > 0  # NumPy, on this thread, still has them.

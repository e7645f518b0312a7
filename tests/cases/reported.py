"""What a Keras user expects under mixed precision. Each case is a kind of publicly reported fault.

    KERAS_BACKEND=... python reported.py [NAME ...]

Expected values come from float64 NumPy or a closed form. The two speed_* cases read a clock.
"""

import os
import tempfile
import time

import keras
import numpy as np
from keras import layers, ops

from harness import (
    BF16,
    F16,
    POLICY,
    ROUNDOFF,
    check_layers,
    close,
    depthwise,
    dot_loss,
    eighths,
    f32,
    host,
    patches,
    run,
    seconds,
    sigmoid,
    slopes,
    softmax,
    tensor,
    train_once,
    under,
)


def case_depthwise_grad() -> None:
    """A strided depthwise convolution trains; 'same' pads after the data."""

    def reference(x, w):
        return depthwise(np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)]), w, (2, 2))

    check_layers(
        lambda: [layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2, use_bias=False)],
        reference,
        eighths(0, 2, 6, 6, 3),
        [eighths(1, 3, 3, 3, 2)],
    )


def case_channels_first_grad() -> None:
    """Conv1D and max pooling train in channels_first."""

    def reference(x, w):
        y = sum(np.einsum("nit,io->not", x[:, :, k : k + 8], w[k]) for k in range(3))
        return y.reshape(2, 4, 4, 2).max(-1)

    x, w = eighths(18, 2, 3, 10), eighths(3, 3, 3, 4)
    y = sum(np.einsum("nit,io->not", x[:, :, k : k + 8], w[k]) for k in range(3))
    assert np.abs(y[..., ::2] - y[..., 1::2]).min() > 0, "bad case: tied maximum"
    check_layers(
        lambda: [
            layers.Conv1D(4, 3, data_format="channels_first", use_bias=False),
            layers.MaxPooling1D(2, data_format="channels_first"),
        ],
        reference,
        x,
        [w],
    )


def case_grouped_conv_grad() -> None:
    def reference(x, w):
        p = patches(x, (3, 3))
        parts = [
            np.einsum("nrcipq,pqio->nrco", p[:, :, :, 2 * g : 2 * g + 2], w[..., 3 * g : 3 * g + 3])
            for g in range(2)
        ]
        return np.concatenate(parts, -1)

    check_layers(
        lambda: [layers.Conv2D(6, 3, groups=2, use_bias=False)],
        reference,
        eighths(4, 2, 5, 5, 4),
        [eighths(5, 3, 3, 2, 6)],
    )


def case_dilated_transpose_grad() -> None:
    def reference(x, w):
        y = np.zeros((2, 7 + 4, 4))
        for k in range(3):
            y[:, 2 * k : 2 * k + 7] += x @ w[k].T
        return y

    check_layers(
        lambda: [layers.Conv1DTranspose(4, 3, dilation_rate=2, use_bias=False)],
        reference,
        eighths(6, 2, 7, 3),
        [eighths(7, 3, 4, 3)],
    )


def case_rfft_half() -> None:
    """A spectral layer accepts the 16-bit activations the policy hands it."""
    x = eighths(12, 3, 64)
    want = np.fft.rfft(x)

    def body(dtype):
        real, imag = ops.rfft(tensor(x, dtype))
        close("real part", real, want.real, 4 * ROUNDOFF[dtype])
        close("imaginary part", imag, want.imag, 4 * ROUNDOFF[dtype])

    under([F16, BF16], body)


def case_float32_constant() -> None:
    """Dividing a 16-bit activation by a float32 tensor promotes; it is no error."""
    spread = np.array([0.21, 0.33, 0.47])

    class Standardize(layers.Layer):
        def call(self, x):
            return x / ops.sqrt(ops.convert_to_tensor(f32(spread)))

    check_layers(lambda: [Standardize()], lambda x: x / np.sqrt(spread), eighths(14, 2, 2, 2, 3))


def case_upsample_grad() -> None:
    """The gradient leaving bilinear upsampling suits the 16-bit ReLU before it."""
    grow = np.stack([np.interp((np.arange(6) - 0.5) / 2, range(3), e) for e in np.eye(3)], 1)
    check_layers(
        lambda: [layers.ReLU(), layers.UpSampling2D(2, interpolation="bilinear")],
        lambda x: np.einsum("ar,bc,nrci->nabi", grow, grow, np.maximum(x, 0)),
        eighths(15, 2, 3, 3, 2) + 1 / 16,
    )


def case_stateful_lstm() -> None:
    """State carries from one call to the next, and the layer then trains."""
    x, w, u = eighths(16, 2, 6, 3), eighths(17, 3, 16) / 2, eighths(18, 4, 16) / 2

    def run(x, w, u, h, c):
        for t in range(x.shape[1]):
            i, f, g, o = np.split(x[:, t] @ w + h @ u, 4, -1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
        return h, c

    zero = np.zeros((2, 4))
    h, c = run(x[:, :4], w, u, zero, zero)
    dy = eighths(19, 2, 4)
    want_dw, want_du = slopes(lambda w, u: run(x[:, 4:], w, u, h, c)[0], [w, u], dy)

    def body(dtype):
        lstm = layers.LSTM(4, stateful=True, use_bias=False)
        model = keras.Sequential([keras.Input(batch_shape=(2, 2, 3)), lstm])
        lstm.cell.kernel.assign(f32(w))
        lstm.cell.recurrent_kernel.assign(f32(u))
        model.compile(keras.optimizers.SGD(1.0), dot_loss, auto_scale_loss=False)
        tol = 12 * ROUNDOFF[dtype]
        first = model.predict_on_batch(f32(x[:, :2]))
        close("first call", first, run(x[:, :2], w, u, zero, zero)[0], tol)
        close("second call", model.predict_on_batch(f32(x[:, 2:4])), h, tol)
        model.train_on_batch(f32(x[:, 4:]), f32(dy))
        close("carried state", lstm.states[0], run(x[:, 4:], w, u, h, c)[0], tol)
        close("kernel gradient", w - host(lstm.cell.kernel), want_dw, tol)
        close("recurrent gradient", u - host(lstm.cell.recurrent_kernel), want_du, tol)

    under([F16, BF16], body)


def case_long_sum() -> None:
    x = np.abs(eighths(20, 20000, 3))

    def body(dtype):
        tol = 2 * ROUNDOFF[dtype]
        close("column sums", ops.sum(tensor(x, dtype), axis=0), x.sum(0), tol)
        close("row sums", ops.sum(tensor(x.T, dtype), axis=1), x.sum(0), tol)
        close("total", ops.sum(tensor(x, dtype)), x.sum(), tol)

    under([F16, BF16], body)


def case_bias_grad() -> None:
    """A bias gradient sums over every pixel of the batch."""
    x, dy = eighths(23, 4, 48, 48, 1), np.abs(eighths(24, 4, 48, 48, 2))

    def body(dtype):
        _, grads = train_once([layers.Conv2D(2, 1)], x, dy, [np.ones((1, 1, 1, 2)), np.zeros(2)])
        close("bias gradient", grads[2], dy.sum((0, 1, 2)), 2 * ROUNDOFF[dtype])

    under([F16, BF16], body)


def case_gather_grad_repeats() -> None:
    """A table row looked up thousands of times receives all of its gradient."""
    ids = np.random.default_rng(25).integers(0, 2, 8000).astype("int32")
    table, dy = eighths(26, 1, 2, 4), np.abs(eighths(27, 1, 8000, 4))
    want = np.stack([dy[:, ids == row].sum(1) for row in range(2)], 1)

    class Lookup(layers.Layer):
        def call(self, rows):
            return ops.take(rows, ids, axis=1)

    def body(dtype):
        _, grads = train_once([Lookup()], table, dy)
        close("table gradient", grads[0], want, 2 * ROUNDOFF[dtype])

    under([F16, BF16], body)


def case_additive_mask() -> None:
    """The textbook scores + (1 - mask) * -1e9; every row keeps one position."""
    keep = np.tril(np.ones((5, 5)))

    class Masked(layers.Layer):
        def call(self, scores):
            return ops.softmax(scores + (1.0 - tensor(keep, scores.dtype)) * -1e9)

    check_layers(
        lambda: [Masked()],
        lambda s: softmax(np.where(keep > 0, s, -np.inf)),
        2 * eighths(29, 2, 5, 5),
        roundings=8,
    )


def case_attention_large_scores() -> None:
    """q.k passes 65504 before scaling; the attention output is of order one."""
    q = np.full((1, 4, 1, 64), 40.0)
    k = np.full((1, 4, 1, 64), 40.0)
    k[0, :, 0, 0] += np.array([0, 0.25, -0.25, 0.5])
    v = eighths(30, 1, 4, 1, 64)
    keep = np.tril(np.ones((1, 1, 4, 4), bool))
    scores = np.where(keep, np.einsum("btnh,bsnh->bnts", q, k) / 8, -np.inf)
    want = np.einsum("bnts,bsnh->btnh", softmax(scores), v)

    def body(dtype):
        args = [tensor(a, dtype) for a in (q, k, v)]
        got = ops.dot_product_attention(*args, mask=ops.convert_to_tensor(keep))
        close("attention", got, want, 8 * ROUNDOFF[dtype])

    under([F16, BF16], body)


def case_epsilon_zero_row() -> None:
    """An all-zero (padding) row normalizes to zero, as it does in float32."""
    x = np.array([[0.0, 0.0, 0.0], [2.0, -3.0, 6.0]])
    under(
        [F16, BF16],
        lambda d: close("unit rows", layers.UnitNormalization()(f32(x)), x / 7, 4 * ROUNDOFF[d]),
    )


def case_saturated_sigmoid_loss() -> None:
    """A confident mistake keeps its loss and gradient when sigmoid rounds to 1."""

    def body(dtype):
        dense = layers.Dense(1, activation="sigmoid", use_bias=False)
        model = keras.Sequential([keras.Input((1,)), dense])
        dense.kernel.assign(f32([[10.0]]))
        model.compile(keras.optimizers.SGD(1.0), "binary_crossentropy", auto_scale_loss=False)
        loss = model.train_on_batch(f32([[1.0]]), f32([[0.0]]))
        close("gradient", 10 - host(dense.kernel), [[sigmoid(10.0)]], 4 * ROUNDOFF[dtype])
        close("loss", np.asarray(loss), np.logaddexp(0, 10.0), 4 * ROUNDOFF[dtype])

    under([F16, BF16], body)


def case_loss_scaling() -> None:
    """Scaling rescues a tiny gradient, skips a bad step, then grows back."""
    tiny = 2.0**-28  # zero in float16 unless the loss is scaled

    def body(dtype):
        dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((1,)), dense])
        scaler = keras.optimizers.LossScaleOptimizer(
            keras.optimizers.SGD(1 / tiny), initial_scale=2.0**15, dynamic_growth_steps=2
        )
        model.compile(scaler, dot_loss)
        steps = [(tiny, -1, 15), (np.inf, -1, 14), (tiny, -2, 14), (tiny, -3, 15)]
        for i, (dy, weight, power) in enumerate(steps):
            model.train_on_batch(f32([[1.0]]), f32([[dy]]))
            close(f"weight after step {i}", dense.kernel, [[weight]], 1e-6)
            close(f"scale after step {i}", scaler.dynamic_scale, 2.0**power, 0)

    under([F16], body)


def case_ragged_last_batch() -> None:
    """37 rows in batches of 8: none dropped, none padded in."""
    x, y, start = eighths(31, 37, 4), eighths(32, 37, 2), eighths(33, 4, 2)
    want = start.copy()
    for _ in range(2):
        for i in range(0, 37, 8):
            residual = x[i : i + 8] @ want - y[i : i + 8]
            want -= 0.25 * 2 * x[i : i + 8].T @ residual / residual.size

    def body(dtype):
        dense = layers.Dense(2, use_bias=False)
        model = keras.Sequential([keras.Input((4,)), dense])
        dense.kernel.assign(f32(start))
        model.compile(keras.optimizers.SGD(0.25), "mse")
        model.fit(f32(x), f32(y), batch_size=8, epochs=2, shuffle=False, verbose=0)
        close("kernel", dense.kernel, want, 4 * ROUNDOFF[dtype])
        got = model.predict(f32(x), batch_size=8, verbose=0)
        close("predictions", got, x @ want, 8 * ROUNDOFF[dtype])

    under([F16, BF16], body)


def case_save_and_resume() -> None:
    """Policy, float32 master weights and momentum survive a .keras file."""
    x, dy = eighths(34, 4, 3), eighths(35, 4, 2) / 8
    start = eighths(36, 3, 2) + 2.0**-16  # lost if the file held 16-bit weights
    want = start - 0.5 * (1 + 1.5) * x.T @ dy  # two steps, momentum 0.5

    def body(dtype):
        model = keras.Sequential([keras.Input((3,)), layers.Dense(2, use_bias=False)])
        model.set_weights([f32(start)])
        model.compile(keras.optimizers.SGD(0.5, momentum=0.5), dot_loss)
        model.train_on_batch(f32(x), f32(dy))
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.keras")
            model.save(path)
            loaded = keras.saving.load_model(path, custom_objects={"dot_loss": dot_loss})
        assert loaded.layers[0].dtype_policy.name == POLICY[dtype], "policy lost"
        loaded.train_on_batch(f32(x), f32(dy))
        close("kernel", loaded.layers[0].kernel, want, 1e-6)
        close("predictions", loaded.predict(f32(x), verbose=0), x @ want, 4 * ROUNDOFF[dtype])

    under([F16, BF16], body)


def case_speed_new_shapes() -> None:
    """A new sequence length trains correctly and costs no compilation pause."""

    def body(dtype):
        dense = layers.Dense(4, use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((None, 4)), dense])
        model.compile(keras.optimizers.SGD(1.0), dot_loss, auto_scale_loss=False)
        want, extra = np.zeros((4, 4)), []
        for length in range(3, 10):
            x, dy = eighths(length, 2, length, 4), eighths(length + 50, 2, length, 4)
            first = seconds(model.train_on_batch, f32(x), f32(dy))
            extra.append(first - seconds(model.train_on_batch, f32(x), f32(dy)))
            want -= 2 * np.einsum("nti,nto->io", x, dy)
        close("kernel", dense.kernel, want, 4 * ROUNDOFF[dtype])
        pause = np.median(extra)
        assert pause < 0.025, f"each new length costs {1000 * pause:.0f} ms more, limit 25"

    under([BF16], body)


def case_speed_not_slower() -> None:
    """The floor on any CPU: a mixed step takes at most 1.5 times a float32 step."""
    x, dy = f32(eighths(37, 8, 32, 32, 32)), f32(eighths(38, 8, 32, 32, 32) / 512)

    def build(policy):
        stack = [layers.Conv2D(32, 3, 1, "same", activation="relu", dtype=policy) for _ in range(2)]
        model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
        model.compile(keras.optimizers.SGD(1e-6), dot_loss, auto_scale_loss=False)
        model.train_on_batch(x, dy)
        return model

    plain = build("float32")

    def body(dtype):
        mixed = build(POLICY[dtype])
        slow, base, deadline = [], [], time.perf_counter() + 0.4
        while len(slow) < 9 and time.perf_counter() < deadline:
            base.append(seconds(plain.train_on_batch, x, dy))
            slow.append(seconds(mixed.train_on_batch, x, dy))
        ratio = min(slow) / min(base)
        assert ratio <= 1.5, f"{ratio:.1f} times the float32 step"

    under([F16, BF16], body)


if __name__ == "__main__":
    run(globals())
